"""Judge the models that the gate ran, and part what the change made worse from what was already bad."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from assay.fidelity.diffs import stored_diffs
from assay.fidelity.history.regressions import judge_history, with_nodes, with_regressed_statuses
from assay.fidelity.history.worsening import Standing, is_worse
from assay.fidelity.results import Measurement, Regression, Run
from assay.formats.values import PROBE
from assay.report.records import AlreadyBad, Change, Gate
from assay.tasks.gate.last_night import LastNight
from assay.tasks.gate.selection import Selection
from assay.tasks.record import run_of
from assay.tasks.records import Job, Outcome


def judge_change(
    job: Job,
    night: LastNight,
    selection: Selection,
    ran: Mapping[str, Outcome],
    only: Sequence[str],
    warnings: list[str],
) -> tuple[Run, Gate]:
    """The run has every judged model, and only the regressions that the change brought."""
    ran = {model: one for model, one in ran.items() if model in selection.judged}
    kept = {model: one.result for model, one in selection.unchanged.items() if model in selection.judged}
    accepted = {
        model: night.accepted[model] for model in (selection.judged - kept.keys()) & night.accepted.keys()
    }
    results = [one.result for one in ran.values()]
    found = {one.model: one for one in with_nodes(judge_history(accepted, job.run_id, results)[1], results)}
    gone = {model: one for model, one in found.items() if model not in ran}
    worse = {model for model in gone if model in night.stored.results}
    worse |= {model for model, one in ran.items() if _is_worse(job, night, one, found.get(model))}
    found |= {model: night.regressions[model] for model in kept.keys() & night.regressions.keys()}
    run = with_regressed_statuses(
        run_of(job, night.history.fleet, [*results, *kept.values()], list(found.values()), warnings)
    )
    bad = {one.model: (one.status.value, one.message) for one in run.models if one.status.is_bad}
    bad |= {model: ("missing", one.message) for model, one in gone.items()}
    gate = Gate(
        worse=tuple(model for model in bad if model in worse),
        already_bad=tuple(
            AlreadyBad(model=model, status=status, message=message, regression=found.get(model))
            for model, (status, message) in bad.items()
            if model not in worse
        ),
        changes=tuple(sorted((_change(selection, one) for one in ran.values()), key=_furthest_first)),
        only=tuple(only),
        last_runtime_version=night.stored.run.runtime_version,
        is_runtime=selection.is_runtime,
    )
    return replace(run, regressions=tuple(one for one in run.regressions if one.model in worse)), gate


def _is_worse(job: Job, night: LastNight, outcome: Outcome, regression: Regression | None) -> bool:
    model, after = outcome.model.id, Standing(outcome.result, regression, outcome.measurements)
    last = night.results.get(model)
    # Reading the last night's measurements is slow, and only a model that was bad needs them.
    was_bad = last is not None and Standing(last, night.regressions.get(model), ()).is_bad
    rows = night.rows_of(model) if was_bad and after.is_bad else ()
    before = Standing(last, night.regressions.get(model), rows) if last else None
    return is_worse(before, after, job.settings.for_model(model))


def _change(selection: Selection, outcome: Outcome) -> Change:
    return Change(
        model=outcome.model.id,
        reason=selection.reasons[outcome.model.id],
        sqnr_db=_worst_sqnr_db(outcome.measurements),
        slowdown=outcome.result.cost.slowdown if outcome.result.cost else None,
        is_retrained=outcome.result.is_retrained,
    )


def _worst_sqnr_db(rows: Sequence[Measurement]) -> float | None:
    """On its own examples. Its probes give the figure if only they break a limit."""
    compared = [row for row in rows if row.comparison == "history"]
    own = [row for row in compared if not row.example.startswith(PROBE)]
    is_telling = any(row.passed is False for row in own) or all(row.passed is not False for row in compared)
    examples = {row.example for row in (own if is_telling else compared)}
    diffs = (diff for example in examples for diff in stored_diffs(compared, "history", example).values())
    return min((diff.sqnr_db for diff in diffs), default=None)


def _furthest_first(change: Change) -> tuple[float, float, str]:
    return -math.inf if change.sqnr_db is None else change.sqnr_db, -(change.slowdown or 0), change.model


def other_machine_warnings(night: LastNight, ran: Iterable[Outcome]) -> list[str]:
    for outcome in ran:
        last, here = night.results.get(outcome.model.id), outcome.result.provenance.device
        if last and here and last.provenance.device not in (None, here):
            return [
                f"The last night ran on {last.provenance.device}, and this is {here}. That alone can move "
                "outputs, a quantized model's most of all, and a changed model's cost cannot be compared. "
                "Gate on the kind of machine that the nightly has."
            ]
    return []
