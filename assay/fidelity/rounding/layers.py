"""Run the variant in float32, and beside it draws of each value under the noise that rounding makes.

No activation is rounded, so what remains is the error of the weights, and noise on them predicts it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from assay.errors import AssayError
from assay.fidelity.rounding.clipping import Clipping, clipping_of
from assay.fidelity.rounding.codes import Operands, Rounded, code_range, code_type, decoded, rounded_floats
from assay.fidelity.rounding.inheritance import as_codes, inherited, with_lanes
from assay.fidelity.rounding.interpreter import Interpreter
from assay.fidelity.rounding.lowering import (
    CENTER,
    DECODERS,
    QUANTIZE,
    QUANTIZE_DYNAMICALLY,
    is_half,
    lowered,
    wide,
)
from assay.fidelity.rounding.records import (
    SHAPES,
    Known,
    Recording,
    in_floats,
    is_comparable,
    is_weight,
)
from assay.fidelity.rounding.settling import Settling
from assay.fidelity.rounding.traced import Noise, Quantizer, Traced, draws_of
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example, Value
from assay.onnx_walk import SEEDED
from assay.runtime.target import Target

_JOINING = ("Add", "Concat", "Max", "Min", "Pad", "Clip", "Where")
_CHOOSING = ("ArgMax", "ArgMin", "TopK")
# As the step of a rounding that would do as much, the error of GELU by tanh.
_GELU_STEP = np.array(1e-3, np.float32)
_FEW = 8


class Tracing(Interpreter[Traced]):
    def __init__(self, model: OnnxModel, target: Target, baseline: Recording, example: Example) -> None:
        super().__init__(model, target)
        self.clippings: list[Clipping] = []
        self.settling, self._noise = Settling(model, baseline, example), Noise()

    @staticmethod
    def given(value: Value, known: Known | None) -> Traced:
        """An input, with the baseline's counterpart."""
        value = wide(value) if isinstance(value, np.ndarray) else value
        if known is None:
            return Traced(value, is_static=False)
        if isinstance(value, np.ndarray) and is_comparable(value):
            value = np.asarray(known.value, value.dtype)
        return Traced(value, reads=known.reads, is_static=False)

    def rewritten(self, node: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
        return lowered(node)

    def stored(self, name: str, array: Array) -> Traced:
        weights = frozenset({(name, array.size)} if is_weight(array) else ())
        if not is_half(array.dtype):
            return Traced(array, weights=weights)
        rounded = rounded_floats(array)
        is_exact = array.size <= _FEW and (rounded.values == np.rint(rounded.values)).all()
        return Traced(rounded.values, () if is_exact else self._noise.of_weight(rounded), weights=weights)

    def plain(self, held: Traced) -> Value:
        return held.own

    def passed(self, node: onnx.NodeProto, value: Value, sources: Sequence[Traced]) -> Traced:
        is_blind = any(one.is_blind or one.suspect or (one.fine and one.weights) for one in sources)
        for suspect in (one.suspect for one in sources if one.suspect and not one.is_static):
            suspect.fate = "wrong" if suspect.is_direct and suspect.weights else suspect.fate
        reads = frozenset().union(*(one.reads for one in sources))
        return Traced(
            value, reads=reads, node=node, is_static=False, is_blind=is_blind and is_comparable(value)
        )

    def apply(self, node: onnx.NodeProto, operands: Mapping[str, Traced]) -> dict[str, Traced]:
        if any(one.coding for one in operands.values()) and node.op_type in _JOINING:
            operands = {name: as_codes(one) for name, one in operands.items()}
        common = inherited(node, operands)
        if node.op_type in _CHOOSING and common.quantizer and not common.suspect:
            self._note_clipped_codes(common.quantizer, np.asarray(operands[node.input[0]].own))
        if node.op_type in DECODERS:
            return {node.output[0]: self._decoded(node, operands, common)}
        try:
            own = in_floats(self, node, {name: one.own for name, one in operands.items()})
        except AssayError:
            if common.suspect:
                common.suspect.condemn()
            raise
        if node.op_type == QUANTIZE:
            return {node.output[0]: self._encoded(node, operands, replace(common, own=own[node.output[0]]))}
        results = {name: replace(common, own=value) for name, value in own.items()}
        if node.op_type in SHAPES or node.op_type in SEEDED:
            return {name: self.settling.settled(name, node, one) for name, one in results.items()}
        if len(results) == 1 and (exact := self.settling.exact(node.output[0], *results.values())):
            return {node.output[0]: exact}
        results = self._with_draws(node, operands, results)
        if node.op_type == QUANTIZE_DYNAMICALLY:
            results[node.output[0]] = replace(results[node.output[0]], coding="codes")
        elif step := self._step_of_result(node, operands):
            results = {name: self._moved(one, step[0]) for name, one in results.items()}
        return {name: self.settling.settled(name, node, one) for name, one in results.items()}

    def _note_clipped_codes(self, quantizer: Quantizer, codes: Array) -> None:
        """For a node that reads codes which are never dequantized."""
        least, most = (np.asarray(one - quantizer.zero) for one in quantizer.codes)
        if clipping := clipping_of(quantizer, codes - quantizer.zero, np.ones(()), (least, most)):
            self.clippings.append(clipping)

    def _step_of_result(self, node: onnx.NodeProto, operands: Mapping[str, Traced]) -> tuple[Array] | None:
        """For a node that approximates, or that turns stored bytes into floats for a later Mul to scale."""
        if node.op_type == "FastGelu":
            return (_GELU_STEP,)
        first = operands[node.input[0]] if node.op_type == "Cast" else None
        is_codes = first and first.weights and np.asarray(first.own).dtype.name in ("int8", "uint8")
        return (np.ones((), np.float32),) if is_codes else None

    def _moved(self, traced: Traced, step: Array) -> Traced:
        if not is_comparable(traced.own):
            return traced
        if not traced.fine:
            return replace(traced, fine=self._noise.of_weight(Rounded(np.asarray(traced.own), step)))
        return replace(traced, fine=tuple(self._noise.added(one, step) for one in traced.fine))

    def _with_draws(
        self, node: onnx.NodeProto, operands: Mapping[str, Traced], results: Mapping[str, Traced]
    ) -> dict[str, Traced]:
        compute = partial(in_floats, self, node)
        fine, coarse = (draws_of(compute, operands, coarse=one) for one in (False, True))
        mended: Mapping[str, Value] = {}
        mended_fine: list[Mapping[str, Value]] = []
        if any(one.suspect for one in operands.values()):
            others = {name: one.as_mended() for name, one in operands.items()}
            with suppress(AssayError):
                mended = compute({name: one.own for name, one in others.items()})
                mended_fine = draws_of(compute, others, coarse=False) or []
        return {
            name: with_lanes(
                replace(one, mended_fine=tuple(draw[name] for draw in mended_fine)),
                None if fine is None else [draw[name] for draw in fine],
                [draw[name] for draw in coarse or ()],
                mended.get(name, one.own),
            )
            for name, one in results.items()
        }

    def _encoded(self, node: onnx.NodeProto, operands: Mapping[str, Traced], traced: Traced) -> Traced:
        values = _by_place(node, operands)
        dtype, source = code_type(node, values), operands[node.input[0]]
        least, most = code_range(dtype)
        if traced.is_static:
            codes = np.clip(np.asarray(traced.own), least, most)
            return replace(
                traced, own=(codes if dtype.name.startswith("float") else np.rint(codes)).astype(dtype)
            )
        traced = self._with_draws(node, operands, {node.output[0]: traced})[node.output[0]]
        is_of_input = source.node is None and all(one.node is None for one in source.reads)
        zero = np.asarray(0 if (stated := [*values, None][2]) is None else stated).astype(np.float32)
        quantizer = Quantizer(node, (least, most), float(zero.mean()), is_of_input)
        traced = replace(traced, coding="codes", quantizer=quantizer)
        if is_of_input or np.any(zero != least):
            return traced
        # A range that starts at zero may be all that is left of a Relu.
        fine, coarse, mended_fine, (own, mended) = (
            tuple(one if one is None else np.maximum(np.asarray(one), np.float32(least)) for one in lane)
            for lane in (traced.fine, traced.coarse, traced.mended_fine, (traced.own, traced.mended))
        )
        return replace(traced, own=own, fine=fine, coarse=coarse, mended=mended, mended_fine=mended_fine)

    def _decoded(self, node: onnx.NodeProto, operands: Mapping[str, Traced], common: Traced) -> Traced:
        name, values, source = node.output[0], _by_place(node, operands), operands[node.input[0]]
        rounded = decoded(node, values)
        traced = replace(common, own=rounded.values, coding="sums" if node.op_type == CENTER else None)
        if source.coding is None:
            # The noise of a scale that is stored in 16 bits is nothing beside that of the codes.
            traced = replace(traced, mended=rounded.values if traced.suspect else None)
            return self.settling.settled(name, node, self._moved(traced, rounded.step))
        traced = self._with_draws(node, operands, {name: traced})[name]
        if (quantizer := source.quantizer) is None:
            return self.settling.settled(name, node, traced)
        shape = rounded.step.shape and rounded.values.shape
        ends = [
            decoded(node, [np.full(shape, end, np.float32), *values[1:]]).values for end in quantizer.codes
        ]
        limits = np.minimum(*ends), np.maximum(*ends)
        traced = self.settling.settled(name, node, traced, limits)
        if not traced.suspect and (
            clipping := clipping_of(quantizer, np.asarray(traced.own), rounded.step, limits)
        ):
            self.clippings.append(clipping)
        draws = traced.coarse or traced.fine or (traced.own,)
        return replace(traced, coarse=tuple(self._noise.added(one, rounded.step) for one in draws))


def _by_place(node: onnx.NodeProto, operands: Mapping[str, Traced]) -> Operands:
    return [np.asarray(operands[name].own) if name else None for name in node.input]
