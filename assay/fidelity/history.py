"""The accepted result of each model, and the regressions of a run against those."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from assay.fidelity.causes import changes_between, explain
from assay.fidelity.results import ModelResult, Provenance, Regression, RegressionKind, inputs_key
from assay.fidelity.targets import carried
from assay.fidelity.verdicts import Status


class Accepted(Struct, frozen=True, kw_only=True):
    run_id: str
    result: ModelResult
    last_good: Provenance
    """Of the last run in which it had no regression."""
    regressed: tuple[RegressionKind, str] | None = None
    """The kind of its open regression, and the run that first had it."""


class Acceptance(Struct, frozen=True, kw_only=True):
    """Someone's word that these models were right in that run."""

    run_id: str
    source: str
    accepted_at: datetime
    by: str
    reason: str = ""
    models: tuple[str, ...]


def as_accepted(run_id: str, result: ModelResult, *, chosen: bool = False) -> Accepted:
    """Unless a person has `chosen` it, a bad result keeps no outputs: it only sets the status to beat."""
    examples = tuple(one for one in result.examples if one.outputs and (chosen or not result.status.is_bad))
    keys, baseline = {inputs_key(example.inputs) for example in examples}, result.baseline
    if baseline:
        agreements = tuple(agreement for agreement in baseline.agreements if agreement.inputs in keys)
        baseline = replace(baseline, agreements=agreements, decline="")
    kept = replace(
        result,
        examples=examples,
        replays=(),
        drift="",
        baseline=baseline,
        warnings=(),
        cached=False,
        located=None,
        targets=tuple(replace(target, decline="") for target in result.targets),
    )
    return Accepted(run_id=run_id, result=kept, last_good=result.provenance)


def as_chosen(run_id: str, result: ModelResult, before: Accepted | None) -> Accepted:
    """To accept that a model does not run says nothing of its outputs, so the earlier ones stay."""
    chosen = as_accepted(run_id, result, chosen=True)
    if chosen.result.examples or before is None:
        return chosen
    kept = replace(before.result, status=result.status, message=result.message)
    return Accepted(run_id=before.run_id, result=kept, last_good=before.last_good)


def judge_history(
    history: Mapping[str, Accepted], run_id: str, results: Iterable[ModelResult]
) -> tuple[dict[str, Accepted], list[Regression]]:
    """The history after this run, and the run's regressions by model."""
    tonight = {result.model: result for result in results}
    after, regressions = {}, []
    for model in sorted(history.keys() | tonight.keys()):
        accepted, result = history.get(model), tonight.get(model)
        if result and result.outside_fault:
            after |= {model: accepted} if accepted else {}
        elif accepted and (regression := _regression(model, accepted, run_id, result)):
            regressions.append(regression)
            after[model] = replace(accepted, regressed=(regression.kind, regression.since))
        elif result:
            after[model] = _carried(accepted, run_id, result) if accepted else as_accepted(run_id, result)
    return after, regressions


def has_regressed(accepted: Accepted, result: ModelResult) -> bool:
    return not result.outside_fault and _finding(accepted.result, result)[0] is not None


def with_nodes(regressions: Iterable[Regression], results: Iterable[ModelResult]) -> list[Regression]:
    """Each regression with the node that was located for it. That holds only against the accepted run."""
    found = {result.model: result.located for result in results}
    return [
        replace(one, located=located, message=f"{one.message} {located.message}")
        if (located := found.get(one.model))
        else one
        for one in regressions
    ]


def _regression(model: str, accepted: Accepted, run_id: str, result: ModelResult | None) -> Regression | None:
    kind, finding = _finding(accepted.result, result)
    if kind is None:
        return None
    cause, event, changes = (
        explain(kind, accepted.result, accepted.last_good, result)
        if result
        else ("model", "the model is gone", "Restore it, or accept its removal.")
    )
    return Regression(
        model=model,
        kind=kind,
        cause=cause,
        message=f"{finding} {changes}",
        event=event,
        accepted_run=accepted.run_id,
        since=accepted.regressed[1] if accepted.regressed and accepted.regressed[0] == kind else run_id,
    )


def _finding(accepted: ModelResult, result: ModelResult | None) -> tuple[RegressionKind | None, str]:
    if result is None:
        # Removing a file that never was a model is a repair.
        return (
            (None, "") if accepted.status is Status.INVALID else ("missing", "It is no longer in the source.")
        )
    if result.status.rank < accepted.status.rank:
        return "status", f"It went from {accepted.status} to {result.status}. {result.message}"
    if result.drift:
        return "drift", result.drift
    if result.baseline and result.baseline.decline:
        return "fidelity", result.baseline.decline
    for target in result.targets:
        if target.decline:
            return "fidelity", target.decline
    return None, ""


def _carried(accepted: Accepted, run_id: str, result: ModelResult) -> Accepted:
    """The accepted result after a run with no regression."""
    old, new = accepted.result, as_accepted(run_id, result)
    if old.examples and not any(example.outputs for example in result.examples):
        return as_chosen(run_id, result, accepted)
    if result.status.rank > old.status.rank or (new.result.examples and not old.examples):
        return new
    rerun = {inputs_key(example.inputs) for example in (*result.examples, *result.replays)}
    is_lost = bool(old.examples) and rerun.isdisjoint(inputs_key(example.inputs) for example in old.examples)
    if is_lost and changes_between(accepted.last_good, result.provenance).keys() <= {"samples", "settings"}:
        return new  # Private inputs were replaced, and the model that ran on the new ones is a known one.
    if result.baseline and not (old.baseline and old.baseline.model == result.baseline.model):
        old = replace(old, baseline=result.baseline)
    old = replace(old, targets=carried(old.targets, result.targets))
    last_good = accepted.last_good if is_lost else result.provenance
    return Accepted(run_id=accepted.run_id, result=old, last_good=last_good)
