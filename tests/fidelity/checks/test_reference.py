import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from assay.errors import InvalidModelError
from assay.fidelity.checks.reference import check_references
from assay.fidelity.results import Status, Verdict, worst
from assay.formats.values import Example
from assay.protocol.tolerances import Closeness, elementwise, parse_tolerance

CLOSE = elementwise(Closeness(rtol=1e-3, atol=1e-5))


def floats(*values):
    return np.array(values, np.float32)


def judge(output, reference, tolerance=CLOSE, randomness=None):
    example = Example("sample", {}, {"y": reference}, {"y": tolerance} if tolerance else {})
    return judged(example, {"y": output}, randomness)


def judged(example, outputs, model=None):
    verdict, diffs = check_references(model or reruns(), example, outputs)
    return SimpleNamespace(verdict=verdict, measurements=[row for diff in diffs for row in diff.rows()])


def reruns(*outputs):
    """A model whose further draws are these."""
    upcoming = itertools.cycle(outputs)
    return SimpleNamespace(
        target=None,
        is_steady=not outputs,
        random_operators=["Bernoulli"] if outputs else [],
        draw=lambda example: {"y": next(upcoming)},
        banned_share=lambda example, output: 0.0,
    )


@pytest.mark.parametrize(
    ("output", "reference", "words"),
    [
        (floats(1, 2), floats(1, 2.01), "in 1 of 2 elements, by up to 0.01 (rtol 0.001, atol 1e-05)"),
        (floats(1, 2)[None], floats(1, 2), "is float[1,2] and its reference is float[2]"),
        (floats(1), np.array([1]), "is float[1] and its reference is int64[1]"),
        (floats(np.nan), floats(1), "NaN"),
        ([floats(1)], [floats(1), floats(1)], "a sequence of 1"),
        ([floats(1), floats(1)], [floats(1), floats(1, 1)], "'y'[1] is float[1]"),
        ({1: floats(1)}, {2: floats(1)}, "other keys"),
        ({1: floats(1), 2: floats(2)}, {2: floats(1), 1: floats(2)}, "2 of 2"),
        (None, floats(), "an empty optional"),
        ([], floats(), "a sequence of 0"),
    ],
)
def test_a_difference_fails_and_is_named(output, reference, words):
    judgement = judge(output, reference)
    assert judgement.verdict.status is Status.FAIL
    assert words in judgement.verdict.message
    assert [row.passed for row in judgement.measurements if row.metric == "mismatch_fraction"] == [False]


@pytest.mark.parametrize("value", [floats(1, np.nan), [], None, [{"a": floats(1), "b": floats(2)}], {}])
def test_an_equal_value_passes_and_is_measured(value):
    judgement = judge(value, value)
    assert judgement.verdict == Verdict(Status.PASS)
    assert {row.comparison for row in judgement.measurements} == {"reference"}


def test_a_reference_for_an_output_that_is_gone_fails():
    example = Example("sample", {}, {"y": floats(1)}, {"y": CLOSE})
    assert judged(example, {"z": floats(1)}).verdict.status is Status.FAIL


@pytest.mark.parametrize(("made_up", "status"), [(False, Status.FAIL), (True, Status.INCONCLUSIVE)])
def test_nan_without_a_reference_condemns_only_on_real_samples(made_up, status):
    judgement = judged(Example("sample", {}, made_up=made_up), {"y": floats(1, np.inf)})
    assert judgement.verdict.status is status


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [
        ("max_abs <= 0.5", Status.PASS),
        ("max_abs<=.49", Status.FAIL),
        ("max_abs <= 1 and cosine >= 0.99999", Status.FAIL),
        ("sqnr_db >= 10 AND max_rel <= 2.5e-1", Status.PASS),
        (None, Status.MEASURED),
    ],
)
def test_every_limit_of_a_tolerance_must_hold(tolerance, status):
    assert judge(floats(1, 2.5), floats(1, 2), tolerance).verdict.status is status


def test_a_limit_on_a_metric_that_strings_lack_demands_equality():
    a, b = np.array(["a"], object), np.array(["b"], object)
    assert judge(a, a, "max_abs <= 9").verdict.status is Status.PASS
    assert judge(a, b, "max_abs <= 9").verdict.status is Status.FAIL


@pytest.mark.parametrize(
    ("text", "words"),
    [("max_abs < 1", "cannot be read"), ("max_abs <= 1e999", "cannot be read"), ("cosin >= 1", "'cosine'")],
)
def test_an_unreadable_tolerance_is_refused(text, words):
    with pytest.raises(InvalidModelError, match=words):
        parse_tolerance(text)


@pytest.mark.parametrize(
    ("output", "randomness", "status"),
    [
        (floats(5), reruns(floats(5), floats(5), floats(6)), Status.INCONCLUSIVE),
        (floats(1), reruns(floats(6)), Status.PASS),
        (floats(5), reruns(floats(5)), Status.FAIL),
        (floats(5), reruns(floats(5.0001)), Status.FAIL),
        (floats(np.nan), reruns(floats(6)), Status.FAIL),
        (floats(5, 5), reruns(floats(6, 6)), Status.FAIL),
        (floats(5, 5), reruns(floats(6, 6, 6)), Status.INCONCLUSIVE),
    ],
    ids=["varies", "agrees", "switched off", "within tolerance", "nan", "wrong shape", "varying shape"],
)
def test_randomness_excuses_only_what_it_explains(output, randomness, status):
    assert judge(output, floats(1), randomness=randomness).verdict.status is status


def test_the_worst_verdict_speaks_for_the_rest():
    verdicts = [Verdict(Status.PASS), Verdict(Status.FAIL, "A."), Verdict(Status.SKIPPED, "B.")]
    assert worst([*verdicts, Verdict(Status.FAIL, "C.")]) == Verdict(Status.FAIL, "A. (1 more like it.)")
