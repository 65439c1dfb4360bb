"""Trace a model's examples. All of this happens in the sandbox."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import BinaryIO

import onnx

from assay.errors import AssayError, ConversionError, UsageError
from assay.fidelity.checks.reference import compare_references
from assay.fidelity.execution import Phase, verdict_on_failure
from assay.fidelity.messages import ASK_FOR_SAMPLES
from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.fidelity.results import Status, Verdict
from assay.formats.onnx_file import read_structure
from assay.formats.origins.models import OnnxOrigins
from assay.formats.values import Example, Value
from assay.onnx_walk import label
from assay.runtime.models.base import Model
from assay.runtime.models.bundle import BundleModel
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


def trace_examples(model: Model, request: TraceRequest) -> Traced:
    """The trace of the first example that goes wrong, or else of the first."""
    checkpoint(Phase.LOADING)
    first, context = None, None
    with request.trail.open("wb", buffering=0) as trail:
        for path, example in _calls(model, request):
            if context is None or isinstance(model, BundleModel):  # Its examples have their own weights.
                context = _Trailing(
                    path,
                    release_intermediates=True,
                    record_events=True,
                    record_values=request.record_values,
                    kernels=request.kernels,
                    device=model.target.device,
                    operator_libraries=model.target.libraries,
                )
            context.trail, context.private = trail, example.private
            checkpoint(Phase.RUNNING_MADE_UP if example.made_up else Phase.RUNNING)
            traced = _trace(context, example, path)
            if traced.verdict.status is not Status.MEASURED:
                return traced
            first = first or traced
    return first or Traced(Verdict(Status.SKIPPED, "The model has no example to trace. Add samples."))


def _trace(context: Watching, example: Example, path: Path) -> Traced:
    gc.disable()  # A collection would count as the time of whichever node it fell in.
    try:
        verdict = _verdict(example, context.run(example.inputs), path)
    except AssayError as error:
        verdict = verdict_on_failure(example, error)
    finally:
        gc.enable()
    findings = context.first_nan, context.first_infinity, context.failed_node
    return Traced(verdict, example.name, example.made_up, context.events, *findings)


def _verdict(example: Example, outputs: Mapping[str, Value], path: Path) -> Verdict:
    """Never a pass: without fusions the numbers are not quite those that the references must judge."""
    origins = cache(lambda: OnnxOrigins(read_structure(path)))
    judged = {
        name: one for name, one in outputs.items() if not nonfinite_fraction(example.references.get(name))
    }
    diffs = compare_references(
        Example(example.name, {}), judged, lambda name: origins().banned_share(example, name)
    )
    if spoilt := [repr(diff.output) for diff in diffs if diff.faulty_nonfinite]:
        cause = f"NaN or infinity reaches the output {some(spoilt)}"
        if example.made_up:
            return Verdict(Status.INCONCLUSIVE, f"On made-up inputs {cause}. {ASK_FOR_SAMPLES}")
        return Verdict(Status.FAIL, f"{example.name}: {cause}. Mend the node where it begins.")
    return Verdict(
        Status.MEASURED, "No output has an unexpected NaN or infinity. `assay run` compares with references."
    )


def _calls(model: Model, request: TraceRequest) -> Iterator[tuple[Path, Example]]:
    """Each example by the graph's own names, and the ONNX file that computes it."""
    if isinstance(model, BundleModel):
        names = model.names
        examples = [model.load_named(name).example for name in names if request.example in (None, name)]
    else:
        examples = list(model.examples())
        names = [example.name for example in examples]
    if request.example is not None and request.example not in names:
        advice = suggestion(request.example, names) or f" It has {some(names)}."
        raise UsageError(f"The model has no example {request.example!r}.{advice}")
    try:
        for example in (one for one in examples if request.example in (None, one.name)):
            yield model.as_onnx(example, request.scratch)
    except ConversionError as error:
        raise UsageError(f"Only a bundle that exports to ONNX can be traced. {error}") from None
