"""Execute: run each model's examples on ONNX Runtime, in a sandbox, and judge what comes out."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar

from assay.errors import AssayError, UsageError
from assay.fidelity.checks.reference import ASK_FOR_SAMPLES, Phase, Trial
from assay.fidelity.history.targets import placement_of, placement_warnings
from assay.fidelity.noise import on_threads_that_agree
from assay.fidelity.outbox import empty_outbox
from assay.fidelity.verdicts import Status, Verdict, worst
from assay.runtime.engines.ort.devices import Choice, choose_device
from assay.runtime.engines.ort.placement import watched
from assay.runtime.machine import describe_device, with_peak_memory
from assay.runtime.models.bundle import bundle_subject
from assay.runtime.models.onnx import Subject, onnx_subject
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Device, ModelSettings
from assay.tasks.bundle_trial import try_bundle
from assay.tasks.cache.resume import note_executed
from assay.tasks.onnx_trial import try_onnx
from assay.tasks.records import Case, Job, Spread, advance
from assay.tasks.worker.workspace import limits_for, workspace_of

Result = TypeVar("Result")

# The threads of one process share one GPU, and two models could exhaust its memory.
_gpu = threading.Lock()
_CUDA_BYTES = 2 * 2**30


def execute(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    return advance(spread, _execute_model, job, cases, lambda case: not case.verdict)


def probe_device(run_id: str, wanted: Device) -> Choice:
    """The device that this worker will use, and its version of ONNX Runtime."""
    own_work = workspace_of(run_id).own_work
    try:
        return own_work(ModelSettings(), choose_device, wanted)
    except SandboxError as fault:
        if wanted != "auto":
            raise UsageError(f"Starting ONNX Runtime on {wanted} {fault}. Check its installation.") from None
        return probe_device(run_id, "cpu")._replace(reason=f"Starting CUDA {fault}.")


def run_contained(
    job: Job, case: Case, work: Callable[..., Result], *arguments: Any, runs: int = 1
) -> Result:
    """Work that loads a model as many times as `runs`, in the sandbox and within that model's limits."""
    limits = limits_for(job.settings.for_model(case.found.id))
    is_cuda = job.target.device == "cuda"
    limits = replace(limits, seconds=runs * limits.seconds, lasting_bytes=_CUDA_BYTES if is_cuda else 0)
    with _gpu if is_cuda else nullcontext():
        return workspace_of(job.run_id).contain(limits, work, *arguments)


def subject_of(job: Job, case: Case) -> AbstractContextManager[Subject]:
    return bundle_subject(job, case) if case.found.kind == "bundle" else onnx_subject(job, case)


def _execute_model(job: Job, case: Case) -> Case:
    tried = on_threads_that_agree(job, lambda varied: _tried(varied, case))
    note_executed(job, tried)
    return tried


def _tried(job: Job, case: Case) -> Case:
    case = case.traced(
        runtime=f"ONNX Runtime {job.runtime_version}", device=describe_device(job.target.device)
    )
    work = try_bundle if case.found.kind == "bundle" else try_onnx
    with empty_outbox(job, case) as outbox:
        trial = Trial(outbox, job.settings.for_model(case.found.id).max_latency)
        try:
            with subject_of(job, case) as subject:
                (trial, peak), seen = run_contained(
                    job, case, watched, with_peak_memory, work, subject, trial
                )
        except SandboxError as fault:
            return replace(case, verdict=verdict_on_fault(fault), unsettled=True)
        except AssayError as error:
            return case.ended_by(error)
        trial.outbox.deliver(job)
    verdicts = [Verdict(example.status, example.message) for example in trial.examples]
    if trial.latency and trial.max_latency and trial.latency > trial.max_latency:
        message = f"A call takes {trial.latency:.3g} s, and its max_latency is {trial.max_latency:g} s."
        verdicts.append(Verdict(Status.FAIL, f"{message} Find what slowed it, or raise the limit."))
        case = case.shaken()
    placement = placement_of(seen, job.target.provider_name)
    case = replace(case, placement=placement).warned(*placement_warnings(placement))
    if seen.has_faulted:
        case = case.shaken()
    if job.settings.fetch_urls and any(verdict.status is Status.SKIPPED for verdict in verdicts):
        case = case.shaken()
    return replace(
        case,
        verdict=worst(verdicts),
        examples=tuple(trial.examples),
        measurements=tuple(trial.measurements),
        latency_seconds=trial.latency,
        peak_memory_bytes=peak,
    )


def verdict_on_fault(fault: SandboxError) -> Verdict:
    if fault.checkpoint is Phase.RUNNING_MADE_UP:
        return Verdict(Status.SKIPPED, f"On made-up inputs the model {fault}. {ASK_FOR_SAMPLES}")
    doing = "Running" if fault.checkpoint is Phase.RUNNING else "Loading"
    return Verdict(Status.ERROR, f"{doing} the model {fault}. {fault.advice}")
