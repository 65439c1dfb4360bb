"""Hold a variant to its baseline."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from assay.errors import AssayError, MissingValueError, OutsideFaultError, StorageError
from assay.fidelity.checks.baseline import (
    check_baseline,
    labelled_examples,
    lent_examples,
    probes_of_baseline,
)
from assay.fidelity.checks.variant import Judged, Pair, Relation
from assay.fidelity.history.agreements import agreement_of, decline_of, with_history_limits
from assay.fidelity.judge import Policy
from assay.fidelity.messages import verdict_on
from assay.fidelity.probe_limits import Chosen, within_limits
from assay.fidelity.results import BaselineResult, ModelResult, Status, Verdict, inputs_key, worst
from assay.fidelity.side_by_side import Compared
from assay.fidelity.variant_messages import NO_BASELINE, unpaired
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.ingest.baselines import relation_of
from assay.tasks.ingest.variant_names import states_fewer_bits
from assay.tasks.records import Baseline, Outcome
from assay.tasks.worker.blobs import fetch
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.local_model import LocalModel

# Both models, the baseline again for its noise, and both node by node, which takes several times as long.
_RUNS = 8


def compare_with_baseline(local: LocalModel, outcome: Outcome, *, baseline: Baseline | None) -> Outcome:
    settings, is_refused = local.own_settings, outcome.result.status is Status.SKIPPED
    limits = settings.fidelity
    if not (outcome.has_outputs or (is_refused and baseline and local.model.kind != "bundle")):
        return outcome
    relation = relation_of(settings, local.model.id, baseline) if baseline else None
    if baseline is None or relation is None:
        is_unapplied = limits and not local.model.is_baseline
        return outcome.judged(Verdict(Status.INCONCLUSIVE, NO_BASELINE)) if is_unapplied else outcome
    local.log(f"baseline {baseline.name}")
    try:
        result = _usable_result(baseline)
        outcome, judged = _judged(local, outcome, baseline, result, relation)
        if not judged.is_variant:
            return outcome.warned(unpaired(baseline.name)) if states_fewer_bits(local.model.id) else outcome
        for problem, role in judged.compared.problems.items():
            is_own_fault = role != "baseline" and problem.status.is_bad
            if not is_own_fault or (relation == "version" and not limits):
                raise MissingValueError(problem.message)
    except (OutsideFaultError, StorageError):
        raise
    except AssayError as error:
        last = error.checkpoint if isinstance(error, SandboxError) and error.crashed else None
        if isinstance(last, Compared) and last.running == "candidate":
            message = f"On the inputs of its baseline {baseline.name}, the model {error}."
            return outcome.transient().judged(Verdict(Status.ERROR, message))
        cause = f"Running the two {error}." if isinstance(error, SandboxError) else str(error)
        message = f"It could not be compared with its baseline {baseline.name}. {cause}"
        if isinstance(error, SandboxError) or (baseline.outcome and not baseline.outcome.is_lasting):
            outcome = outcome.transient()
        if limits:  # A limit that could not be applied is not a limit met.
            return outcome.judged(Verdict(Status.INCONCLUSIVE, message))
        is_named_so = relation in ("variant", "variant if narrower")
        return outcome.warned(message) if is_named_so and outcome.has_outputs else outcome
    if (other := baseline.outcome) and other.model.kind != "bundle" and not judged.compared.problems:
        theirs = replace(other.model, accepted=None)
        trials = (replace(one, models={"baseline": theirs, **one.models}) for one in outcome.trials)
        outcome = replace(outcome, trials=tuple(trials))
    return _noted(outcome.warned(*judged.warnings), result, judged, limits, relation)


def _judged(
    local: LocalModel, outcome: Outcome, baseline: Baseline, result: ModelResult, relation: Relation
) -> tuple[Outcome, Judged]:
    """A step that breaks a limit after both models have run leaves the verdict as it stood."""
    try:
        judged, chosen = within_limits(
            partial(_compare, local, baseline, (result, outcome.result), relation), True
        )
    except SandboxError as fault:
        last = fault.checkpoint
        if isinstance(last, Judged):
            return outcome.transient(f"{last.doing} {fault}. {fault.advice}"), last
        if not isinstance(last, Compared) or last.running or not local.own_settings.fidelity:
            raise
        outputs = [(diff, verdict_on(diff, Policy())) for diff in last.diffs]
        return outcome.transient(f"Measuring its baseline's noise {fault}."), Judged(last, outputs=outputs)
    return outcome.warned(*chosen.left_out.values()), judged


def _usable_result(baseline: Baseline) -> ModelResult:
    if (result := baseline.result) is None:
        raise MissingValueError("No one model of the fleet or the store is that one.")
    if result.outside_fault:
        raise OutsideFaultError(f"Its baseline {result.model} could not be judged. {result.message}")
    has_had_its_turn = baseline.outcome is None or baseline.outcome.is_judged
    if has_had_its_turn and not labelled_examples(result) and result.status is not Status.SKIPPED:
        raise MissingValueError(f"That model's status is {result.status}.")
    return result


def _compare(
    local: LocalModel,
    baseline: Baseline,
    results: tuple[ModelResult, ModelResult],
    relation: Relation,
    chosen: Chosen,
) -> Judged:
    outputs = (one.outputs for result in results for one in labelled_examples(result).values())
    lent = (
        *results[1].replays,
        *probes_of_baseline(*results).values(),
        *lent_examples(results[0]).values(),
    )
    blobs = fetch(local, [*outputs, *(one.inputs for one in lent)])
    other = baseline.outcome and LocalModel(local.job, baseline.outcome.model, local.stack)
    with require_unchanged(local.job, other.model) if other else nullcontext():
        pair = Pair(
            other.open() if other else None, local.open(), relation, local.own_settings, is_in_a_fleet=True
        )
        return local.run(check_baseline, pair, results, blobs, chosen, local.rows, runs=_RUNS)


def _noted(
    outcome: Outcome, baseline: ModelResult, judged: Judged, limits: str | None, relation: Relation
) -> Outcome:
    own, diffs = outcome.result, judged.compared.diffs
    examples = labelled_examples(own) | probes_of_baseline(baseline, own) | lent_examples(baseline)
    keys = {label: inputs_key(one.inputs) for label, one in examples.items()}
    stored = (diff for diff in diffs if diff.example in keys and diff.mismatch != "missing")
    agreements = tuple(agreement_of(diff, keys[diff.example]) for diff in stored)
    rows = [row for diff in diffs for row in diff.rows()]
    past = outcome.model.accepted.result.baseline if outcome.model.accepted else None
    # On its first night with this baseline, tonight is the history.
    accepted = past.agreements if past and past.agreements and past.model == baseline.model else agreements
    # When an earlier version changes, that is a regression of its own.
    accepted = () if relation == "version" else accepted
    problems = (_of_problem(one, baseline.model) for one in judged.compared.problems)
    faults = [Verdict(Status.PASS), *problems, *(() if limits else judged.unfit), *judged.faults]
    others = [Verdict(Status.PASS), *(verdict for _, verdict in judged.outputs), *judged.overall]
    fault, rest = worst(faults), worst(others)
    result = BaselineResult(
        model=baseline.model,
        model_digest=baseline.provenance.model,
        contract_digest=baseline.contract_digest,
        agreements=agreements,
        decline="" if limits else decline_of(baseline.model, agreements, accepted),
        is_earlier_version=relation == "version",
        layers=judged.layers,
        fault=fault if fault.status is not Status.PASS else None,
        without_limits=rest if rest.status is not Status.PASS and not limits else None,
    )
    rows = rows if limits else with_history_limits(rows, agreements, accepted)
    compared = own.compared or (bool(diffs) and (relation != "version" or bool(limits)))
    outcome = outcome.noting(baseline=result, compared=compared).measured([*rows, *judged.measurements])
    if outcome.trials and result.without_limits and judged.is_retrained and not result.fault:
        return replace(outcome, held_back=rest, moved=judged.moved)
    return outcome.judged(*(faults if fault.status.rank <= rest.status.rank and result.fault else others))


def _of_problem(problem: Verdict, baseline: str) -> Verdict:
    if problem.status is Status.FAIL:
        return problem
    return Verdict(
        problem.status, f"Its baseline {baseline} runs on inputs on which it does not. {problem.message}"
    )
