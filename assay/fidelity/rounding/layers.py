"""Run the variant in step with the baseline, and measure each layer's error beside what rounding predicts.

Wherever a value agrees with one of the baseline's, it is replaced by that, so no layer inherits an error. No
activation is rounded, so what remains is the error of the weights, and noise on them predicts it. A value
that does not agree is a suspect. It goes on both as it is and mended, until the next layers show which of the
two they expect: that tells a fault from a scale that was moved between layers on purpose.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from assay.errors import AssayError
from assay.fidelity.rounding.clipping import Clipping, clipping_of
from assay.fidelity.rounding.codes import Operands, Rounded, code_range, code_type, decoded, rounded_floats
from assay.fidelity.rounding.gaps import Gap, error_beyond_a_scale, error_beyond_a_shift, gap_between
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
from assay.fidelity.rounding.matching import PRODUCTS, Limits, Match, Matcher
from assay.fidelity.rounding.records import (
    CONVERSIONS,
    SHAPES,
    Known,
    Record,
    Recording,
    in_floats,
    is_comparable,
    is_weight,
    weight_operands,
    weights_between,
)
from assay.fidelity.rounding.traced import Fate, Layer, Noise, Quantizer, Traced, draws_of
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example, Value, tensors_of
from assay.onnx_walk import SEEDED, all_nodes
from assay.runtime.models.precision import is_quantized_operator
from assay.runtime.target import Target
from assay.topological import reachable

_JOINING = ("Add", "Concat", "Max", "Min", "Pad", "Clip", "Where")
_CHOOSING = ("ArgMax", "ArgMin", "TopK")
# Its inputs are the baseline's, so only a tie or a rounded threshold can change a label.
_MOST_OTHER_LABELS = 0.05
# As the step of a rounding that would do as much, the error of GELU by tanh.
_GELU_STEP = np.array(1e-3, np.float32)
_FEW = 8
# Beyond the next layer, a suspect's error need only stand out from the rounding of both.
_STANDS_OUT_DB = 5.0


class Tracing(Interpreter[Traced]):
    def __init__(self, model: OnnxModel, target: Target, baseline: Recording, example: Example) -> None:
        super().__init__(model, target)
        self.layers: list[Layer] = []
        self.clippings: list[Clipping] = []
        self.unjudged: list[onnx.NodeProto] = []
        """The nodes whose rounding could not be predicted."""
        self._matcher, self._noise = Matcher(baseline, example), Noise()
        self._before_a_bias = _before_a_bias(model)

    @staticmethod
    def given(value: Value, known: Known | None) -> Traced:
        """An input, with the baseline's counterpart."""
        value = wide(value) if isinstance(value, np.ndarray) else value
        if known is None:
            return Traced(value, is_static=False)
        if isinstance(value, np.ndarray) and is_comparable(value):
            value = np.asarray(known.value, value.dtype)
        return Traced(value, reads=known.reads, is_static=False)

    def finish(self, name: str, traced: Traced, expected: Known, producer: onnx.NodeProto) -> None:
        """An output has to agree with its counterpart, whatever came before."""
        own, theirs = _as_one(traced.own), _as_one(expected.value)
        if own is None or theirs is None:
            return
        if own.dtype.kind != "f" or theirs.dtype.kind != "f":
            most = 0 if traced.suspect else own.size * _MOST_OTHER_LABELS
            is_alike = own.shape == theirs.shape and np.count_nonzero(own != theirs) <= most
            gap = Gap(1.0, 0.0 if is_alike else math.inf)
        else:
            lanes = {lane: tuple(map(_as_one, getattr(traced, lane))) for lane in ("fine", "coarse")}
            gap = self._matcher.gap(own, theirs, replace(traced, own=own, **lanes), name)  # type: ignore[arg-type]
        node = traced.node or producer
        if traced.is_blind and not gap.is_predicted:
            self.unjudged.append(node)
        elif traced.suspect and not gap.is_predicted:
            traced.suspect.condemn()
        elif not gap.is_predicted or (traced.weights and not traced.suspect):
            fate: Fate = "agrees" if gap.is_predicted else "wrong"
            lost = next((one.node for one in expected.reads - traced.reads if traced.node is None), None)
            self.layers.append(Layer(node, lost, gap, traced.weights, frozenset(), fate))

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
            operands = {name: _as_codes(one) for name, one in operands.items()}
        common = _inherited(node, operands)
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
            return {name: self._settled(name, node, one) for name, one in results.items()}
        if len(results) == 1 and (exact := self._exact(node.output[0], *results.values())):
            return {node.output[0]: exact}
        results = self._with_draws(node, operands, results)
        if node.op_type == QUANTIZE_DYNAMICALLY:
            results[node.output[0]] = replace(results[node.output[0]], coding="codes")
        elif step := self._step_of_result(node, operands):
            results = {name: self._moved(one, step[0]) for name, one in results.items()}
        return {name: self._settled(name, node, one) for name, one in results.items()}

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
            name: _with_lanes(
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
            return self._settled(name, node, self._moved(traced, rounded.step))
        traced = self._with_draws(node, operands, {name: traced})[name]
        if (quantizer := source.quantizer) is None:
            return self._settled(name, node, traced)
        shape = rounded.step.shape and rounded.values.shape
        ends = [
            decoded(node, [np.full(shape, end, np.float32), *values[1:]]).values for end in quantizer.codes
        ]
        limits = np.minimum(*ends), np.maximum(*ends)
        traced = self._settled(name, node, traced, limits)
        if not traced.suspect and (
            clipping := clipping_of(quantizer, np.asarray(traced.own), rounded.step, limits)
        ):
            self.clippings.append(clipping)
        draws = traced.coarse or traced.fine or (traced.own,)
        return replace(traced, coarse=tuple(self._noise.added(one, rounded.step) for one in draws))

    def _exact(self, name: str, traced: Traced) -> Traced | None:
        """Most nodes give just what their twin gave, and are spared the draws."""
        if traced.suspect or traced.node is None or not _is_pairable(traced):
            return None
        if (twin := self._matcher.twin(name, traced)) is None:
            return None
        expected = _value_of(twin, traced)
        gap = gap_between(np.asarray(traced.own), expected)
        return self._replaced(traced, Match(twin, expected, gap), traced.node) if gap.is_exact else None

    def _settled(
        self, name: str, node: onnx.NodeProto, traced: Traced, limits: Limits | None = None
    ) -> Traced:
        if not _is_pairable(traced):
            return traced
        matcher, own, suspect = self._matcher, np.asarray(traced.own), traced.suspect
        if name in self._before_a_bias and matcher.lacks_a_bias(traced):
            return replace(traced, awaits_bias=True)
        twin = matcher.twin(name, traced)
        match = matcher.agreeing(own, traced, twin, limits)
        if traced.is_blind and not match:
            if twin is None:
                return traced
            self.unjudged += [traced.node] if traced.node and traced.weights else []
            matcher.used.add(twin)
            return Traced(_value_of(twin, traced), reads=frozenset({twin}), is_static=False)
        mended = self._agreeing_when_mended(traced, twin, limits) if suspect else None
        if suspect and mended and (match is None or (traced.weights and _stands_out(match.gap, mended.gap))):
            if not traced.weights:
                reads = frozenset({mended.record})
                return replace(traced, mended=mended.value, mended_fine=(), reads=reads, node=None)
            suspect.condemn()
            return self._replaced(replace(traced, own=traced.mended, coarse=()), mended, node)
        if match:
            if suspect and suspect.earlier and suspect.origin and match.gap.excess_db > _STANDS_OUT_DB:
                suspect.condemn()  # It was not undone: the noise of many layers has grown to hide it.
            elif suspect and suspect.fate != "wrong":
                is_undone = mended is None or mended.gap.error > match.gap.error
                suspect.fate = "compensated" if is_undone or suspect.fate == "compensated" else "slight"
            return self._replaced(traced, match, node)
        twin = twin or matcher.lookalike(traced)
        return self._suspected(traced, twin, node) if twin else traced

    def _agreeing_when_mended(
        self, traced: Traced, twin: Record | None, limits: Limits | None
    ) -> Match | None:
        """Rounding noise grows with a value, and a fault may have made that smaller or larger."""
        mended, agreeing = np.asarray(traced.mended), self._matcher.agreeing
        return agreeing(mended, traced, twin, limits) or agreeing(mended, traced.as_mended(), twin, limits)

    def _replaced(self, traced: Traced, match: Match, node: onnx.NodeProto) -> Traced:
        """The error that was found is allowed to the next layer, in case the two only look alike."""
        self._matcher.used.add(match.record)
        if traced.weights:
            self._note(traced, match.record, match.gap, "agrees", node)
        paired = Traced(match.value, reads=frozenset({match.record}), is_static=False)
        if match.gap.is_exact:
            is_unchanged = match.record in traced.reads and traced.node is None and not traced.suspect
            # Where it agrees only within a quantizer's range, its draws are of another value.
            is_unchanged = is_unchanged and gap_between(np.asarray(traced.own), match.value).is_exact
            return replace(paired, fine=traced.fine, coarse=traced.coarse) if is_unchanged else paired
        has_bias_to_come = traced.node and traced.node.op_type in PRODUCTS and not traced.suspect
        return replace(paired, fine=(traced.own,), coarse=traced.coarse if has_bias_to_come else ())

    def _suspected(self, traced: Traced, twin: Record, node: onnx.NodeProto) -> Traced:
        own, expected = np.asarray(traced.own), _value_of(twin, traced)
        if traced.suspect and traced.node is None:  # A conversion adds nothing new to suspect.
            return traced
        layer = self._note(traced, twin, self._matcher.gap(own, expected, traced), "suspected", node)
        if layer.earlier:
            layer.earlier.fate = "compensated"  # Until a later layer shows otherwise.
        layer.skipped = self._matcher.skipped(twin, traced)
        if own.shape == expected.shape:
            layer.is_rescaled = replace(layer.gap, error=error_beyond_a_scale(own, expected)).is_predicted
        if own.shape == expected.shape and own.size > max(own.shape):
            layer.is_shifted = replace(layer.gap, error=error_beyond_a_shift(own, expected)).is_predicted
        reads = frozenset({twin})
        traced = replace(traced, suspect=layer, mended=expected, mended_fine=())
        return replace(traced, reads=reads, weights=frozenset(), node=None)

    def _note(self, traced: Traced, record: Record, gap: Gap, fate: Fate, node: onnx.NodeProto) -> Layer:
        theirs = weights_between(record, traced.reads) if record not in traced.reads else frozenset()
        earlier = traced.suspect if traced.suspect and not traced.suspect.is_blamed else None
        counterpart = record.node if traced.node else None
        self.layers.append(
            Layer(traced.node or node, counterpart, gap, traced.weights, theirs, fate, earlier)
        )
        return self.layers[-1]


def _before_a_bias(model: OnnxModel) -> set[str]:
    """The values that go on to an Add, as they are or through conversions."""
    nodes = [one for node in all_nodes(model.proto) for one in lowered(node)]
    sources = {node.output[0]: node.input[:1] for node in nodes if node.op_type in CONVERSIONS}
    added = [name for node in nodes if node.op_type == "Add" for name in node.input]
    return set(reachable(added, lambda name: sources.get(name, ())))


def _inherited(node: onnx.NodeProto, operands: Mapping[str, Traced]) -> Traced:
    """All that a node's results take over from its operands."""
    operator, sources = node.op_type, list(operands.values())
    is_static = operator not in SEEDED and all(one.is_static for one in sources)
    if operator in SHAPES:
        return Traced(None, is_static=is_static)
    sums = next((one for one in sources if one.coding == "sums" and not one.is_static), None)
    coded = next((one for one in sources if one.coding == "codes"), None)
    is_rescaling = sums is not None and operator == "Mul"
    if is_rescaling:
        weights, principal = sums.weights, sums.node  # type: ignore[union-attr]
    else:
        weights = frozenset().union(*(operands[name].weights for name in weight_operands(node)))
        principal = operands[node.input[0]].node if operator in CONVERSIONS else node
        begun = sums or next((one for one in sources if one.awaits_bias), None)
        principal = begun.node if begun and begun.node and operator not in PRODUCTS else principal
    suspects = [one.suspect for one in sources if one.suspect]
    is_unknown = operator not in CONVERSIONS and is_quantized_operator(operator)
    return Traced(
        None,
        suspect=max(suspects, key=lambda one: one.gap.excess_db, default=None),
        reads=frozenset().union(*(one.reads for one in sources)),
        weights=weights,
        node=principal,
        is_static=is_static,
        coding="codes" if coded else "sums" if sums and not is_rescaling else None,
        quantizer=coded.quantizer if coded else None,
        has_bias=(operator == "Add" and principal is not node)
        or (principal is not node and any(one.has_bias for one in sources)),
        awaits_bias=operator in CONVERSIONS and sources[0].awaits_bias,
        is_blind=operator in SEEDED or is_unknown or any(one.is_blind for one in sources),
    )


def _with_lanes(traced: Traced, fine: list[Value] | None, coarse: list[Value], mended: Value) -> Traced:
    """Where noise would change a choice or a shape, nothing predicts what follows."""
    own = traced.own
    traced = replace(traced, mended=mended if traced.suspect else None)
    if not isinstance(own, np.ndarray):
        return replace(traced, fine=tuple(fine or ()))
    if own.dtype.kind == "f":
        is_lost = fine is None or any(np.shape(one) != own.shape for one in fine)  # type: ignore[arg-type]
        return (
            replace(traced, is_blind=True)
            if is_lost
            else replace(traced, fine=tuple(fine or ()), coarse=tuple(coarse))
        )
    is_lost = fine is None or not all(np.array_equal(one, own) for one in fine)  # type: ignore[arg-type]
    # Values that have just been replaced by the baseline's make the baseline's choice.
    return replace(traced, is_blind=traced.is_blind or (is_lost and bool(traced.weights)), coding=None)


def _is_pairable(traced: Traced) -> bool:
    return not traced.is_static and not traced.coding and is_comparable(traced.own)


def _value_of(twin: Record, traced: Traced) -> Array:
    return twin.value.astype(np.asarray(traced.own).dtype, copy=False)


def _stands_out(own: Gap, mended: Gap) -> bool:
    return own.excess_db > _STANDS_OUT_DB and own.error > 4 * mended.error


def _by_place(node: onnx.NodeProto, operands: Mapping[str, Traced]) -> Operands:
    return [np.asarray(operands[name].own) if name else None for name in node.input]


def _as_codes(traced: Traced) -> Traced:
    """Integers that join codes or their sums, as in a Pad or a bias, need their type."""
    own = traced.own
    if not (isinstance(own, np.ndarray) and own.dtype.name in ("int8", "uint8", "int32")) or own.size == 0:
        return traced
    return replace(traced, own=own.astype(np.float32), mended=None, suspect=None, is_blind=False)


def _as_one(value: Value) -> Array | None:
    if isinstance(value, np.ndarray):
        return value
    tensors = [one.reshape(-1) for one in tensors_of(value)]
    return np.concatenate(tensors) if tensors else None
