"""Execute: run each model's examples on ONNX Runtime, in a sandbox, and judge what comes out."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

from assay.errors import AssayError, UsageError
from assay.fidelity.verdicts import Status, Verdict, worst
from assay.runtime.devices import choose_device
from assay.runtime.sandbox import SandboxError
from assay.settings import Device, ModelSettings
from assay.tasks.bundle_trial import try_bundle
from assay.tasks.drafts import draft_of, workload_of
from assay.tasks.onnx_form import onnx_checkout
from assay.tasks.onnx_trial import ASK_FOR_SAMPLES, Phase, Trial, try_onnx
from assay.tasks.outbox import Outbox, empty_outbox
from assay.tasks.records import Case, Job, Spread, advance
from assay.tasks.workspace import limits_for, workspace_of

# The threads of one process share one GPU, and two models could exhaust its memory.
_gpu = threading.Lock()


def execute(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    return advance(spread, _execute_model, job, cases, lambda case: not case.verdict)


def probe_device(run_id: str, wanted: Device) -> tuple[Literal["cpu", "cuda"], str]:
    """The device that this worker will use, and its version of ONNX Runtime."""
    own_work = workspace_of(run_id).own_work
    try:
        return own_work(ModelSettings(), choose_device, wanted)
    except SandboxError as fault:
        if wanted != "auto":
            raise UsageError(f"Starting ONNX Runtime on {wanted} {fault}. Check its installation.") from None
    return probe_device(run_id, "cpu")


def _execute_model(job: Job, case: Case) -> Case:
    with empty_outbox(job) as outbox:
        try:
            trial = _try(job, case, outbox)
        except SandboxError as fault:
            return replace(case, verdict=_verdict_on_fault(fault))
        except AssayError as error:
            return case.ended_by(error)
        trial.outbox.deliver(job)
    verdict = worst(Verdict(example.status, example.message) for example in trial.examples)
    return replace(
        case, verdict=verdict, examples=tuple(trial.examples), measurements=tuple(trial.measurements)
    )


def _try(job: Job, case: Case, outbox: Outbox) -> Trial:
    if case.found.kind == "bundle":
        return _try_bundle(job, case, outbox)
    sandbox, limits = workspace_of(job.run_id).sandbox, limits_for(job.settings.for_model(case.found.id))
    with ExitStack() as stack:
        path = stack.enter_context(onnx_checkout(job, case.found))
        needs_made_up = case.converted and not any(use.inputs for use in case.uses)
        draft = stack.enter_context(draft_of(job, case)) if needs_made_up else None
        if job.target.device == "cuda":
            stack.enter_context(_gpu)
        return sandbox.call(limits, try_onnx, path, case, draft, job.settings, job.target, outbox)


def _try_bundle(job: Job, case: Case, outbox: Outbox) -> Trial:
    workspace, limits = workspace_of(job.run_id), limits_for(job.settings.for_model(case.found.id))
    with ExitStack() as stack:
        bundle = stack.enter_context(workload_of(job, case))
        downloads = stack.enter_context(workspace.folder(("fetched", case.found.id), lambda _: None, 0))
        if job.target.device == "cuda":
            stack.enter_context(_gpu)
        return workspace.sandbox.call(limits, try_bundle, bundle, downloads, job.settings, job.target, outbox)


def _verdict_on_fault(fault: SandboxError) -> Verdict:
    if fault.checkpoint is Phase.RUNNING_MADE_UP:
        return Verdict(Status.SKIPPED, f"On made-up inputs the model {fault}. {ASK_FOR_SAMPLES}")
    doing = "Running" if fault.checkpoint is Phase.RUNNING else "Loading"
    return Verdict(Status.ERROR, f"{doing} the model {fault}. {fault.advice}")
