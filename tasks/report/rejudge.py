"""Judge a stored run again, against another run or by other limits. No model runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from assay.fidelity.history.accepted import Accepted, as_accepted
from assay.fidelity.history.agreements import decline_of
from assay.fidelity.history.regressions import judge_history, with_nodes, worst_first
from assay.fidelity.history.targets import held_to
from assay.fidelity.messages import first_of
from assay.fidelity.results import ModelResult, Regression, Run
from assay.report.records import Unjudged
from assay.settings import Settings
from assay.storage.metrics_reading import Rows
from assay.tasks.report.drift import drift_from
from assay.tasks.report.limits import Rejudged, limits_of, under_limits
from assay.tasks.report.stored_run import StoredRun


@dataclass(frozen=True)
class Judged:
    run: Run
    rows: Rows
    history: Mapping[str, Accepted]
    """What its models were compared with."""
    unjudged: tuple[Unjudged, ...] = ()


def by_other_limits(stored: StoredRun, limits: Settings) -> Judged:
    """A model that the limits do not touch keeps the regression that it had."""
    run, history = stored.run, stored.history
    models = {
        result.model: under_limits(stored, result, limits.for_model(result.model)) for result in run.models
    }
    moved = []
    for model, one in models.items():
        recorded = stored.results[model]
        if one.result is recorded:
            continue
        if history is None:
            one.untold.append("Its accepted result is lost, so its regression stands as the run found it.")
        elif model in history:
            _compare(one, history[model].result, [stored])
            if _findings(one.result) != _findings(recorded):
                moved.append(one.result)
    known = {result.model: history[result.model] for result in moved if history}
    kept = [regression for regression in run.regressions if regression.model not in known]
    found = with_nodes(judge_history(known, run.run_id, moved)[1], moved)
    return _judged(run, models, history or {}, [*kept, *found])


def against_run(stored: StoredRun, other: StoredRun, limits: Settings) -> Judged:
    """The other run's results stand in for the accepted ones. The limits hold for both."""
    run, history = stored.run, {}
    for result in other.run.models:
        judged = under_limits(other, result, limits.for_model(result.model)).result
        history[result.model] = as_accepted(other.run.run_id, judged)
    models = {
        result.model: under_limits(stored, result, limits.for_model(result.model)) for result in run.models
    }
    for model, one in models.items():
        _compare(one, history[model].result if model in history else None, [stored, other], anew=True)
    results = (one.result for one in models.values())
    return _judged(run, models, history, judge_history(history, run.run_id, results, "the other run")[1])


def _compare(one: Rejudged, old: ModelResult | None, runs: list[StoredRun], *, anew: bool = False) -> None:
    result, limits = one.result, limits_of(one.result)
    if anew or limits.stated_closeness != limits_of(runs[0].results[result.model]).stated_closeness:
        one.rows = [row for row in one.rows if row.comparison != "history"]
        other = "the other run's" if anew else ""
        drift = drift_from(old, runs, limits.stated_closeness, other) if old else None
        if drift is None or not any(example.outputs for example in result.examples):
            result = replace(result, drift="")
        elif drift.untold and not drift.findings:
            one.untold += drift.untold
            result = replace(result, drift="") if anew else result
        else:
            one.rows += drift.rows
            result = replace(result, drift=first_of(drift.findings))
    if baseline := result.baseline:
        past = old.baseline if old else None
        accepted = (
            past.agreements
            if past and past.model == baseline.model and not limits.split_limits(False)[0].fidelity
            else ()
        )
        decline = decline_of(baseline.model, baseline.agreements, accepted)
        result = replace(result, baseline=replace(baseline, decline=decline))
    one.result = replace(
        result, targets=tuple(held_to(it, old.targets if old else ()) for it in result.targets)
    )


def _findings(result: ModelResult) -> tuple[str, bool, bool]:
    return result.status, bool(result.drift), bool(result.baseline and result.baseline.decline)


def _judged(
    run: Run, models: Mapping[str, Rejudged], history: Mapping[str, Accepted], regressions: list[Regression]
) -> Judged:
    results = worst_first(one.result for one in models.values())
    return Judged(
        replace(run, models=results, regressions=tuple(sorted(regressions, key=lambda one: one.model))),
        {model: one.rows for model, one in models.items()},
        history,
        tuple(Unjudged(model=model, message=line) for model, one in models.items() for line in one.untold),
    )
