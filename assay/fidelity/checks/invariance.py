"""A model against itself, on calls that must give the same. It needs no reference and no history."""

from collections.abc import Callable, Collection, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from assay.errors import RunError, UnsupportedModelError
from assay.fidelity import flaws
from assay.fidelity.checks.halves import Reference, half_diffs
from assay.fidelity.compare import compare
from assay.fidelity.diffs import OutputDiff, Rerun
from assay.fidelity.execution import Probing
from assay.fidelity.flaws import Flaw
from assay.fidelity.judge import Policy, judge
from assay.fidelity.metrics.orders import in_order_of
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.results import Measurement, Status
from assay.fidelity.variant_messages import of_half_loss
from assay.formats.values import Array, Example, Outputs, is_float
from assay.onnx_walk import all_nodes
from assay.protocol.tolerances import Limit, Tolerance
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.probes.decoding import TOKENS
from assay.runtime.inputs.probes.masks import TRAILING, Mask
from assay.runtime.inputs.probes.search import Probed, Search
from assay.runtime.inputs.probes.study import OpenAxis
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.precision import HALF, QUANTIZED
from assay.runtime.models.traits import chosen_outputs
from assay.runtime.sandbox.child import checkpoint

POLICY = Policy("any noise", on_noise=Status.PASS)

# The SQNR that rounding alone can leave. Where one changed step of a quantizer changes the next, as it does
# when each call sets its own range, two honest runs are as far apart as each is from float32.
_FLOAT32_DB, _HALF_DB, _QUANTIZED_DB, _REQUANTIZED_DB = 60.0, 30.0, 20.0, 5.0
_CHEAP_WEIGHT_BYTES = 16 * 2**20
# These read across the edge of the padding by design.
_WINDOWS = ("Conv", "Pool", "DFT", "STFT")


@dataclass
class Invariances:
    model: OnnxFile
    search: Search
    is_vouched_for: bool
    """The model meets references as it is, so it is not the optimizer that is wrong."""
    flaws: list[Flaw] = field(default_factory=list)
    rows: list[Measurement] = field(default_factory=list)

    def check(self, own: Probed, chosen: Container[str]) -> None:
        checks: dict[str, Callable[[], Iterator[Flaw]]] = {
            "invariance(a row alone)": self._rows,
            "invariance(padding)": self._padding,
            "invariance(cache)": self._cache,
            "invariance(optimizer off)": lambda: self._optimizer(own),
            "invariance(float16)": lambda: self._halves(own),
        }
        for name, check in checks.items():
            checkpoint(Probing(name))
            with suppress(RunError, UnsupportedModelError):  # A model may refuse any made-up call.
                self.flaws += check() if name in chosen else ()

    def _rows(self) -> Iterator[Flaw]:
        axes = [axis for axis in self.search.study.axes if axis.kind is Kind.BATCH]
        if not (self._is_batch(axes) and (batch := self.search.batched)):
            return
        inputs = dict(batch.example.inputs)
        for place in (place for axis in axes for place in axis.places):
            inputs[place.port.name] = np.take(np.asarray(inputs[place.port.name]), [-1], place.index)
        rows = self.search.study.extents_of(batch.example)[axes[0].symbol]
        alone = self.model.run(example := replace(batch.example, inputs=inputs))
        last = {}
        for name, ours, theirs in _tensors(batch.outputs, alone):
            grown = [axis for axis in range(ours.ndim) if ours.shape[axis] != theirs.shape[axis]]
            if [(ours.shape[axis], theirs.shape[axis]) for axis in grown] == [(rows, 1)]:
                last[name] = np.take(ours, [-1], grown[0])
        if diff := self._breach("a row alone", example, alone, last):
            yield flaws.rows_interact(diff, axes[0].name)

    def _is_batch(self, axes: list[OpenAxis]) -> bool:
        """One that is not named so may as well be time, beside other open axes or in a recurrent model."""
        study, labels = self.search.study, [axis.places[0].label for axis in axes]
        if any(plan.members or plan.subject.port.stated is None for plan in study.plans.values()):
            return False
        if self._has("GRU", "LSTM", "RNN", "Scan"):
            return any(label in names.BATCH or label == "B" for label in labels)
        return any(labels) or all(axis.kind in (Kind.BATCH, Kind.IMAGE) for axis in study.axes)

    def _padding(self) -> Iterator[Flaw]:
        if (mask := self.search.mask) is None:
            return
        for side, probed in self.search.padded.items():
            unmasked = self.model.run(mask.opened(probed.example))
            is_ignored = all(np.array_equal(a, b) for _, a, b in _tensors(unmasked, probed.outputs))
            # An attention that ignores its mask leaks for certain, however coarsely the model rounds.
            least_db = _FLOAT32_DB if is_ignored and self._has("Softmax", "Attention") else self._rounding_db
            diff = self._leak(mask, side, probed, least_db)
            if diff and (
                is_ignored or (mask.is_certain and (diff.new_nonfinite or not self._has(*_WINDOWS)))
            ):
                # A decoder's mask has no work to do on the right, and some exports take no other side.
                is_wrong = side == "right" and (is_ignored or bool(diff.new_nonfinite))
                yield flaws.padding_leaks(diff, mask.input, side, is_ignored=is_ignored, is_wrong=is_wrong)
                return

    def _leak(self, mask: Mask, side: str, probed: Probed, least_db: float) -> OutputDiff | None:
        example, outputs = probed.example, probed.outputs
        if (padding := example.padding) is None:
            return None
        rows = len(padding.hidden(example.inputs))
        # An encoder may pool its first position, and a decoder its last, whether or not that is hidden.
        judges_pooled = side == ("left" if self.search.decoder else "right")
        # In an output that has the positions in some other form, nothing tells the real ones.
        judged = {
            name: value
            for name, value, _ in _tensors(outputs, outputs)
            if padding.axes_of(name, value.shape, rows)[1]
            or (judges_pooled and rows in value.shape and all(one % padding.extent for one in value.shape))
        }
        other = mask.with_other_padding(example, padding)
        if diff := self._breach(
            f"other padding on the {side}", other, self.model.run(other), judged, least_db
        ):
            return diff
        with suppress(RunError):
            if side == "right" and self.search.study.axes:
                shorter = self.model.run(trimmed := mask.trimmed(example, padding))
                cut = {
                    name: ours[tuple(map(slice, theirs.shape))]
                    for name, ours, theirs in _tensors(judged, shorter)
                    if set(np.subtract(ours.shape, theirs.shape)) <= {0, TRAILING}
                }
                return self._breach("less padding", trimmed, shorter, cut)
        return None

    def _cache(self) -> Iterator[Flaw]:
        if (decoder := self.search.decoder) is None:
            return
        at_once = self.model.run(whole := decoder.whole(self.search.own))
        begun = self.model.run(prefix := decoder.prefix(whole))
        if (step := decoder.last_step(whole, begun)) is None:
            return
        stepped = self.model.run(step)
        presents = decoder.presents(begun).values()
        last, earlier = {}, {}
        for name, ours, theirs in _tensors(at_once, stepped):
            if name not in presents and (ours.shape[1:2], theirs.shape[1:2]) == ((TOKENS,), (1,)):
                last[name], earlier[name] = ours[:, -1:], ours[:, :-1]
            elif name not in presents and name in names.LOGITS:  # It is of the last token alone.
                last[name] = ours
        if diff := self._breach("cache", step, stepped, last):
            ahead = self._breach("later tokens", prefix, begun, earlier)
            is_wrong = bool(earlier) and QUANTIZED not in self.model.precision
            yield flaws.sees_later_tokens(ahead) if ahead else flaws.cache_differs(diff, is_wrong=is_wrong)

    def _optimizer(self, own: Probed) -> Iterator[Flaw]:
        model, is_quantized = self.model, QUANTIZED in self.model.precision
        is_cheap = model.path.stat().st_size + sum(model.structure.data_files.values()) <= _CHEAP_WEIGHT_BYTES
        has_rewrites = len(model.structure.proto.graph.node) > 1 and model.target.optimizer != "off"
        if not (own.outputs and has_rewrites and (is_quantized or is_cheap)):
            return
        plain = model.on(replace(model.target, optimizer="off"))
        unoptimized = in_order_of(own.outputs, plain.run(own.example), own.example.order)
        plain.release()
        # The optimizer moves the steps of quantizers, and only a float input can show what that alone does.
        least = _REQUANTIZED_DB if is_quantized and not self.search.study.signals else self._rounding_db
        reruns: list[Rerun] = ["step"] if is_quantized else []
        if diff := self._breach("optimizer off", own.example, own.outputs, unoptimized, least, reruns):
            is_doubtful = model.precision or model.random_operators or self.is_vouched_for
            yield flaws.optimizer_differs(diff, is_wrong=not is_doubtful)

    def _halves(self, own: Probed) -> Iterator[Flaw]:
        model, example = self.model, replace(own.example, name="invariance(float16)")
        is_widened = HALF in model.precision and model.target.device == "cpu"
        if not (own.outputs and is_widened and len(model.structure.proto.graph.node) > 1):
            return
        unsteady = chosen_outputs(model.structure.proto)
        measured = half_diffs(model.structure, model.target, [Reference(example, own.outputs)], unsteady)
        for diff, loss in measured:
            if judge(diff, Policy()).status is Status.FAIL:
                self.rows += replace(diff, check="invariance", example=example.name).rows()
                yield Flaw("float16", of_half_loss(own.example.name, diff, loss), not example.made_up)
                return

    def _breach(
        self,
        name: str,
        example: Example,
        expected: Outputs,
        actual: Outputs,
        least_db: float | None = None,
        reruns: Collection[Rerun] = (),
    ) -> OutputDiff | None:
        """The worst float output that neither rounding nor noise explains. `expected` are the example's."""
        tolerance = Tolerance((Limit("sqnr_db", False, least_db or self._rounding_db),))
        example, actual = (
            replace(example, name=f"invariance({name})"),
            in_order_of(expected, actual, example.order),
        )
        suspects = [
            Suspect(compare("invariance", example, output, ours, theirs, tolerance), example, output, theirs)
            for output, ours, theirs in _tensors(actual, expected)
            if is_float(ours.dtype) and ours.shape == theirs.shape
        ]
        measure_noise(self.model, suspects, ["redraw", "nudge", *reruns, "threads"], POLICY)
        diffs = sorted(
            (one.diff for one in suspects), key=lambda one: (judge(one, POLICY).status.rank, one.sqnr_db)
        )
        if not diffs:
            return None
        passes = judge(diffs[0], POLICY).status is Status.PASS
        self.rows += (row for row in diffs[0].rows(excused=passes) if row.metric == "sqnr_db")
        return None if passes else diffs[0]

    def _has(self, *parts: str) -> bool:
        """Whether the name of some operator of the model holds one of these."""
        return any(part in operator for operator in self._operators for part in parts)

    @cached_property
    def _operators(self) -> set[str]:
        return {node.op_type for node in all_nodes(self.model.operators)}

    @property
    def _rounding_db(self) -> float:
        precision, target = self.model.precision, self.model.target
        if QUANTIZED in precision:
            is_on_tokens = self._has("QuantizeLinear") and not self.search.study.signals
            return _REQUANTIZED_DB if self._has("DynamicQuantize") or is_on_tokens else _QUANTIZED_DB
        return _HALF_DB if HALF in precision or (target.device == "cuda" and target.tf32) else _FLOAT32_DB


def _tensors(ours: Outputs, theirs: Outputs) -> Iterator[tuple[str, Array, Array]]:
    """The outputs that are tensors of one rank on both sides."""
    for name, value in ours.items():
        other = theirs.get(name)
        if isinstance(value, np.ndarray) and isinstance(other, np.ndarray) and value.ndim == other.ndim:
            yield name, value, other
