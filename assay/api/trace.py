"""One model, node by node: where its time goes, and where NaN or infinity begins."""

import os
from dataclasses import dataclass, field, replace

from assay.api.one_model import one_model
from assay.errors import AssayError, UsageError
from assay.fidelity.execution import verdict_on_crash
from assay.fidelity.results import Status, Verdict, verdict_for
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.tracing.context import KernelSource, require_kernels
from assay.runtime.tracing.events import Event
from assay.settings import Settings
from assay.tasks.trace.examples import Traced, TraceRequest, trace_examples
from assay.tasks.trace.findings import NodeTime, NonFinite, node_times
from assay.tasks.validate import validate
from assay.tasks.worker.devices import probe_device
from assay.tasks.worker.local_model import LocalModel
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
    with one_model(os.fspath(path), settings) as one:
        if one.model.kind == "ort":
            raise UsageError(f"{path} has no ONNX graph to trace. Trace the file that it was made from.")
        device, runtime_version, _ = probe_device(
            one.job.run_id, "cpu" if kernels == "reference" else settings.device
        )
        job = replace(one.job, target=replace(one.job.target, device=device), runtime_version=runtime_version)
        local, outcome = one.converted(job, validate) if one.model.kind == "bundle" else one.converted(job)
        request = TraceRequest(local.scratch(), example, kernels, record_values)
        traced = Traced(outcome.verdict) if outcome.is_judged else _contained(local, request)
    return Trace(
        model=outcome.result.model,
        status=traced.verdict.status,
        message=storable(traced.verdict.message),
        warnings=outcome.result.warnings,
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


def _contained(local: LocalModel, request: TraceRequest) -> Traced:
    request.scratch.mkdir()
    try:
        return local.run(trace_examples, local.open(), request)
    except SandboxError as fault:
        verdict, node = verdict_on_crash(fault), request.last_node()
        where = f" The last node to start was {node!r}." if node else ""
        return Traced(Verdict(verdict.status, verdict.message + where), failed_node=node)
    except UsageError:
        raise
    except AssayError as error:
        return Traced(verdict_for(error))
