"""Find the baseline's value that one of the variant's agrees with, or else the one that it ought to.

Only agreement pairs two values. Wiring and names merely say what to suspect, so a wrong guess condemns
nothing by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from assay.fidelity.rounding.gaps import Gap, error_beyond_a_shift, gap_between
from assay.fidelity.rounding.records import REARRANGING, Record, Recording, sample_of
from assay.fidelity.rounding.traced import Traced, arrays
from assay.formats.values import Array, Example

Limits = tuple[Array, Array]
"""The least and the greatest value that a quantizer can state."""

PRODUCTS = ("MatMul", "Gemm", "Conv")

_CLAMPS = ("Relu", "Clip")
_ALIKE = 0.7
# Under noise as loud as the signal, anything would agree.
_LEAST_DB = 3.0


@dataclass(frozen=True)
class Match:
    record: Record
    value: Array
    gap: Gap


class Matcher:
    def __init__(self, baseline: Recording, example: Example) -> None:
        self._baseline, self._example = baseline, example
        self.used: set[Record] = set()

    def twin(self, name: str, traced: Traced) -> Record | None:
        """The same operator on the same values, or else the same name."""
        if traced.node is None:
            options = list(traced.reads) if len(traced.reads) == 1 else []
            return self._nearest(traced, options)
        own_name, wired = traced.node.name, self._wired(traced, traced.node)
        # ONNX Runtime's quantizer adds a suffix to a node's name.
        namesakes = [
            one for one in wired if one.node and own_name.partition("_quant")[0] in (one.node.name or None,)
        ]
        named = [one for one in self._baseline.by_name.get(name, []) if one not in self.used]
        return (
            self._nearest(traced, namesakes) or self._nearest(traced, wired) or self._nearest(traced, named)
        )

    def lacks_a_bias(self, traced: Traced) -> bool:
        node = traced.node
        if node is None or node.op_type not in PRODUCTS or any(node.input[2:]) or traced.has_bias:
            return False
        twin = self._nearest(traced, self._wired(traced, node))
        return bool(twin and twin.node and any(twin.node.input[2:]))

    def skipped(self, twin: Record, traced: Traced) -> onnx.NodeProto | None:
        """A node of the baseline, with no weights, between what the value reads and what its twin does."""
        if not (traced.node and twin.node and traced.node.op_type == twin.node.op_type):
            return None
        between = (one for one in twin.reads - traced.reads if one.reads <= traced.reads and not one.weights)
        return next((one.node for one in between if one.node and one.node.op_type not in REARRANGING), None)

    def lookalike(self, traced: Traced) -> Record | None:
        """For a layer that was both fused and renamed."""
        value = _mended(traced)
        records, samples = self._baseline.of_shape(value.shape)
        if not records or not traced.weights or traced.node is None or traced.node.op_type == "Mul":
            return None
        cosines = _cosines(samples, sample_of(value))
        alike = (records[place] for place in np.argsort(-cosines, kind="stable") if cosines[place] >= _ALIKE)
        return next((one for one in alike if one not in self.used), None)

    def agreeing(
        self, value: Array, traced: Traced, twin: Record | None, limits: Limits | None
    ) -> Match | None:
        """The closest record within what rounding predicts. `value` is the traced one, or its mended form."""
        if limits and (match := self._best(value, traced, self._clamps_after(traced), limits)):
            return match  # A quantizer's range stands in for a Relu or a Clip.
        options = self._options(value, traced, twin, None)
        if (match := self._best(value, traced, options, None, twin)) or not limits:
            return match
        return self._best(value, traced, self._options(value, traced, twin, limits), limits, twin)

    def gap(self, value: Array, expected: Array, traced: Traced, output: str = "") -> Gap:
        """A bias that was corrected may differ by as much as the rounding of activations explains."""
        value, expected, own = (
            self._visible(one, output) for one in (value, expected, np.asarray(traced.own))
        )
        fine, coarse = (
            [self._visible(one, output) for one in arrays(lane)] for lane in (traced.fine, traced.coarse)
        )
        gap = gap_between(value, expected, fine, own)
        if gap.is_predicted or not (coarse and traced.weights) or value.shape != expected.shape:
            return gap
        is_only_shifted = replace(gap, error=error_beyond_a_shift(value, expected)).is_predicted
        return gap_between(value, expected, coarse, own) if is_only_shifted else gap

    def _wired(self, traced: Traced, node: onnx.NodeProto) -> list[Record]:
        family = ("MatMul", "Gemm") if node.op_type in ("MatMul", "Gemm") else (node.op_type,)
        siblings = self._baseline.by_reads.get(traced.reads, [])
        return [one for one in siblings if one.node and one.node.op_type in family and one not in self.used]

    def _best(
        self,
        value: Array,
        traced: Traced,
        options: Iterator[Record],
        limits: Limits | None,
        twin: Record | None = None,
    ) -> Match | None:
        best = None
        for record in options:
            expected = record.value
            if expected.shape != value.shape or expected.dtype.kind != "f":
                continue
            sides = (np.clip(one, *limits) if limits else one for one in (value, expected))
            gap = self.gap(next(sides), next(sides), traced)
            is_telling = record is twin or gap.sqnr_db >= _LEAST_DB
            if gap.is_predicted and is_telling and (best is None or gap.error < best.gap.error / 2):
                best = Match(record, expected.astype(value.dtype, copy=False), gap)
                if gap.is_exact:
                    break
        return best

    def _options(
        self, value: Array, traced: Traced, twin: Record | None, limits: Limits | None
    ) -> Iterator[Record]:
        """A layer with a twin has to do something, so the values that it reads are no option."""
        yield from [twin] if twin else sorted(traced.reads, key=lambda one: one.place)
        records, samples = self._baseline.of_shape(value.shape)
        if not records:
            return
        sample = sample_of(value)
        if limits and not limits[0].ndim:
            samples, sample = np.clip(samples, *limits), np.clip(sample, *limits)
        distances = np.linalg.norm(samples - sample, axis=1)
        nearest = (records[place] for place in np.argsort(distances, kind="stable")[:8])
        others = [one for one in nearest if one is not twin and one not in traced.reads]
        yield from others[:2]

    def _clamps_after(self, traced: Traced) -> Iterator[Record]:
        if traced.node is None:
            readers = self._baseline.by_reads.get(traced.reads, [])
            yield from (one for one in readers if one.node and one.node.op_type in _CLAMPS)

    def _nearest(self, traced: Traced, options: list[Record]) -> Record | None:
        """Where none is alike, the first."""
        value = _mended(traced)
        options = [one for one in options if one.shape == value.shape and one.sample.size]
        if len(options) < 2:
            return next(iter(options), None)
        cosines = _cosines(np.stack([one.sample for one in options]), sample_of(value))
        return options[int(cosines.argmax()) if cosines.max() >= _ALIKE else 0]

    def _visible(self, value: Array, output: str) -> Array:
        """Inside the model, a hidden position along the last axis may be a key that real positions read."""
        padding, inputs = self._example.padding, self._example.inputs
        if output or padding is None:
            return np.asarray(self._example.visible(output, value))
        return padding.without_hidden_rows(inputs, value)


def _mended(traced: Traced) -> Array:
    return np.asarray(traced.mended if traced.suspect else traced.own)


def _cosines(samples: Array, sample: Array) -> Array:
    norms = np.linalg.norm(samples, axis=1) * np.linalg.norm(sample)
    return np.asarray(np.nan_to_num(samples @ sample / norms))
