"""Trace a model's examples. All of this happens in the sandbox."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx

from assay.errors import AssayError, ConversionError, UsageError
from assay.fidelity.checks.reference import ASK_FOR_SAMPLES, Phase, verdict_on_failure
from assay.fidelity.judge import BannedShare, has_only_bans
from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.fidelity.verdicts import Status, Verdict
from assay.formats.onnx_export import export_onnx
from assay.formats.onnx_file import read_structure
from assay.formats.origins.models import OnnxOrigins
from assay.formats.values import Example, Value
from assay.onnx_walk import label
from assay.protocol.bundle import read_bundle
from assay.protocol.model.bodies import GraphBody
from assay.runtime.inputs.generators import generate
from assay.runtime.models.bundle import BundleSubject
from assay.runtime.models.onnx import OnnxSubject
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.tracing.context import KernelSource
from assay.runtime.tracing.events import Event
from assay.tasks.trace.findings import NonFinite, Watching
from assay.text import some, suggestion


@dataclass(frozen=True)
class TraceRequest:
    scratch: Path
    example: str | None
    kernels: KernelSource
    record_values: bool

    @property
    def trail(self) -> Path:
        return self.scratch / "node"

    def last_node(self) -> str | None:
        """The node that started last, which is known even after a crash or a time-out."""
        text = self.trail.read_bytes() if self.trail.exists() else b""
        return text.partition(b"\0")[0].decode(errors="replace") or None


@dataclass(frozen=True)
class Traced:
    verdict: Verdict
    example: str | None = None
    made_up: bool = False
    events: list[Event] = field(default_factory=list)
    first_nan: NonFinite | None = None
    first_infinity: NonFinite | None = None
    failed_node: str | None = None


class _Trailing(Watching):
    trail: BinaryIO

    def run_node(self, node: onnx.NodeProto, index: int | None = None) -> None:
        # Not a checkpoint: a steady stream of those would keep the sandbox from looking at its limits.
        self.trail.seek(0)
        self.trail.write(label(node).encode() + b"\0")
        super().run_node(node, index)


def trace_examples(subject: OnnxSubject | BundleSubject, request: TraceRequest) -> Traced:
    """The trace of the first example that goes wrong, or else of the first."""
    checkpoint(Phase.LOADING)
    first, context = None, None
    with request.trail.open("wb", buffering=0) as trail:
        for path, example in _calls(subject, request):
            if context is None or isinstance(subject, BundleSubject):  # Its examples have their own weights.
                context = _Trailing(
                    path,
                    release_intermediates=True,
                    record_events=True,
                    record_values=request.record_values,
                    kernels=request.kernels,
                    device=subject.target.device,
                )
            context.trail, context.private = trail, example.private or not subject.settings.publish_samples
            checkpoint(Phase.RUNNING_MADE_UP if example.made_up else Phase.RUNNING)
            traced = _trace(context, example, partial(_banned_share, path, example))
            if traced.verdict.status is not Status.MEASURED:
                return traced
            first = first or traced
    return first or Traced(Verdict(Status.SKIPPED, "The model has no example to trace. Add samples."))


def _trace(context: Watching, example: Example, banned: BannedShare) -> Traced:
    gc.disable()  # A collection would count as the time of whichever node it fell in.
    try:
        verdict = _verdict(example, context.run(example.inputs), banned)
    except AssayError as error:
        verdict = verdict_on_failure(example, error)
    finally:
        gc.enable()
    findings = context.first_nan, context.first_infinity, context.failed_node
    return Traced(verdict, example.name, example.made_up, context.events, *findings)


def _banned_share(path: Path, example: Example, output: str) -> float:
    return OnnxOrigins(read_structure(path)).banned_share(example, output)


def _verdict(example: Example, outputs: Mapping[str, Value], banned: BannedShare) -> Verdict:
    """Never a pass: without fusions the numbers are not quite those that the references must judge."""
    meant = {name for name, value in example.references.items() if nonfinite_fraction(value)}
    meant |= {name for name, value in outputs.items() if has_only_bans(name, value, banned)}
    others = {name: value for name, value in outputs.items() if name not in meant}
    if spoilt := [repr(name) for name, value in others.items() if nonfinite_fraction(value)]:
        cause = f"NaN or infinity reaches the output {some(spoilt)}"
        if example.made_up:
            return Verdict(Status.INCONCLUSIVE, f"On made-up inputs {cause}. {ASK_FOR_SAMPLES}")
        return Verdict(Status.FAIL, f"{example.name}: {cause}. Mend the node where it begins.")
    return Verdict(
        Status.MEASURED, "No output has an unexpected NaN or infinity. `assay run` compares with references."
    )


def _calls(subject: OnnxSubject | BundleSubject, request: TraceRequest) -> Iterator[tuple[Path, Example]]:
    names = []
    if isinstance(subject, BundleSubject):
        names = subject.names
        yield from (_exported(subject, name, request) for name in names if request.example in (None, name))
    else:
        for example in subject.examples():
            names.append(example.name)
            if request.example in (None, example.name):
                yield subject.path, example
    if request.example is not None and request.example not in names:
        advice = suggestion(request.example, names) or f" It has {some(names)}."
        raise UsageError(f"The model has no example {request.example!r}.{advice}")


def _exported(subject: BundleSubject, name: str, request: TraceRequest) -> tuple[Path, Example]:
    """A bundle's graph with one example's weights, and that example by the graph's own names."""
    path, loaded = request.scratch / "model.onnx", subject.load(name)
    try:
        export_onnx(read_bundle(subject.bundle.request_file), path, example=name, generate=generate)
    except ConversionError as error:
        raise UsageError(f"Only a bundle that exports to ONNX can be traced. {error}") from None
    stated, example = subject.program.workload.request, loaded.example
    body = stated.functions[stated.entrypoints[loaded.stated.entrypoint].function].body
    assert isinstance(body, GraphBody)  # Nothing else exports.
    return path, replace(
        example,
        inputs={body.graph_input(port): value for port, value in example.inputs.items()},
        references={body.graph_output(port): value for port, value in example.references.items()},
        private=loaded.call.private,
    )
