"""Hold one model to the goal of a repair: the user's limits, and every check that `assay compare` makes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from assay.errors import UsageError
from assay.fidelity.checks.candidate import new_flaws, of_side, verdict_of
from assay.fidelity.checks.labels import judged_on_data
from assay.fidelity.checks.variant import Judged, Pair, judge_pair
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.evaluation.intervals import COUNTED
from assay.fidelity.evaluation.messages import unapplied
from assay.fidelity.evaluation.verdicts import loss_to_baseline, verdicts_on
from assay.fidelity.judge import Policy
from assay.fidelity.messages import verdict_on
from assay.fidelity.repair.inputs import Inputs, Models, other_batches
from assay.fidelity.repair.models import as_deployed
from assay.fidelity.repair.shortfall import shortfall_of
from assay.fidelity.results import Evaluation, Status, Verdict, worst
from assay.fidelity.side_by_side import Call, Compared, Terms, side_by_side
from assay.protocol.data_metrics import loss_name
from assay.protocol.tolerances import Limit, parse_tolerance
from assay.settings import ModelSettings

_PASS = Verdict(Status.PASS)
_WITHOUT_LABELS = ("pooled_cosine", "same_top")


@dataclass(frozen=True)
class Goal:
    settings: ModelSettings
    """Its `fidelity` has the limits on outputs."""
    on_data: tuple[Limit, ...]

    @property
    def on_outputs(self) -> tuple[Limit, ...]:
        return parse_tolerance(self.settings.fidelity).limits if self.settings.fidelity else ()

    @property
    def has_limits(self) -> bool:
        return bool(self.settings.fidelity or self.on_data)

    def is_met_by(self, verdict: Verdict) -> bool:
        """Under a limit, layers that cannot be judged are no obstacle."""
        return verdict.status is Status.PASS or (self.has_limits and verdict.status is Status.MEASURED)


@dataclass(frozen=True)
class Figures:
    """Of some inputs, by the limits alone."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    """For outputs, the worst among the examples."""
    on_outputs: Verdict = _PASS
    on_data: Verdict = _PASS
    shortfall: float | None = None
    worst_example: str | None = None

    @property
    def verdict(self) -> Verdict:
        return _gravest([self.on_outputs, self.on_data])


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    seen: Figures = Figures()
    unseen: Figures = Figures()
    whole: Figures = Figures()
    """The last two only where the model was verified."""
    is_comparable: bool = True
    """Both models ran on the examples, and the outputs fit."""
    blamed: frozenset[str] = frozenset()
    """The labels of its nodes that the check of layers finds wrong."""
    has_faults: bool = False
    """A check that is no limit finds something wrong with it."""
    failing: frozenset[str] = frozenset()
    """The labels of the examples on which it fails."""
    missed: Call | None = None
    """Of the batches of rows that are not among the examples, the worst that breaks a limit on outputs."""
    spoiled_rows: tuple[int | None, ...] = ()
    """For each data set, a row on which it gives NaN or infinity."""
    probes: int = 0
    """How many unseen ones were compared. A variant is spared some, such as those of other magnitudes."""
    warnings: tuple[str, ...] = ()


def assess(goal: Goal, models: Models, inputs: Inputs, is_thorough: bool) -> Assessment:
    """On the inputs that the search sees. With `is_thorough`, the slower checks follow the limits."""
    deployed: Models = {**models, "candidate": as_deployed(models["candidate"])}
    if (compared := _compared(goal, deployed, inputs.seen)).problems:
        return _incomparable(compared)
    tallied = (rows.evaluation(rows.tally(deployed, seen=True)) for rows in inputs.rows)
    seen = _figures(goal, compared.diffs, evaluations := list(filter(None, tallied)), has_margin=True)
    if not (is_thorough and goal.is_met_by(seen.verdict)):
        return Assessment(seen.verdict, seen)
    judged = _judged(goal, models, inputs.seen, evaluations)
    return Assessment(verdict_of(judged), seen, blamed=_blamed(judged))


def verify(goal: Goal, models: Models, inputs: Inputs, is_searched: bool) -> Assessment:
    """On all inputs. What a search has found must also meet the limits on the unseen ones alone."""
    deployed: Models = {**models, "candidate": as_deployed(models["candidate"])}
    compared = _compared(goal, deployed, inputs.calls[: len(inputs.calls) - len(inputs.probes)])
    if compared.problems or any(one.mismatch in ("missing", "form") for one in compared.diffs):
        return _incomparable(compared)
    tallies = [[rows.tally(deployed, seen=one) for one in (True, False)] for rows in inputs.rows]

    def evaluations(halves: slice) -> list[Evaluation]:
        found = (rows.evaluation(*own[halves]) for rows, own in zip(inputs.rows, tallies, strict=True))
        return list(filter(None, found))

    seen, unseen = (
        _figures(goal, _among(compared.diffs, calls), evaluations(half))
        for calls, half in ((inputs.seen, slice(1)), (inputs.unseen, slice(1, 2)))
    )
    whole = _figures(goal, compared.diffs, on_all := evaluations(slice(None)))
    for limit in (one for one in goal.on_data if not any(one.metric in it.metrics for it in on_all)):
        raise UsageError(unapplied(limit, on_all))
    # A model that misses its limits on the seen inputs is checked only for what the search should know.
    judged = _judged(goal, models, inputs.calls if goal.is_met_by(seen.verdict) else inputs.seen, on_all)
    judged.faults += new_flaws(dict(models)) if inputs.probes else ()
    verdicts = [verdict_of(judged), whole.verdict, *[unseen.verdict] * is_searched]
    missed = None
    if inputs.rows and goal.on_outputs and all(map(goal.is_met_by, verdicts)):
        others = _on_other_batches(goal, deployed, inputs)
        unseen_diffs = [*_among(compared.diffs, inputs.unseen), *others.unseen]
        unseen = _figures(goal, unseen_diffs, evaluations(slice(1, 2)))
        whole = _figures(goal, [*compared.diffs, *others.seen, *others.unseen], on_all)
        verdicts += [whole.verdict, *others.problems]
        missed = others.missed
    if inputs.rows and all(map(goal.is_met_by, verdicts)):
        plain = _figures(goal, (), [rows.as_compared(models) for rows in inputs.rows])
        whole = replace(whole, on_data=plain.on_data)
        verdicts.append(plain.verdict)
    by_default = [] if goal.on_outputs else judged.outputs
    return Assessment(
        _gravest([one for one in verdicts if not goal.is_met_by(one)] or verdicts[:1]),
        seen,
        unseen,
        whole,
        blamed=_blamed(judged),
        has_faults=not goal.is_met_by(verdict_of(replace(judged, on_data=[_PASS], outputs=by_default))),
        failing=frozenset(_failing(goal, judged, compared.diffs, inputs.calls)),
        missed=missed,
        spoiled_rows=tuple(one.nonfinite_row for one in on_all),
        probes=len({one.example for one in _among(judged.compared.diffs, inputs.probes)}),
        warnings=tuple(judged.warnings),
    )


def sqnr_of(models: Models, call: Call) -> float | None:
    """That of the worst float output."""
    deployed: Models = {**models, "candidate": as_deployed(models["candidate"])}
    diffs = _compared(Goal(ModelSettings(), ()), deployed, [call]).diffs
    return min((one.sqnr_db for one in diffs if one.has_floats), default=None)


@dataclass
class _OtherBatches:
    seen: list[OutputDiff] = field(default_factory=list)
    unseen: list[OutputDiff] = field(default_factory=list)
    problems: list[Verdict] = field(default_factory=list)
    missed: Call | None = None


def _on_other_batches(goal: Goal, models: Models, inputs: Inputs) -> _OtherBatches:
    """The examples have only the first rows of a data set, and later ones may be of another kind."""
    found, largest = _OtherBatches(), -math.inf
    for is_seen, diffs in ((True, found.seen), (False, found.unseen)):
        for group in other_batches(models, inputs, seen=is_seen):
            compared, calls = _compared(goal, models, group), {call.label: call for call in group}
            diffs += compared.diffs
            found.problems += (of_side(role, verdict) for verdict, role in compared.problems.items())
            for diff in (one for one in compared.diffs if not goal.is_met_by(verdict_on(one, Policy()))):
                if (shortfall := shortfall_of(diff.metrics, goal.on_outputs) or 0.0) > largest:
                    found.missed, largest = calls[diff.example], shortfall
    return found


def _gravest(verdicts: Sequence[Verdict]) -> Verdict:
    """Of verdicts that each count their like already, and so get no further count."""
    return min(verdicts, key=lambda one: (one.status.rank, not one.message))


def _compared(goal: Goal, models: Models, calls: Sequence[Call]) -> Compared:
    limits = goal.settings.fidelity
    terms = Terms("baseline", limits, Policy() if limits else None)
    return side_by_side(models["baseline"], models["candidate"], calls, terms)


def _judged(goal: Goal, models: Models, calls: Sequence[Call], evaluations: Sequence[Evaluation]) -> Judged:
    judged = judge_pair(Pair(models["baseline"], models["candidate"], "variant", goal.settings), calls)
    return judged_on_data(judged, evaluations, goal.on_data, has_output_limits=bool(goal.on_outputs))


def _incomparable(compared: Compared) -> Assessment:
    verdicts = [of_side(role, verdict) for verdict, role in compared.problems.items()]
    verdicts += (verdict_on(one, Policy()) for one in compared.diffs if one.mismatch)
    return Assessment(worst(verdicts), is_comparable=False)


def _among(diffs: Sequence[OutputDiff], calls: Collection[Call]) -> list[OutputDiff]:
    labels = {call.label for call in calls}
    return [diff for diff in diffs if diff.example in labels]


def _figures(
    goal: Goal, diffs: Sequence[OutputDiff], evaluations: Sequence[Evaluation], *, has_margin: bool = False
) -> Figures:
    """With `has_margin`, the limits on means must hold at the worse end of their intervals."""
    on_data = [_with_margin(one, evaluations) if has_margin else one for one in goal.on_data]
    metrics, shortfalls = _of_outputs(goal, diffs), list[float | None]()
    shortfalls += (shortfall_of(diff.metrics, goal.on_outputs) for diff in diffs if not diff.probe)
    for one in reversed(evaluations):
        names = [limit.metric for limit in goal.on_data] or [one.metric or "", *_WITHOUT_LABELS]
        metrics |= {name: one.metrics[name] for name in names if name in one.metrics}
        limits = on_data
        if not limits and one.metric and (loss := loss_to_baseline(one)):
            limits = [Limit(loss_name(one.metric, one.lower_is_better), True, loss.allowed)]
        shortfalls.append(shortfall_of(one.metrics, limits))
    return Figures(
        metrics,
        worst([_PASS, *(verdict_on(diff, Policy()) for diff in diffs if goal.on_outputs)]),
        worst([_PASS, *verdicts_on(evaluations, on_data if evaluations else (), is_vouched_for=True)]),
        max((one for one in shortfalls if one is not None), default=None),
        min(diffs, key=lambda one: one.sqnr_db).example if diffs else None,
    )


def _with_margin(limit: Limit, evaluations: Sequence[Evaluation]) -> Limit:
    """The interval of a count or of one row is wide even if nothing has changed, so those get no margin."""
    end = f"{limit.metric}_{'high' if limit.at_most else 'low'}"
    is_counted = limit.metric.startswith((*COUNTED, "score"))
    rows = [one.rows for one in evaluations if end in one.metrics]
    return replace(limit, metric=end) if rows and min(rows) > 1 and not is_counted else limit


def _of_outputs(goal: Goal, diffs: Sequence[OutputDiff]) -> dict[str, float]:
    rows = [row for diff in diffs if not diff.probe for row in diff.rows()]
    metrics = {}
    for name, at_most in ({one.metric: one.at_most for one in goal.on_outputs} | {"sqnr_db": False}).items():
        if values := [row.value for row in rows if row.metric == name]:
            metrics[name] = max(values) if at_most else min(values)
    return metrics


def _blamed(judged: Judged) -> frozenset[str]:
    of_layers = (row for row in judged.measurements if row.metric in ("layer_excess_db", "weight_excess_db"))
    return frozenset(row.output for row in of_layers if row.passed is False and judged.faults)


def _failing(goal: Goal, judged: Judged, diffs: Sequence[OutputDiff], calls: Sequence[Call]) -> Iterator[str]:
    yield from (diff.example for diff, verdict in judged.outputs if verdict.status.is_bad)
    yield from (diff.example for diff in diffs if goal.on_outputs and diff.is_breach)
    broken = {row.example for row in judged.measurements if row.passed is False or math.isnan(row.value)}
    yield from (call.label for call in calls if f"{call.label} in float16" in broken)
