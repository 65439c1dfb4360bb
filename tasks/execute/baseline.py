"""Hold a variant to its baseline."""

from contextlib import nullcontext
from functools import partial

from assay.errors import AssayError, MissingValueError, OutsideFaultError, StorageError
from assay.fidelity.checks.baseline import check_baseline, labelled_examples, probes_of_baseline
from assay.fidelity.history.agreements import agreement_of, decline_of, with_history_limits
from assay.fidelity.judge import Policy
from assay.fidelity.messages import verdict_on
from assay.fidelity.probe_limits import Chosen, within_limits
from assay.fidelity.results import BaselineResult, ModelResult, Status, Verdict, inputs_key
from assay.fidelity.side_by_side import Compared
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.records import Baseline, Outcome
from assay.tasks.worker.blobs import fetch
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.local_model import LocalModel
from assay.text import some

# Both models, and the baseline again if its random numbers may explain a difference.
_RUNS = 3


def compare_with_baseline(local: LocalModel, outcome: Outcome, *, baseline: Baseline | None) -> Outcome:
    if baseline is None or not outcome.has_outputs:
        return outcome
    local.log(f"baseline {baseline.name}")
    limits = local.own_settings.fidelity
    try:
        result = _usable_result(baseline)
        try:
            compared, chosen = within_limits(
                partial(_compare, local, baseline, (result, outcome.result), limits), True
            )
            outcome = outcome.warned(*chosen.left_out.values())
        except SandboxError as fault:
            if not isinstance(compared := fault.checkpoint, Compared) or compared.running:
                raise
            outcome = outcome.transient(f"Measuring its baseline's noise {fault}.")
        for problem, role in compared.problems.items():
            if (role and problem.status is not Status.FAIL) or not (limits or compared.diffs):
                raise MissingValueError(problem.message)
    except (OutsideFaultError, StorageError):
        raise
    except AssayError as error:
        cause = f"Running the two {error}." if isinstance(error, SandboxError) else str(error)
        message = f"It could not be compared with its baseline {baseline.name}. {cause}"
        if isinstance(error, SandboxError) or (baseline.outcome and not baseline.outcome.is_lasting):
            outcome = outcome.transient()
        # A limit that could not be applied is not a limit met.
        return outcome.judged(Verdict(Status.INCONCLUSIVE, message)) if limits else outcome.warned(message)
    return _noted(outcome, result, compared, limits)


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
    limits: str | None,
    chosen: Chosen,
) -> Compared:
    outputs = (one.outputs for result in results for one in labelled_examples(result).values())
    blobs = fetch(
        local,
        [*outputs, *(one.inputs for one in (*results[1].replays, *probes_of_baseline(*results).values()))],
    )
    other = baseline.outcome and LocalModel(local.job, baseline.outcome.model, local.stack)
    with require_unchanged(local.job, other.model) if other else nullcontext():
        models = other and other.open(), local.open()
        return local.run(check_baseline, *models, results, blobs, limits, chosen, runs=_RUNS)


def _noted(outcome: Outcome, baseline: ModelResult, compared: Compared, limits: str | None) -> Outcome:
    examples = labelled_examples(outcome.result) | probes_of_baseline(baseline, outcome.result)
    keys = {label: inputs_key(one.inputs) for label, one in examples.items()}
    paired = (diff for diff in compared.diffs if diff.mismatch != "missing")
    agreements = tuple(agreement_of(diff, keys[diff.example]) for diff in paired)
    rows = [row for diff in compared.diffs for row in diff.rows()]
    past = outcome.model.accepted.result.baseline if outcome.model.accepted else None
    # On its first night with this baseline, tonight is the history.
    accepted = past.agreements if past and past.agreements and past.model == baseline.model else agreements
    if limits:
        outcome = outcome.judged(*compared.problems, *(verdict_on(diff, Policy()) for diff in compared.diffs))
    elif refusals := [problem.message for problem, role in compared.problems.items() if role]:
        outcome = outcome.warned(refusals[0])
    elif absent := sorted({repr(diff.output) for diff in compared.diffs if diff.mismatch == "missing"}):
        outcome = outcome.warned(f"It lacks the output {some(absent)} of its baseline {baseline.model}.")
    result = BaselineResult(
        model=baseline.model,
        model_digest=baseline.provenance.model,
        contract_digest=baseline.contract_digest,
        agreements=agreements,
        decline="" if limits else decline_of(baseline.model, agreements, accepted),
    )
    rows = rows if limits else with_history_limits(rows, agreements, accepted)
    return outcome.noting(baseline=result).measured(rows)
