"""The regressions of a run against the accepted results."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from assay.fidelity.evaluation.verdicts import decline_in, twin_among
from assay.fidelity.history.accepted import Accepted, as_accepted, carried_on
from assay.fidelity.history.causes import explain
from assay.fidelity.history.failures import failures_after, unmended
from assay.fidelity.results import ModelResult, Regression, RegressionKind, Run, Status, Verdict, inputs_key
from assay.text import some

_THE_ACCEPTED_RUN = "the accepted run"


def judge_history(
    history: Mapping[str, Accepted],
    run_id: str,
    results: Iterable[ModelResult],
    since: str = _THE_ACCEPTED_RUN,
) -> tuple[dict[str, Accepted], list[Regression]]:
    """The history after this run, and the run's regressions by model. `since` names that history."""
    tonight = {result.model: result for result in results}
    unread = {model for model, result in tonight.items() if result.outside_fault}
    after, regressions = dict[str, Accepted](), []
    for model in sorted(history.keys() | tonight.keys()):
        accepted, regression = judge_one(model, history.get(model), run_id, tonight.get(model), unread, since)
        after |= {model: accepted} if accepted else {}
        regressions += [regression] if regression else []
    return after, regressions


def judge_one(
    model: str,
    accepted: Accepted | None,
    run_id: str,
    result: ModelResult | None,
    unread: Iterable[str] = (),
    since: str = _THE_ACCEPTED_RUN,
) -> tuple[Accepted | None, Regression | None]:
    """`judge_history` for one model. For one with no result, `unread` are those that met an outside fault."""
    # An archive that could not be read stands for all the models in it.
    if result.outside_fault if result else any(model.startswith(f"{one}/") for one in unread):
        return accepted, None
    if accepted and (regression := _regression(model, accepted, run_id, result, since)):
        still_open = replace(accepted, regressed=(regression.kind, regression.since))
        return _with_failures(still_open, accepted, result), regression
    if accepted and result:
        return _with_failures(carried_on(accepted, run_id, result), accepted, result), None
    return as_accepted(run_id, result) if result else None, None


def has_regressed(accepted: Accepted, result: ModelResult) -> bool:
    """Whether it does worse than it did. A loss of samples does not count here."""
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


def with_regressed_statuses(run: Run) -> Run:
    """The run as it is stored and shown."""
    regressions = {regression.model: regression for regression in run.regressions}
    models = (
        with_regressed_status(with_own_status(result), regressions.get(result.model)) for result in run.models
    )
    return replace(run, models=worst_first(models))


def with_own_statuses(run: Run) -> Run:
    """Each model with the status that its checks gave it. Judging and accepting start from those."""
    return replace(run, models=worst_first(map(with_own_status, run.models)))


def worst_first(results: Iterable[ModelResult]) -> tuple[ModelResult, ...]:
    return tuple(sorted(results, key=lambda result: (result.status.rank, result.model)))


def with_regressed_status(result: ModelResult, regression: Regression | None) -> ModelResult:
    if regression is None or result.status.is_bad:
        return result
    own = Verdict(result.status, result.message)
    return replace(result, status=Status.REGRESSED, message=regression.message, if_accepted=own)


def with_own_status(result: ModelResult) -> ModelResult:
    own = result.if_accepted
    return replace(result, status=own.status, message=own.message, if_accepted=None) if own else result


def _with_failures(after: Accepted, before: Accepted, result: ModelResult | None) -> Accepted:
    return replace(after, failures=failures_after(before.failures, result)) if result else after


def _regression(
    model: str, accepted: Accepted, run_id: str, result: ModelResult | None, since: str
) -> Regression | None:
    kind, finding = _finding(accepted.result, result)
    if result and kind != "status" and (loss := _loss_of_samples(accepted, result)):
        kind, finding = "status", f"{loss} {finding}".strip()
    if kind is None:
        return None
    cause, event, changes = (
        explain(kind, accepted.result, accepted.last_good, result, since)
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
        # Removing a file that was never a valid model is not a regression.
        return (
            (None, "") if accepted.status is Status.INVALID else ("missing", "It is no longer in the source.")
        )
    is_excused = _only_new_references_are_in_doubt(accepted, result) or _is_only_unjudged(accepted, result)
    if result.status.rank < accepted.status.rank and not is_excused:
        return "status", f"It went from {accepted.status} to {result.status}. {result.message}"
    decline = decline_in(accepted.evaluations, result.evaluations)
    increase = result.cost.increase if result.cost else ""
    if result.drift:
        return "drift", f"{decline} {result.drift} {increase}".strip()
    if acquired := _acquired(accepted, result):
        return "drift", f"This is new. {acquired[0]}"
    if decline := decline or (result.baseline.decline if result.baseline else ""):
        return "fidelity", decline
    for target in result.targets:
        if target.decline:
            return "fidelity", target.decline
    return ("cost", increase) if increase else (None, "")


def _acquired(accepted: ModelResult, result: ModelResult) -> list[str]:
    """What the same file shows on the same runtime, it had before, whether or not a probe reached it."""
    before, now = accepted.provenance, result.provenance
    if accepted.properties is None or (before.model, before.runtime) == (now.model, now.runtime):
        return []
    return [text for key, text in (result.properties or {}).items() if key not in accepted.properties]


def _only_new_references_are_in_doubt(accepted: ModelResult, result: ModelResult) -> bool:
    """References that cannot judge an unchanged model, and that it never met, say nothing against it."""
    met = {
        inputs_key(one.inputs) for one in accepted.examples if one.references and one.status is Status.PASS
    }
    doubted = [one for one in result.examples if one.status is not Status.PASS]
    has_new_rows = any(
        one.verdict
        and one.verdict.status is Status.INCONCLUSIVE
        and not twin_among(accepted.evaluations, one)
        for one in result.evaluations
    )
    return (
        result.status is Status.INCONCLUSIVE
        and result.provenance.model == accepted.provenance.model
        and bool(doubted or has_new_rows)
        and all(one.references and inputs_key(one.inputs) not in met for one in doubted)
    )


def _is_only_unjudged(accepted: ModelResult, result: ModelResult) -> bool:
    """An unchanged variant is no worse for being `measured`, unless its layers can no longer be judged."""
    is_same = result.provenance.model == accepted.provenance.model
    was_judged, is_judged = (bool(one.baseline and one.baseline.layers) for one in (accepted, result))
    is_unjudged = result.status is Status.MEASURED and result.baseline is not None
    return is_unjudged and is_same and (is_judged or not was_judged)


def _loss_of_samples(accepted: Accepted, result: ModelResult) -> str:
    if result.status.is_bad or not (failures := unmended(accepted.failures, result)):
        return ""
    names = some(failure.example or "its samples" for failure in failures)
    return (
        f"It failed on {names}, and this run could not repeat that check, so nothing shows that it is "
        "mended. Restore the samples with their references, or accept the loss."
    )
