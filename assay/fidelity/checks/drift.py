"""A model against its accepted outputs. Each element must be close, unless the model's own noise moves it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from assay.errors import AssayError
from assay.fidelity.blobs import Blobs, Outbox, key_of, replayed
from assay.fidelity.compare import compare, compare_with_sketch, missing
from assay.fidelity.diffs import Noise, OutputDiff, Rerun
from assay.fidelity.judge import Policy, judge
from assay.fidelity.metrics.format1_sketches import Format1Sketch
from assay.fidelity.metrics.orders import in_order_of
from assay.fidelity.metrics.sketches import Sketch, is_format_1
from assay.fidelity.metrics.tolerances import default_tolerance
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.results import ExampleResult, Status
from assay.formats.values import Example, Outputs, Value
from assay.runtime.models.base import Model
from assay.runtime.sandbox.child import checkpoint

_RERUNS: tuple[Rerun, ...] = ("new session", "threads", "optimizer")


def drift_policy(*, same_model: bool) -> Policy:
    return Policy(
        "any noise" if same_model else "slight noise", on_noise=Status.PASS, is_same_file=same_model
    )


def had_faulty_nonfinite(accepted: ExampleResult, output: str) -> bool:
    """Whether NaN and infinity in that output were a fault. A reference or a pass says they are meant."""
    return accepted.status in (Status.INCONCLUSIVE, Status.FAIL) and output not in accepted.references


@dataclass(frozen=True)
class AcceptedExample:
    result: ExampleResult
    blobs: Blobs
    stated: Mapping[str, float]
    """The user's rtol and atol, if any."""
    twin: str | None = None
    """Tonight's example with the same inputs. With none, they come from the store."""

    def diff_of(self, example: Example, name: str, outputs: Outputs) -> OutputDiff:
        old, labelled = self.result.outputs[name], replace(example, name=self.result.name)
        may_mend = had_faulty_nonfinite(self.result, name)
        if name not in outputs:
            return missing("history", labelled, name)
        if sketch := self.sketch_of(example, name):
            shown = self.as_sketched(example, name, outputs[name])
            return compare_with_sketch(labelled, name, shown, sketch, self.stated, may_mend=may_mend)
        if (accepted := self.blobs.read_all({name: old})) is None:
            return OutputDiff("history", labelled.name, name, {}, mismatch="lost")
        tolerance = default_tolerance(accepted[name], self.stated)
        return compare("history", labelled, name, outputs[name], accepted[name], tolerance, may_mend=may_mend)

    def as_sketched(self, example: Example, name: str, value: Value) -> Value:
        is_masked = self.result.outputs[name].masked
        return replayed(self.result, example.inputs).visible(name, value) if is_masked else value

    def in_order(self, example: Example, outputs: Outputs) -> Outputs:
        public = {name: one for name, one in self.result.outputs.items() if example.order and not one.private}
        return in_order_of(self.blobs.read_all(public) or {}, outputs, example.order)

    def sketch_of(self, example: Example, name: str) -> Sketch | Format1Sketch | None:
        if (sealed := self.result.outputs[name].sketch) is None:
            return None
        kind = Format1Sketch if is_format_1(sealed) else Sketch
        return kind.unsealed(sealed, key_of(example), self.result.outputs[name].digest)


@dataclass
class Drift:
    outbox: Outbox
    diffs: list[OutputDiff] = field(default_factory=list)
    rejections: dict[str, str] = field(default_factory=dict)
    """Why each accepted example that no longer runs does not."""
    replays: list[ExampleResult] = field(default_factory=list)


@dataclass
class _Drifted(Suspect):
    accepted: AcceptedExample

    def noise_from(self, rerun: Rerun, again: Value) -> Noise:
        tolerance = default_tolerance(self.value, self.accepted.stated)
        moved = compare("history", self.example, self.output, again, self.value, tolerance)
        sketch = self.accepted.sketch_of(self.example, self.output)
        if isinstance(sketch, Sketch) and self.diff.distance and moved.sqnr_db > -math.inf:
            sides = (self.accepted.as_sketched(self.example, self.output, one) for one in (again, self.value))
            moved = replace(moved, distance=sketch.between(*sides))
        agrees = not self.accepted.diff_of(self.example, self.output, {self.output: again}).is_breach
        return Noise(rerun, moved, agrees)


def check_drift(
    model: Model, examples: Sequence[AcceptedExample], policy: Policy, outbox: Outbox, has_probes: bool
) -> Drift:
    """With `has_probes`, some accepted probes judge the model: among `examples`, or by their digests."""
    drift, suspects = Drift(outbox), list[Suspect]()
    for accepted, example in _with_inputs(model, examples):
        old = accepted.result
        try:
            outputs = model.run(example)
        except AssayError as error:
            drift.rejections[old.name] = str(error)
            continue
        privacy = model.privacy(example, outputs)
        if accepted.twin is None:
            *_, stored = outbox.add_example(example, outputs, privacy)
            drift.replays.append(
                structs.replace(
                    old, status=Status.MEASURED, message="", references={}, tolerances={}, outputs=stored
                )
            )
        ordered = accepted.in_order(example, outputs)
        for name in old.outputs:
            diff = replace(accepted.diff_of(example, name, ordered), private=name in privacy.among(outputs))
            value = outputs.get(name) if diff.is_breach else None  # The others need not stay in memory.
            suspects.append(_Drifted(diff, example, name, value, accepted))
    checkpoint(replace(drift, diffs=[one.diff for one in suspects]))  # After a crash, they stand unexcused.
    # An edit of the graph changes the random numbers of its examples, but not those of its probes.
    probes = (judge(one.diff, policy).status for one in suspects if one.example.probe)
    is_vouched_for = has_probes and not drift.rejections and set(probes) <= {Status.PASS}
    measure_noise(model, suspects, ("redraw", *_RERUNS) if is_vouched_for else _RERUNS, policy)
    return replace(drift, diffs=[one.diff for one in suspects])


def _with_inputs(
    model: Model, examples: Sequence[AcceptedExample]
) -> Iterator[tuple[AcceptedExample, Example]]:
    for example in model.examples() if any(one.twin for one in examples) else ():
        yield from ((accepted, example) for accepted in examples if accepted.twin == example.name)
    for accepted in examples:
        if accepted.twin is None and (inputs := accepted.blobs.read_all(accepted.result.inputs)) is not None:
            yield accepted, replayed(accepted.result, inputs)
