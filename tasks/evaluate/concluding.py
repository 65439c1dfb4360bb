"""Finish the outcomes that waited for their data sets."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from msgspec import structs

from assay.errors import AssayError
from assay.fidelity.evaluation.verdicts import (
    applying,
    covers,
    judged_outputs,
    loss_since,
    rows_of,
    twin_among,
    verdicts_on,
)
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import Evaluation, Status
from assay.tasks.evaluate.planning import ended_by
from assay.tasks.evaluate.shards import evaluate
from assay.tasks.records import Job, Outcome
from assay.tasks.spread import Spread


def evaluate_all(
    job: Job,
    spread: Spread,
    outcomes: Mapping[str, Outcome],
    history: Mapping[str, Accepted],
    *,
    is_cut: bool = True,
) -> dict[str, Outcome]:
    """By id, those that have changed."""
    due = {model: one for model, one in outcomes.items() if one.awaits_data}
    results = iter(
        evaluate(job, spread, [trial for one in due.values() for trial in one.trials], is_cut=is_cut)
    )
    return {
        model: _concluded(one, list(islice(results, len(one.trials))), history.get(model))
        for model, one in due.items()
    }


def _concluded(
    outcome: Outcome, results: list[Evaluation | AssayError], accepted: Accepted | None
) -> Outcome:
    trials, held_back = outcome.trials, outcome.held_back
    evaluations = [one for one in results if isinstance(one, Evaluation)]
    limits = applying(outcome.data_limits, evaluations, is_baseline=outcome.model.is_baseline)
    outcome = replace(outcome, trials=(), data_limits=(), held_back=None)
    if any(one.plan.function for one in trials):  # Nothing shows whether the user's code has changed.
        outcome = outcome.transient()
    baseline = outcome.result.baseline
    if held_back and baseline and covers(judged_outputs(evaluations, limits), outcome.moved):
        outcome = outcome.noting(baseline=structs.replace(baseline, without_limits=None))
    elif held_back:
        outcome = outcome.judged(held_back)
    is_vouched_for = not (held_back or (baseline and baseline.is_earlier_version))
    verdicts = list(verdicts_on(evaluations, limits, is_vouched_for=is_vouched_for))
    evaluations = [
        structs.replace(one, verdict=own)
        for one, own in zip(evaluations, verdicts[len(verdicts) - len(evaluations) :], strict=True)
    ]
    outcome = outcome.noting(evaluations=tuple(evaluations)).measured(rows_of(evaluations, limits))
    if any(one.metric for one in evaluations):
        outcome = outcome.noting(compared=True)
    outcome = outcome.judged(*(one for one in verdicts if one.status is not Status.PASS))
    for trial, result in zip(trials, results, strict=True):
        outcome = ended_by(outcome, trial.source, result) if isinstance(result, AssayError) else outcome
    return _with_drift_judged(outcome, accepted) if accepted and outcome.may_be_retrained else outcome


def _with_drift_judged(outcome: Outcome, accepted: Accepted) -> Outcome:
    """A new file whose outputs have all moved is judged by its labels, if those prove it no worse."""
    result = outcome.result
    losses = [loss for one in result.evaluations if (loss := loss_since(accepted.result.evaluations, one))]
    if result.status.is_bad or not losses or any(loss.standing != "holds" for loss in losses):
        return outcome
    twins = ((one, twin_among(accepted.result.evaluations, one)) for one in result.evaluations)
    if any(old and old.form != one.form for one, old in twins):
        return outcome
    rows = tuple(row for row in outcome.measurements if row.comparison != "history")
    baseline = result.baseline and structs.replace(result.baseline, decline="")
    outcome = replace(outcome, measurements=rows).noting(drift="", located=None, baseline=baseline)
    return outcome.noting(is_retrained=True)
