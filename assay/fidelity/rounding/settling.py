"""Hold each value of the variant against the baseline's, and note the layers that agree or are wrong.

A value that agrees is replaced by the baseline's, so no layer inherits an error. One that does not is a
suspect. It goes on both as it is and mended, until the next layers show which of the two they expect: that
tells a fault from a scale that was moved between layers on purpose.
"""

import math
from dataclasses import replace

import numpy as np
import onnx

from assay.fidelity.rounding.gaps import Gap, error_beyond_a_scale, error_beyond_a_shift, gap_between
from assay.fidelity.rounding.lowering import (
    lowered,
)
from assay.fidelity.rounding.matching import PRODUCTS, Limits, Match, Matcher
from assay.fidelity.rounding.records import (
    CONVERSIONS,
    Known,
    Record,
    Recording,
    is_comparable,
    weights_between,
)
from assay.fidelity.rounding.traced import Fate, Layer, Traced
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example, Value, tensors_of
from assay.onnx_walk import all_nodes
from assay.topological import reachable

# Its inputs are the baseline's, so only a tie or a rounded threshold can change a label.
_MOST_OTHER_LABELS = 0.05
# Beyond the next layer, a suspect's error need only stand out from the rounding of both.
_STANDS_OUT_DB = 5.0


class Settling:
    def __init__(self, model: OnnxModel, baseline: Recording, example: Example) -> None:
        self.layers: list[Layer] = []
        self.unjudged: list[onnx.NodeProto] = []
        """The nodes whose rounding could not be predicted."""
        self._matcher, self._before_a_bias = Matcher(baseline, example), _before_a_bias(model)

    def finish(self, name: str, traced: Traced, expected: Known, producer: onnx.NodeProto) -> None:
        """An output has to agree with its counterpart, whatever came before."""
        own, theirs = _as_one(traced.own), _as_one(expected.value)
        if own is None or theirs is None:
            return
        if own.dtype.kind != "f" or theirs.dtype.kind != "f":
            most = 0 if traced.suspect else own.size * _MOST_OTHER_LABELS
            is_alike = own.shape == theirs.shape and _unequal(own, theirs) <= most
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

    def exact(self, name: str, traced: Traced) -> Traced | None:
        """Most nodes give just what their twin gave, and are spared the draws."""
        if traced.suspect or traced.node is None or not _is_pairable(traced):
            return None
        if (twin := self._matcher.twin(name, traced)) is None:
            return None
        expected = _value_of(twin, traced)
        gap = gap_between(np.asarray(traced.own), expected)
        return self._replaced(traced, Match(twin, expected, gap), traced.node) if gap.is_exact else None

    def settled(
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


def _is_pairable(traced: Traced) -> bool:
    return not traced.is_static and not traced.coding and is_comparable(traced.own)


def _value_of(twin: Record, traced: Traced) -> Array:
    return twin.value.astype(np.asarray(traced.own).dtype, copy=False)


def _unequal(own: Array, theirs: Array) -> int:
    """Floats of eight bits come here too, and their NaN equals NaN."""
    return int(np.count_nonzero((own != theirs) & ((own == own) | (theirs == theirs))))


def _stands_out(own: Gap, mended: Gap) -> bool:
    return own.excess_db > _STANDS_OUT_DB and own.error > 4 * mended.error


def _as_one(value: Value) -> Array | None:
    if isinstance(value, np.ndarray):
        return value
    tensors = [one.reshape(-1) for one in tensors_of(value)]
    return np.concatenate(tensors) if tensors else None
