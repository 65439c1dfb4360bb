"""One model, node by node: where its time goes, and where NaN or infinity begins."""

import os
from dataclasses import dataclass, field, replace

from assay.api.run import in_turn, one_model
from assay.errors import AssayError, UsageError
from assay.fidelity.verdicts import Status, Verdict
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.runtime.tracing.context import KernelSource, require_kernels
from assay.runtime.tracing.events import Event
from assay.settings import Settings
from assay.tasks.convert.workloads import convert
from assay.tasks.execute import probe_device, run_contained, subject_of, verdict_on_fault
from assay.tasks.records import Case, Job, verdict_for
from assay.tasks.trace.examples import Traced, TraceRequest, trace_examples
from assay.tasks.trace.findings import NodeTime, NonFinite, node_times
from assay.tasks.validate import validate
from assay.tasks.worker.workspace import workspace_of
from assay.text import storable


@dataclass(frozen=True, kw_only=True)
class Trace:
    model: str
    status: Status
    """`measured` when nothing went wrong. A trace compares with no reference, so it is never `pass`."""
    message: str
    warnings: tuple[str, ...]
    example: str | None
    made_up: bool
    device: str
    runtime_version: str
    kernels: KernelSource
    nodes: tuple[NodeTime, ...]
    """Slowest first."""
    first_nan: NonFinite | None
    first_infinity: NonFinite | None
    failed_node: str | None
    events: tuple[Event, ...] = field(repr=False)


def trace(
    path: str | os.PathLike[str],
    *,
    settings: Settings | None = None,
    example: str | None = None,
    kernels: KernelSource = "onnxruntime",
    record_values: bool = False,
) -> Trace:
    """Run a model node by node, on the samples beside it or on made-up inputs. Nothing is stored.

    `path` is what `run` takes. With no `example`, the trace is that of the first example that goes wrong,
    or else of the first. Events hold elements of tensors, private ones too, only with `record_values`.
    """
    settings = settings or Settings()
    require_kernels(kernels, "cpu" if settings.device == "auto" else settings.device)
    with one_model(os.fspath(path), settings) as (job, cases, index):
        device, runtime_version, _ = probe_device(
            job.run_id, "cpu" if kernels == "reference" else settings.device
        )
        job = replace(job, target=Target(device), runtime_version=runtime_version)
        case = convert(job, in_turn, cases)[index]
        if case.found.kind == "bundle":
            (case,) = validate(job, in_turn, [case])
        request = TraceRequest(workspace_of(job.run_id).new_path(), example, kernels, record_values)
        traced = Traced(case.verdict) if case.verdict else _contained(job, case, request)
    return Trace(
        model=case.found.id,
        status=traced.verdict.status,
        message=storable(traced.verdict.message),
        warnings=tuple(map(storable, case.warnings)),
        example=traced.example,
        made_up=traced.made_up,
        device=device,
        runtime_version=runtime_version,
        kernels=kernels,
        nodes=tuple(node_times(traced.events)),
        first_nan=traced.first_nan,
        first_infinity=traced.first_infinity,
        failed_node=traced.failed_node,
        events=tuple(traced.events),
    )


def _contained(job: Job, case: Case, request: TraceRequest) -> Traced:
    request.scratch.mkdir()
    try:
        with subject_of(job, case) as subject:
            return run_contained(job, case, trace_examples, subject, request)
    except SandboxError as fault:
        verdict, node = verdict_on_fault(fault), request.last_node()
        where = f" The last node to start was {node!r}." if node else ""
        return Traced(Verdict(verdict.status, verdict.message + where), failed_node=node)
    except UsageError:
        raise
    except AssayError as error:
        return Traced(verdict_for(error))
