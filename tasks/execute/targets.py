"""Hold a model on each of the settings' named targets to the same model on the CPU."""

from msgspec.structs import replace

from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.checks.target import check_target, target_policy
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.history import targets
from assay.fidelity.history.agreements import agreement_of, with_history_limits
from assay.fidelity.judge import judge
from assay.fidelity.messages import engine_note, noise_warning, verdict_on
from assay.fidelity.results import ModelResult, Status, TargetResult, Verdict, inputs_key, verdict_for, worst
from assay.fidelity.side_by_side import RUNS
from assay.runtime.engines.placement import PlacementLog, watched
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME, Settings, TargetSettings
from assay.tasks.records import Outcome
from assay.tasks.worker.devices import device_of, named_target, runtime_of_target
from assay.tasks.worker.local_model import LocalModel


def compare_on_targets(local: LocalModel, outcome: Outcome) -> Outcome:
    for name, stated in local.job.settings.targets.items():
        if stated.takes(local.model.id) and outcome.has_outputs:
            local.log(f"target {name}")
            outcome = _compared(local, outcome, name)
    return outcome.judged(*targets.verdicts_of(outcome.result.targets))


def _compared(local: LocalModel, outcome: Outcome, name: str) -> Outcome:
    job, stated = local.job, local.job.settings.targets[name]
    target, limits = named_target(job.run_id, job.settings, name, job.target.threads), stated.fidelity or None
    result = TargetResult(
        name=name,
        status=Status.PASS,
        device=device_of(job.run_id, target),
        runtime=runtime_of_target(job.run_id, target),
        settings=_described(job.settings, stated),
        limits=limits,
    )
    terms = target, outcome.result.examples, limits, local.own_settings.stated_closeness
    try:
        compared, log = local.run(watched, check_target, local.open(), *terms, runs=RUNS, on=target)
    except SandboxError as fault:
        compared, log, outcome = fault.checkpoint, PlacementLog(), outcome.transient()
        if compared is None or compared.running:
            return _with(outcome, result, Verdict(Status.ERROR, f"The model {fault}. {fault.advice}"))
        outcome = outcome.warned(f"Measuring its noise for the target {name!r} {fault}.")
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        return _with(outcome, result, verdict_for(error))
    outcome = outcome.transient() if log.has_faulted else outcome
    for problem, role in compared.problems.items():
        lead = "The CPU, its reference, did not run it. " if role == "baseline" else ""
        return _with(outcome, result, Verdict(problem.status, lead + problem.message))
    placement = targets.placement_of(log, target.provider_name)
    result = replace(result, placement=placement, precision=log.precisions.get(target, ""))
    return _judged(outcome, result, compared.diffs)


def _judged(outcome: Outcome, result: TargetResult, diffs: list[OutputDiff]) -> Outcome:
    accepted = outcome.model.accepted.result.targets if outcome.model.accepted else ()
    past, notes = targets.target_named(result.name, accepted), targets.placement_warnings(result.placement)
    keys = {example.name: inputs_key(example.inputs) for example in outcome.result.examples}
    agreements = tuple(agreement_of(diff, keys[diff.example]) for diff in diffs)
    verdicts, unexplained = [Verdict(Status.PASS)], []
    for diff, agreement in zip(diffs, agreements, strict=True):
        policy = target_policy(result.limits, has_history=targets.is_vouched_for(agreement, past))
        verdicts.append(verdict_on(diff, policy, note=engine_note(result.runtime, result.precision)))
        if not result.limits:
            ruling = judge(diff, policy)
            unexplained += [agreement] if ruling.is_unexplained else []
            notes += [noise_warning(diff)] if ruling.is_noise_loud else []
    rows = [row for diff in diffs for row in diff.rows(target=result.name)]
    if not result.limits:
        rows = with_history_limits(rows, unexplained, past.agreements if past else ())
    result = targets.held_to(replace(result, agreements=agreements, unexplained=tuple(unexplained)), accepted)
    outcome = outcome.warned(*(f"On the target {result.name!r}: {note}" for note in notes[:2]))
    return _with(outcome.measured(rows), result, worst(verdicts))


def _with(outcome: Outcome, result: TargetResult, verdict: Verdict) -> Outcome:
    result = replace(result, status=verdict.status, message=verdict.message)
    return outcome.noting(targets=(*outcome.result.targets, result))


def has_same_targets(settings: Settings, result: ModelResult) -> bool:
    """Whether the result was held to the targets that these settings give its model."""
    now = {
        name: (_described(settings, stated), stated.fidelity or None)
        for name, stated in settings.targets.items()
        if stated.takes(result.model) and any(example.outputs for example in result.examples)
    }
    return now == {one.name: (one.settings, one.limits) for one in result.targets}


def _described(settings: Settings, stated: TargetSettings) -> dict[str, str]:
    target = Target.named(settings, stated)
    if target.engine != ONNX_RUNTIME:
        return {"engine": target.engine, **dict(target.options)}
    described = {"provider": target.provider_name, "optimizer": target.optimizer}
    if target.device == "cuda":
        described |= {"tf32": str(target.tf32), "repeatable": str(target.repeatable)}
    if target.python:
        described["python"] = str(target.python)
    if stated.runtime:
        described["runtime"] = stated.runtime
    return described | dict(target.options) | dict(target.session_options)
