"""Compare each model on each of the settings' named targets with the same model on the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.checks.target import Sides, Terms, try_target
from assay.fidelity.history.agreements import with_history_limits
from assay.fidelity.history.targets import (
    held_to,
    is_vouched_for,
    placement_of,
    placement_warnings,
    target_named,
    verdicts_of,
)
from assay.fidelity.metrics.tolerances import Gap, is_loud
from assay.fidelity.privacy import without_exact_sizes
from assay.fidelity.results import Agreement, TargetResult, inputs_key
from assay.fidelity.verdicts import Status, Verdict, worst
from assay.runtime.engines.ort.devices import Obstacle, obstacle_to
from assay.runtime.engines.ort.placement import PlacementLog, watched
from assay.runtime.machine import describe_target
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings
from assay.tasks.execute import run_contained, subject_of
from assay.tasks.records import Case, Job, Spread, advance, verdict_for
from assay.tasks.worker.workspace import workspace_of

# The CPU, the target, and up to four runs that measure noise.
_RUNS = 6


def probe_targets(run_id: str, settings: Settings) -> tuple[str, ...]:
    """What this worker would run them on. Raises `UsageError` for one that cannot run here."""
    targets = {name: Target.named(settings, stated) for name, stated in settings.targets.items()}
    for name, target in targets.items():
        try:
            obstacle = workspace_of(run_id).own_work(ModelSettings(), obstacle_to, target)
        except SandboxError as fault:
            obstacle = Obstacle(f"Starting it {fault}.", "Check its driver and its options.")
        if obstacle:
            raise UsageError(f"The target {name!r} is not usable. {obstacle.cause} {obstacle.repair}")
    return tuple(describe_target(target) for target in targets.values())


def compare_targets(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    def is_due(case: Case) -> bool:
        is_taken = any(target.takes(case.found.id) for target in job.settings.targets.values())
        return is_taken and any(example.outputs for example in case.examples)

    return advance(spread, _compare_on_targets, job, cases, is_due) if job.settings.targets else cases


def _compare_on_targets(job: Job, case: Case) -> Case:
    for name, stated in job.settings.targets.items():
        if stated.takes(case.found.id):
            case = _compared(job, case, name)
    return replace(case, verdict=worst(filter(None, [case.verdict, *verdicts_of(case.targets)])))


def _compared(job: Job, case: Case, name: str) -> Case:
    stated = job.settings.targets[name]
    target = Target.named(job.settings, stated, job.target.threads)
    terms = Terms(
        reference=Target(threads=job.target.threads),
        target=target,
        inputs={example.name: inputs_key(example.inputs) for example in case.examples if example.outputs},
        limits=stated.fidelity or None,
        stated=job.settings.for_model(case.found.id).stated_closeness,
    )
    result = TargetResult(
        name=name,
        status=Status.PASS,
        device=describe_target(target),
        settings=_described(target, stated.optimizer),
        limits=terms.limits,
    )
    try:
        with subject_of(job, case) as subject:
            there = replace(job, target=target)
            sides, seen = run_contained(there, case, watched, try_target, subject, terms, runs=_RUNS)
    except SandboxError as fault:
        if not isinstance(fault.checkpoint, list):
            return _with(case.shaken(), result, Verdict(Status.ERROR, f"The model {fault}. {fault.advice}"))
        case = case.shaken(f"Measuring its noise for the target {name!r} {fault}.")
        sides, seen = fault.checkpoint, PlacementLog()
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        return _with(case, result, verdict_for(error))
    result = msgspec.structs.replace(result, placement=placement_of(seen, target.provider_name))
    return _judged(case.shaken() if seen.has_faulted else case, result, sides)


def _judged(case: Case, result: TargetResult, sides: Sequence[Sides]) -> Case:
    accepted = case.accepted.result.targets if case.accepted else ()
    past = target_named(result.name, accepted)
    agreements = tuple(agreement for one in sides for agreement in one.compared.agreements)
    gaps = list(_gaps(sides))
    unexplained = tuple(agreement for _, agreement, _ in gaps)
    result = held_to(
        msgspec.structs.replace(result, agreements=agreements, unexplained=unexplained), accepted
    )
    rows = [replace(row, target=result.name) for one in sides for row in one.compared.judgement.measurements]
    private = {name for example in case.examples for name, value in example.outputs.items() if value.private}
    rows = without_exact_sizes(rows, private)
    if result.limits:
        verdicts = [one.compared.judgement.verdict for one in sides]
    else:
        verdicts = [_verdict_on(*found, past) for found in gaps]
        rows = with_history_limits(rows, unexplained, past.agreements if past else ())
    notes = placement_warnings(result.placement) + [
        f"{one.name}: the output {output!r} is far from the CPU's, but the CPU differs as much from itself. "
        "Samples that make it steady would let it be judged."
        for one in sides
        for output in one.loud_noise
    ]
    case = case.warned(*(f"On the target {result.name!r}: {note}" for note in notes[:2]))
    case = replace(case, measurements=(*case.measurements, *rows))
    return _with(case, result, worst([Verdict(Status.PASS), *verdicts]))


def _gaps(sides: Sequence[Sides]) -> Iterator[tuple[Sides, Agreement, Gap]]:
    for one in sides:
        for agreement in one.compared.agreements:
            if gap := one.gaps.get(agreement.output):
                yield one, agreement, gap


def _verdict_on(sides: Sides, agreement: Agreement, gap: Gap, past: TargetResult | None) -> Verdict:
    breach = gap.breach.replace("the accepted one", "the CPU's").replace("its accepted value", "the CPU's")
    cause = f"{sides.name}: the output {agreement.output!r} {breach}"
    if gap.has_new_nonfinite and not sides.made_up:
        return Verdict(Status.FAIL, f"{cause}. Find the node with `assay compare --locate`.")
    if is_loud(gap) and not is_vouched_for(agreement, past):
        advice = "Mend that, or give the target fidelity limits that say it is meant."
        return Verdict(Status.INCONCLUSIVE, f"{cause}, far more than the model's noise. {advice}")
    return Verdict(Status.MEASURED, f"{cause}. It is held to its history.")


def _with(case: Case, result: TargetResult, verdict: Verdict) -> Case:
    result = msgspec.structs.replace(result, status=verdict.status, message=verdict.message)
    return replace(case, targets=(*case.targets, result))


def _described(target: Target, optimizer: str) -> dict[str, str]:
    described = {"provider": target.provider_name, "optimizer": optimizer}
    if target.device == "cuda":
        described |= {"tf32": str(target.tf32), "repeatable": str(target.repeatable)}
    return described | dict(target.options) | dict(target.session_options)
