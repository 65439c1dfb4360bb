"""The one judge: from the numbers of a comparison and a policy to a status. It runs and reads nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from assay.fidelity.diffs import Noise, OutputDiff
from assay.fidelity.results import Status
from assay.protocol.tolerances import Limit, Tolerance

QUIET_DB = 40.0
"""A difference or a noise with a lower SQNR is loud."""

EXCESS_DB = 10.0
"""A weight or a layer is wrong when its error is that far above what its rounding predicts."""

# Noise is measured from a few runs, and one more can be worse than all of them.
_NOISE_MARGIN = 4.0
NOISE_MARGIN_DB = 20 * math.log10(_NOISE_MARGIN)
_ROUNDING_DB = 60.0
_PROBE_ROUNDING_DB = 70.0
_PROBE_MARGIN_DB = 12.0
_NARROW_DB = 30.0

Finding = Literal["agrees", "no limit", "nonfinite", "random", "noise", "optimizer", "sensitive", "differs"]
"""Why an output has its status. Two of them qualify "differs": with "optimizer" it agrees once that is off,
and with "sensitive" its noise is as great as the difference, but too loud to excuse it."""


@dataclass(frozen=True)
class Policy:
    """All that the judge knows beside the numbers. The default suits limits that a user has set."""

    excuses: Literal["randomness", "slight noise", "any noise"] = "randomness"
    """Loud noise could hide a real fault, so it excuses a model only against itself."""
    on_noise: Status = Status.INCONCLUSIVE
    on_slight: Status = Status.FAIL
    on_loud: Status = Status.FAIL
    on_mismatch: Status = Status.FAIL
    """For a difference that has no size. A new NaN on the user's own samples fails under any policy."""
    is_same_file: bool = False
    """Both sides are one file, so no mistake of an export can be behind a difference."""


@dataclass(frozen=True)
class Ruling:
    status: Status
    finding: Finding
    is_noise_loud: bool = False

    @property
    def is_unexplained(self) -> bool:
        """Whether a further measurement of noise could change it."""
        return self.finding in ("differs", "sensitive")


def judge(diff: OutputDiff, policy: Policy) -> Ruling:
    # A probe goes where a model is ill-conditioned, so a few elements may stray by rounding alone.
    is_rounding = diff.probe and policy.excuses != "randomness" and diff.sqnr_db >= _PROBE_ROUNDING_DB
    if diff.is_breach and not is_rounding:
        return _on_breach(diff, policy)
    if diff.faulty_nonfinite:  # Made-up inputs may be what is at fault.
        return Ruling(Status.INCONCLUSIVE if diff.made_up else Status.FAIL, "nonfinite")
    if not diff.tolerance.limits:
        return Ruling(Status.MEASURED, "no limit")
    return Ruling(Status.PASS, "agrees")


def with_limits_for_probes(diffs: Sequence[OutputDiff]) -> list[OutputDiff]:
    """A user sets limits with real inputs in mind. A probe that breaks them has only to be near those."""
    figures: dict[str, float] = {}
    for diff in (diff for diff in diffs if not diff.probe):
        figures[diff.output] = min(figures.get(diff.output, _ROUNDING_DB), _expected_of_probes(diff))
    least = {output: round(max(figure, -300) - _PROBE_MARGIN_DB, 1) for output, figure in figures.items()}
    return [
        replace(diff, tolerance=Tolerance((Limit("sqnr_db", False, least[diff.output]),)))
        if diff.probe and diff.broken_limits and diff.output in least and "sqnr_db" in diff.metrics
        else diff
        for diff in diffs
    ]


def _expected_of_probes(own: OutputDiff) -> float:
    """A variant with fewer bits can be far better on the inputs that it was calibrated on than on others."""
    return own.sqnr_db if own.sqnr_db >= _PROBE_ROUNDING_DB else min(own.sqnr_db, _NARROW_DB)


def _on_breach(diff: OutputDiff, policy: Policy) -> Ruling:
    finding: Finding = "differs"
    for noise in diff.noise:
        if _blames_the_optimizer(diff, noise):
            finding = "optimizer"
            break
        if not _explains(noise, diff, policy):
            continue
        is_loud = noise.diff.sqnr_db < QUIET_DB or diff.mismatch == "beyond sketch"
        if noise.rerun == "redraw":
            return Ruling(policy.on_noise, "random", is_loud)
        if policy.excuses == "any noise" or not is_loud:
            return Ruling(policy.on_noise, "noise", is_loud)
        finding = "sensitive"
    if diff.new_nonfinite and not diff.made_up:
        return Ruling(Status.FAIL, finding)
    if diff.mismatch or diff.new_nonfinite:
        return Ruling(policy.on_mismatch, finding)
    return Ruling(policy.on_loud if diff.sqnr_db < QUIET_DB else policy.on_slight, finding)


def _blames_the_optimizer(diff: OutputDiff, noise: Noise) -> bool:
    """A faulty optimization looks just like noise, except that switching it off mends it."""
    # Once that rerun agrees with a sketch, the noise is the difference itself, and is measured better.
    sqnr_db = noise.diff.sqnr_db if diff.distance else diff.sqnr_db
    return noise.rerun == "optimizer" and noise.agrees and sqnr_db < _ROUNDING_DB


def _explains(noise: Noise, diff: OutputDiff, policy: Policy) -> bool:
    moved = noise.diff
    if diff.new_nonfinite and (noise.rerun == "redraw" or not moved.new_nonfinite):
        return False
    if diff.form and moved.mismatch != diff.mismatch:
        return False  # Varying values do not explain a wrong shape, nor a varying length a wrong type.
    ours, theirs = (side.metrics.get("max_abs") for side in (diff, moved))
    is_peak_alike = ours is None or theirs is None or ours <= _NOISE_MARGIN * theirs
    if policy.excuses == "randomness":  # A limit that the model breaks against itself cannot judge it.
        is_alike = is_peak_alike or not diff.has_floats  # The distance of two sampled codes means nothing.
        return noise.rerun == "redraw" and moved.is_breach and is_alike
    if diff.distance and moved.distance:
        # A difference beyond a sketch's reach may be of any size.
        is_mean_alike = (
            diff.distance.is_beyond_reach or diff.distance.rms <= _NOISE_MARGIN * moved.distance.rms
        )
        return is_mean_alike and diff.distance.peak <= _NOISE_MARGIN * moved.distance.peak
    return is_peak_alike and math.inf > moved.sqnr_db and diff.sqnr_db >= moved.sqnr_db - NOISE_MARGIN_DB
