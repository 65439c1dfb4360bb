"""The values at which a candidate can be cut, and which of them only repeat an earlier one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from onnx import TensorProto, helper

from assay.fidelity.locate.stepwise import Side, Walk
from assay.fidelity.rounding.records import CONVERSIONS, SHAPES
from assay.formats.graph_index import GraphIndex, Step
from assay.runtime.models.precision import is_quantized_operator

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
FLOATS = (*HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)


class Cuts:
    def __init__(self, baseline: Side, candidate: Side, pairs: Mapping[str, str]) -> None:
        """`pairs` has the ports too."""
        self.ours, self.theirs = candidate.index, baseline.index
        self.types, self.their_types = _types_in(candidate), _types_in(baseline)
        computed = [*self.ours.inputs, *(name for step in self.ours.steps for name in step.writes)]
        self.pairs = {name: pairs[name] for name in computed if name in pairs}
        """In the order of the run."""
        self.readers: defaultdict[str, list[Step]] = defaultdict(list)
        for step in self.ours.steps:
            for name in step.reads:
                self.readers[name].append(step)
        self.sources: dict[str, str] = {}
        """For each value that only repeats another, the nearest such."""
        self.clamped: set[str] = set()
        for name in [one for one in self.pairs if one in self.ours.producers]:
            self._note_repetition(name)
        for name in [one for one in self.pairs if one in self.ours.producers]:
            if product := self._product_before_a_corrected_bias(name, baseline, candidate):
                del self.pairs[product]

    def steps(self, names: Iterable[str]) -> list[Step]:
        """Those that compute these values from the cuts before them."""
        return self.ours.steps_for(names, self.pairs)

    def operands(self, names: list[str]) -> list[str]:
        """The cuts whose elements those steps read."""
        return operands_of(self.ours, names, self.pairs, with_shapes=False)

    def root(self, name: str) -> str:
        """The first value that it repeats, or else itself."""
        while name in self.sources:
            name = self.sources[name]
        return name

    def is_quantized(self, name: str) -> bool:
        return any(is_quantized_operator(step.node.op_type) for step in self.steps([name]))

    def _note_repetition(self, name: str) -> None:
        if len(operands := self.operands([name])) != 1:
            return
        (source,), root = operands, self.root(operands[0])
        if self.pairs[source] != self.pairs[name] and self._is_a_clamp(name, root):
            self.clamped.add(root)
            self.pairs |= {one: self.pairs[name] for one in self.pairs if self.root(one) == root}
        if self.pairs[source] == self.pairs[name]:
            self.sources[name] = source

    def _is_a_clamp(self, name: str, root: str) -> bool:
        """Whether a quantizer's range is all that is left of a Relu or a Clip, which then joins its layer."""
        only_converts = all(step.node.op_type in CONVERSIONS for step in self.steps([name]))
        return only_converts and self._has_one_reader(root) and self.is_quantized(name)

    def _product_before_a_corrected_bias(self, name: str, baseline: Side, candidate: Side) -> str | None:
        """A bias that makes up for the rounding of its product has to be restored with that."""
        step, other = self.ours.producers[name], self.theirs.producers.get(self.pairs.get(name, ""))
        if not (other and step.node.op_type == other.node.op_type == "Add"):
            return None
        biases = [one for one in step.reads if one in self.ours.weights]
        products = [one for one in step.reads if one in self.pairs and one not in self.sources]
        if not (len(biases) == len(products) == 1 and self._has_one_reader(products[0])):
            return None
        known = {baseline.digests.weight(one) for one in other.reads if one in self.theirs.weights}
        is_as_wide = self.types.get(name) == self.their_types.get(self.pairs[name])
        is_corrected = is_as_wide and candidate.digests.weight(biases[0]) not in known
        return products[0] if is_corrected and self.is_quantized(products[0]) else None

    def _has_one_reader(self, name: str) -> bool:
        return name in self.ours.producers and len(self.readers[name]) == 1 and name not in self.ours.outputs


def operands_of(
    index: GraphIndex, names: Collection[str], known: Mapping[str, str], *, with_shapes: bool
) -> list[str]:
    """The `known` values from which these are computed."""
    steps = index.steps_for(names, known)
    reads = (name for step in steps if with_shapes or step.node.op_type not in SHAPES for name in step.reads)
    return list(dict.fromkeys(name for name in reads if name in known and name not in names))


def _types_in(side: Side) -> dict[str, int]:
    """Shape inference does not know what ONNX Runtime's own operators give, so the graph is run."""
    types = {name: kind.tensor_type.elem_type for name, kind in side.index.declared.items()}
    for values in Walk(side):
        arrays = ((name, one) for name, one in values.items() if isinstance(one, np.ndarray))
        types |= {name: helper.np_dtype_to_tensor_dtype(one.dtype) for name, one in arrays}
    return types
