"""The accepted result of a model: how it begins, and what it takes in from later nights."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from assay.fidelity.cost.growth import is_comparable
from assay.fidelity.evaluation.verdicts import loss_since, twin_among
from assay.fidelity.history.failures import Failure, failures_after
from assay.fidelity.history.targets import carried
from assay.fidelity.history.twins import has_private_inputs, identity_of, is_bundle
from assay.fidelity.results import (
    BaselineResult,
    Evaluation,
    ExampleResult,
    ModelResult,
    Provenance,
    RegressionKind,
    inputs_key,
)


class Accepted(Struct, frozen=True, kw_only=True):
    run_id: str
    result: ModelResult
    last_good: Provenance
    """Of the last run in which it had no regression."""
    regressed: tuple[RegressionKind, str] | None = None
    """The kind of its open regression, and the run that first had it."""
    added: tuple[str, ...] = ()
    """The identities of the examples that joined after the accepted run."""
    failures: tuple[Failure, ...] = ()
    """What it has failed on, and has not passed on since."""


class Acceptance(Struct, frozen=True, kw_only=True):
    """Someone's word that these models were right in that run."""

    run_id: str
    source: str
    fleet: str = ""
    accepted_at: datetime
    by: str
    reason: str = ""
    models: tuple[str, ...]


def as_accepted(run_id: str, result: ModelResult, *, chosen: bool = False) -> Accepted:
    """Unless a person has `chosen` it, a bad result keeps no outputs: it only sets the status to beat."""
    examples = tuple(one for one in result.examples if one.outputs and (chosen or not result.status.is_bad))
    kept = replace(
        result,
        examples=examples,
        replays=(),
        drift="",
        baseline=_baseline_on(examples, result.baseline, None),
        warnings=(),
        cached=False,
        located=None,
        cost=result.cost and replace(result.cost, increase="", slowdown=None),
        is_retrained=False,
        targets=tuple(replace(target, decline="") for target in result.targets),
    )
    return Accepted(
        run_id=run_id, result=kept, last_good=result.provenance, failures=failures_after((), result)
    )


def as_chosen(run_id: str, result: ModelResult, before: Accepted | None) -> Accepted:
    """To accept that a model does not run says nothing of its outputs, so the earlier ones stay."""
    chosen = as_accepted(run_id, result, chosen=True)
    if chosen.result.examples or before is None:
        return chosen
    kept = replace(before.result, status=result.status, message=result.message)
    return replace(before, result=kept, regressed=None, failures=chosen.failures)


def carried_on(accepted: Accepted, run_id: str, result: ModelResult) -> Accepted:
    """The accepted result after a run with no regression."""
    old, new = accepted.result, as_accepted(run_id, result)
    if old.examples and not any(example.outputs for example in result.examples):
        return as_chosen(run_id, result, accepted)
    if result.status.rank > old.status.rank:
        return new
    is_comparable_cost = old.cost and (not result.cost or is_comparable(old.cost, result.cost))
    cost, evaluations = old.cost if is_comparable_cost else new.result.cost, _evaluations(old, result)
    earlier = [] if result.is_retrained else _still_of_use(old, result)
    if new.result.examples and not earlier:
        return replace(new, result=replace(new.result, cost=cost, evaluations=evaluations))
    examples, added = _with_arrivals(earlier, accepted.added, new.result)
    old = replace(
        old,
        examples=examples,
        cost=cost,
        evaluations=evaluations,
        baseline=_baseline_on(examples, result.baseline, old.baseline),
        targets=carried(old.targets, result.targets),
        properties=old.properties
        if result.properties is None
        else (old.properties or {}) | result.properties,
    )
    return Accepted(run_id=accepted.run_id, result=old, last_good=result.provenance, added=added)


def _evaluations(accepted: ModelResult, result: ModelResult) -> tuple[Evaluation, ...]:
    """Each data set keeps its first figure unless a retrained model betters it, so slow decline adds up."""

    def kept(new: Evaluation) -> Evaluation:
        loss = loss_since(accepted.evaluations, new)
        if loss is None or (result.is_retrained and loss.interval.value < 0):
            return new
        return twin_among(accepted.evaluations, new) or new

    return tuple(map(kept, result.evaluations)) or accepted.evaluations


def _still_of_use(accepted: ModelResult, result: ModelResult) -> list[ExampleResult]:
    """The accepted examples that this night ran, and those that a later one may be able to run."""
    tonight = {identity_of(one, result): one for one in (*result.replays, *result.examples)}
    known = {identity_of(one, result) for one in accepted.examples}
    has_new_samples = any(
        not one.made_up and identity_of(one, result) not in known for one in result.examples
    )
    kept = []
    for example in accepted.examples:
        if twin := tonight.get(identity_of(example, result)):
            kept.append(_with_new_outputs(example, twin))
        elif is_bundle(result) and all(one.name != example.name for one in result.examples):
            continue  # Its weights have left with it.
        elif example.probe and result.properties is None:
            kept.append(example)  # This night ran no probes.
        elif not (has_private_inputs(example) and (example.made_up or has_new_samples)):
            kept.append(example)  # Its lost blob, or its private sample, may come back.
    return kept


def _with_new_outputs(accepted: ExampleResult, twin: ExampleResult) -> ExampleResult:
    """An output that the model has gained joins it. An unchanged one is kept in tonight's form."""
    renewed = {
        name: value
        for name, value in twin.outputs.items()
        if (old := accepted.outputs.get(name)) is None or old.digest == value.digest
    }
    return replace(accepted, outputs=accepted.outputs | renewed, padding=twin.padding or accepted.padding)


def _with_arrivals(
    earlier: list[ExampleResult], added: Iterable[str], tonight: ModelResult
) -> tuple[tuple[ExampleResult, ...], tuple[str, ...]]:
    """The accepted run's own examples stay, so that slow drift adds up.

    Those that joined later make way once other samples have replaced them, so the work has a bound.
    """
    known = {identity_of(one, tonight) for one in earlier}
    current = {identity_of(one, tonight): one for one in tonight.examples}
    arrivals = {identity: one for identity, one in current.items() if identity not in known}
    has_new_samples = any(not one.made_up for one in arrivals.values())
    replaced = set(added) - current.keys() if has_new_samples else set()
    new_names = {one.name for one in arrivals.values()}
    taken, kept = new_names | {one.name for one in earlier}, []
    for example in earlier:
        is_displaced = example.name in new_names
        # A bundle's example finds its weights by its name, so it cannot take another.
        if identity_of(example, tonight) in replaced or (is_displaced and is_bundle(tonight)):
            continue
        kept.append(replace(example, name=_unused(example.name, taken)) if is_displaced else example)
        taken.add(kept[-1].name)
    still_added = set(added) & {identity_of(one, tonight) for one in kept}
    return (*kept, *arrivals.values()), tuple(sorted(still_added | arrivals.keys()))


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name} (earlier)", taken) if name in taken else name


def _baseline_on(
    examples: Iterable[ExampleResult], tonight: BaselineResult | None, accepted: BaselineResult | None
) -> BaselineResult | None:
    """Each output keeps its first figure against one baseline, so that slow decline adds up."""
    if tonight is None:
        return accepted
    first = accepted if accepted and accepted.model == tonight.model else tonight
    keys = {inputs_key(example.inputs) for example in examples}
    known = {(one.inputs, one.output, one.masked) for one in first.agreements}
    later = [one for one in tonight.agreements if (one.inputs, one.output, one.masked) not in known]
    agreements = tuple(one for one in (*first.agreements, *later) if one.inputs in keys)
    return replace(first, agreements=agreements, decline="")
