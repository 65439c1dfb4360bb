"""Every policy, by tables of numbers. No model runs."""

from dataclasses import replace

import numpy as np
import pytest

from assay.fidelity.checks.drift import drift_policy
from assay.fidelity.checks.target import target_policy
from assay.fidelity.compare import alone, compare, missing
from assay.fidelity.diffs import Noise
from assay.fidelity.judge import Policy, judge
from assay.fidelity.messages import verdict_on
from assay.fidelity.metrics.tolerances import NO_LIMITS, default_tolerance
from assay.formats.values import Example
from assay.protocol.tolerances import parse_tolerance

SIGNAL = np.random.default_rng(0).normal(0, 1, 5000).astype(np.float32)
SAMPLE, MADE_UP = Example("sample", {}), Example("made-up", {}, made_up=True)
NAN, SHORT = np.where(np.arange(SIGNAL.size) == 7, np.float32("nan"), SIGNAL), SIGNAL[:-1]
CLOSE, LIMIT = default_tolerance(SIGNAL, {}), parse_tolerance("sqnr_db >= 30")
SAME_FILE, NEW_FILE = drift_policy(same_model=True), drift_policy(same_model=False)
NEW_TARGET, KNOWN_TARGET = target_policy(None), target_policy(None, has_history=True)


def measured(value, tolerance=CLOSE, example=SAMPLE, check="baseline", **reruns):
    """A number stands for the signal with an error of that many decibels. A rerun is given the same way."""

    def diff(value, seed):
        if isinstance(value, int):
            value = SIGNAL + np.random.default_rng(seed).normal(0, 10 ** (-value / 20), SIGNAL.shape)
        return compare(check, example, "y", np.float32(value), SIGNAL, tolerance)

    return replace(diff(value, 1), noise=tuple(Noise(name, diff(one, 2)) for name, one in reruns.items()))


@pytest.mark.parametrize(
    ("diff", "status", "finding"),
    [
        (measured(35, LIMIT), "pass", "agrees"),
        (measured(25, LIMIT), "fail", "differs"),
        (measured(25, NO_LIMITS), "measured", "no limit"),
        (measured(25, LIMIT, threads=25), "fail", "differs"),
        (measured(25, LIMIT, redraw=35), "fail", "differs"),
        (measured(20, LIMIT, redraw=25), "inconclusive", "random"),
        (measured(5, LIMIT, redraw=25), "fail", "differs"),
        (measured(5, LIMIT, check="reference", redraw=25), "fail", "differs"),
        (measured(SIGNAL[None], LIMIT, redraw=SHORT), "fail", "differs"),
        (measured(NAN, NO_LIMITS), "fail", "differs"),
        (measured(NAN, LIMIT, redraw=NAN), "fail", "differs"),
        (measured(SHORT, LIMIT, redraw=5), "fail", "differs"),
        (measured(SHORT, LIMIT, redraw=SHORT), "inconclusive", "random"),
        (missing("reference", SAMPLE, "y"), "fail", "differs"),
    ],
)
def test_under_limits_only_randomness_excuses(diff, status, finding):
    ruling = judge(diff, Policy())
    assert (ruling.status, ruling.finding) == (status, finding)


@pytest.mark.parametrize(
    ("diff", "same_file", "new_file"),
    [
        (measured(130), "pass", "pass"),
        (measured(70), "fail", "fail"),
        (measured(70, threads=72), "pass", "pass"),
        (measured(70, threads=SIGNAL), "fail", "fail"),
        (measured(50, threads=70), "fail", "fail"),
        (measured(50, threads=70, optimizer=55), "pass", "pass"),
        (measured(5, threads=7), "pass", "fail"),
        (measured(5, threads=30), "fail", "fail"),
        (measured(NAN, threads=5), "fail", "fail"),
        (measured(NAN, threads=SHORT), "fail", "fail"),
        (measured(NAN, threads=NAN), "pass", "fail"),
        (measured(SHORT, threads=5), "fail", "fail"),
        (measured(SHORT, threads=SHORT), "pass", "fail"),
    ],
)
def test_noise_excuses_a_drift_of_its_own_size_and_loud_noise_excuses_no_new_file(diff, same_file, new_file):
    assert (judge(diff, SAME_FILE).status, judge(diff, NEW_FILE).status) == (same_file, new_file)


@pytest.mark.parametrize(("decibels", "finding"), [(50, "optimizer"), (70, "noise")])
def test_a_difference_that_goes_with_the_optimizer_is_a_fault_unless_it_is_rounding(decibels, finding):
    diff = measured(decibels, optimizer=decibels)
    assert judge(replace(diff, noise=(replace(diff.noise[0], agrees=True),)), SAME_FILE).finding == finding


@pytest.mark.parametrize(
    ("diff", "new", "known"),
    [
        (measured(130), "pass", "pass"),
        (measured(50), "measured", "measured"),
        (measured(20), "inconclusive", "measured"),
        (measured(20, nudge=22), "pass", "pass"),
        (measured(20, redraw=22), "pass", "pass"),
        (measured(SHORT), "inconclusive", "measured"),
        (measured(NAN), "fail", "fail"),
        (measured(NAN, example=MADE_UP), "inconclusive", "measured"),
    ],
)
def test_a_target_with_no_limits_is_left_to_a_history_that_can_judge_it(diff, new, known):
    assert (judge(diff, NEW_TARGET).status, judge(diff, KNOWN_TARGET).status) == (new, known)


@pytest.mark.parametrize(
    ("example", "value", "banned", "status"),
    [
        (SAMPLE, [1, np.nan], 1.0, "fail"),
        (MADE_UP, [1, np.nan], 1.0, "inconclusive"),
        (SAMPLE, [1, -np.inf], 0.5, "pass"),
        (SAMPLE, [1, -np.inf], 0.4, "fail"),
    ],
)
def test_an_output_with_no_other_side_must_be_finite_or_banned(example, value, banned, status):
    assert judge(alone(example, "y", np.float32(value), lambda: banned), Policy()).status == status


@pytest.mark.parametrize(
    ("check", "policy", "words"),
    [
        ("reference", Policy(), "differs from its reference in"),
        ("history", NEW_FILE, "differs from the accepted one in"),
        ("baseline", Policy(), "differs from its baseline in"),
        ("device", NEW_TARGET, "differs from the CPU's in"),
    ],
)
def test_a_message_names_the_other_side(check, policy, words):
    assert f"sample: the output 'y' {words}" in verdict_on(measured(20, check=check), policy).message


def test_the_rows_of_a_private_output_keep_three_digits_of_an_error():
    diff = compare("reference", SAMPLE, "y", np.float64([0.123456]), np.float64([0]), NO_LIMITS)
    sizes = [
        {row.value for row in replace(diff, private=private).rows() if row.metric in ("max_abs", "rmse")}
        for private in (False, True)
    ]
    assert sizes == [{0.123456}, {0.123}]
