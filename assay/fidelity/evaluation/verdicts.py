"""Judge an evaluation by the user's limits, or else by the rule of 99%. It runs and reads nothing."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from assay.fidelity.diffs import OutputDiff
from assay.fidelity.evaluation import messages as say
from assay.fidelity.evaluation.intervals import Interval, allowed_loss, interval_of, rows_to_tell
from assay.fidelity.judge import Policy, judge
from assay.fidelity.results import Evaluation, Measurement, Status, Verdict
from assay.protocol.data_metrics import OF_ONE_MODEL, loss_name
from assay.protocol.tolerances import Limit, Tolerance

Standing = Literal["holds", "likely holds", "in doubt", "falls"]


class Loss(NamedTuple):
    """How much worse a model's deciding metric is than another's."""

    interval: Interval
    allowed: float

    @property
    def standing(self) -> Standing:
        if self.interval.value <= self.allowed:
            return "holds" if self.interval.high <= self.allowed else "likely holds"
        return "falls" if self.interval.low > self.allowed else "in doubt"


def loss_to_baseline(one: Evaluation) -> Loss | None:
    if not one.metric or (name := loss_name(one.metric, one.lower_is_better)) not in one.metrics:
        return None
    ends = one.metrics.get(f"{name}_low", -math.inf), one.metrics.get(f"{name}_high", math.inf)
    allowed = allowed_loss(one.metrics[f"baseline_{one.metric}"], lower_is_better=one.lower_is_better)
    return Loss(Interval(one.metrics[name], *ends), allowed)


def loss_since(accepted: Sequence[Evaluation], one: Evaluation) -> Loss | None:
    """None unless an accepted evaluation measured the same on the same rows."""
    if (old := twin_among(accepted, one)) is None or not 0 < len(old.replicates) == len(one.replicates):
        return None
    if not old.is_telling:
        return None
    difference = np.subtract(old.replicates, one.replicates) * (-1 if one.lower_is_better else 1)
    allowed = allowed_loss(old.replicates[0], lower_is_better=one.lower_is_better)
    return Loss(interval_of(difference, one.metric or "", one.rows), allowed)


def twin_among(others: Sequence[Evaluation], one: Evaluation) -> Evaluation | None:
    alike = ((other, (other.digest, other.task, other.metric, other.labels)) for other in others)
    return next(
        (other for other, key in alike if key == (one.digest, one.task, one.metric, one.labels)), None
    )


def decline_in(accepted: Sequence[Evaluation], evaluations: Sequence[Evaluation]) -> str:
    for one in evaluations:
        if (loss := loss_since(accepted, one)) and loss.standing == "falls":
            return say.of_decline(one, loss.interval)
    return ""


def applying(limits: Sequence[Limit], evaluations: Sequence[Evaluation], *, is_baseline: bool) -> list[Limit]:
    """A pattern that covers a baseline and its variants means its limits on differences for the variants."""
    is_alone = is_baseline and not any(one.baseline for one in evaluations)
    return [limit for limit in limits if limit.metric in OF_ONE_MODEL or not is_alone]


def verdicts_on(
    evaluations: Sequence[Evaluation], limits: Sequence[Limit], *, is_vouched_for: bool
) -> Iterator[Verdict]:
    """With `is_vouched_for`, other checks have passed the model, so the labels need not prove it."""
    for limit in limits:
        if not any(limit.metric in one.metrics for one in evaluations):
            yield Verdict(Status.INCONCLUSIVE, say.unapplied(limit, evaluations))
    for one in evaluations:
        yield _verdict_on(one, limits, is_vouched_for)


def judged_outputs(evaluations: Sequence[Evaluation], limits: Sequence[Limit]) -> set[str]:
    """Those that the rows judge in place of their distance from the baseline's."""
    judging = (one for one in evaluations if one.baseline and _diff_of(one, limits).tolerance.limits)
    return {
        name for one in judging if one.is_telling and one.form == one.baseline_form for name in one.outputs
    }


def covers(judged: Collection[str], moved: Collection[str]) -> bool:
    """A decoder's cache follows from the same weights as its logits."""
    return bool(judged) and all(name in judged or name.startswith("present") for name in moved)


def rows_of(evaluations: Sequence[Evaluation], limits: Sequence[Limit]) -> Iterator[Measurement]:
    return (row for one in evaluations for row in _diff_of(one, limits).rows())


def _verdict_on(one: Evaluation, limits: Sequence[Limit], is_vouched_for: bool) -> Verdict:
    diff, loss = _diff_of(one, limits), loss_to_baseline(one)
    has_limits = any(limit.metric in one.metrics for limit in limits)
    if one.nonfinite_row is not None:
        return Verdict(Status.FAIL, say.of_nonfinite(one))
    if not (one.is_telling or has_limits):
        return Verdict(Status.INCONCLUSIVE, say.not_telling(one))
    if judge(diff, Policy()).status is Status.FAIL:
        return Verdict(Status.FAIL, say.of_breach(one, diff.broken_limits[0] if has_limits else None))
    if one.metric and one.metric not in one.metrics:
        return Verdict(Status.INCONCLUSIVE, say.undefined(one))
    if has_limits or loss is None or loss.standing == "holds":
        return Verdict(Status.PASS, say.summary(one))
    needed = rows_to_tell(loss.interval, loss.allowed, one.metric or "", one.rows)
    is_enough = is_vouched_for and loss.standing == "likely holds"
    return Verdict(Status.PASS if is_enough else Status.INCONCLUSIVE, say.too_few(one, needed))


def _diff_of(one: Evaluation, limits: Sequence[Limit]) -> OutputDiff:
    own = tuple(limit for limit in limits if limit.metric in one.metrics)
    if not own and one.metric and (loss := loss_to_baseline(one)):
        low = f"{loss_name(one.metric, one.lower_is_better)}_low"
        own = (Limit(low, True, loss.allowed),) if low in one.metrics else ()
    return OutputDiff("labels", one.data, next(iter(one.outputs), ""), one.metrics, Tolerance(own))
