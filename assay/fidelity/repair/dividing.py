"""Divide a candidate into parts, at the values that it shares with its baseline."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from assay.fidelity.locate.stepwise import Side, Walk
from assay.fidelity.repair.parts import Conversion, Division, Part
from assay.fidelity.rounding.lowering import DEQUANTIZE
from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import CONVERSIONS, SHAPES
from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.onnx_walk import label, subgraphs_of, within
from assay.runtime.models.precision import narrow_forms_in

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
FLOATS = (*HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)


def divide(baseline: Side, candidate: Side, pairs: Mapping[str, str], labels: frozenset[str]) -> Division:
    """`pairs` has the ports too. Only the baseline's nodes among `labels` are named."""
    return _Divider(baseline, candidate, pairs, labels).division()


def _types_in(side: Side) -> dict[str, int]:
    """Shape inference does not know what ONNX Runtime's own operators give, so the graph is run."""
    types = {name: kind.tensor_type.elem_type for name, kind in side.index.declared.items()}
    for values in Walk(side):
        arrays = ((name, one) for name, one in values.items() if isinstance(one, np.ndarray))
        types |= {name: helper.np_dtype_to_tensor_dtype(one.dtype) for name, one in arrays}
    return types


class _Divider:
    def __init__(
        self, baseline: Side, candidate: Side, pairs: Mapping[str, str], labels: frozenset[str]
    ) -> None:
        self._baseline, self._candidate, self._labels = baseline, candidate, labels
        self._ours, self._theirs = candidate.index, baseline.index
        self._types, self._their_types = _types_in(candidate), _types_in(baseline)
        computed = [*self._ours.inputs, *(name for step in self._ours.steps for name in step.writes)]
        self._pairs = {name: pairs[name] for name in computed if name in pairs}
        """In the order of the run."""
        self._readers: defaultdict[str, list[Step]] = defaultdict(list)
        for step in self._ours.steps:
            for name in step.reads:
                self._readers[name].append(step)
        self._sources: dict[str, str] = {}
        self._clamped: set[str] = set()
        self._find_conversions()
        self._join_corrected_biases()
        self._shared = set(self._pairs.values())

    def division(self) -> Division:
        groups = self._groups()
        place_of = {name: place for place, names in enumerate(groups) for name in names}
        readers: defaultdict[str, set[int]] = defaultdict(set)
        for place, names in enumerate(groups):
            for name in self._operands(names):
                readers[name].add(place)
        parts = tuple(self._part(names, place_of) for names in groups)
        for name, source in reversed(self._sources.items()):
            readers[source] |= readers[name]
        conversions, taps = {}, dict[str, str]()
        for name in (one for one in self._pairs if one not in self._sources):
            taps.setdefault(self._pairs[name], name)
        for name, source in self._sources.items():
            if self._types.get(name) in HALVES and not self._is_quantized(name):
                continue  # Its readers need that type, so it goes with them.
            root = self._root(name)
            producer = {place_of[root]} if root in place_of else set()
            rounds = self._is_quantized(name) or (
                self._types.get(source) in HALVES and self._types.get(root) not in HALVES
            )
            owners = {place for place in readers[name] if parts[place].is_narrow} if rounds else producer
            if self._is_quantized(name) and source == root and self._needs_its_quantizer(root):
                owners |= producer
                taps[self._pairs[root]] = name
            if owners := owners or (readers[name] or producer if rounds else set()):
                conversions[name] = Conversion(source, frozenset(owners), rounds)
        owning = {place for one in conversions.values() if one.rounds for place in one.owners}
        return Division(
            tuple(replace(one, is_narrow=one.is_narrow or at in owning) for at, one in enumerate(parts)),
            conversions,
            self._pairs,
            taps,
            frozenset(self._clamped),
            {name: self._types.get(name, 0) for name in self._pairs},
            {name: self._their_types.get(name, 0) for name in self._shared},
        )

    def _find_conversions(self) -> None:
        for name in (one for one in list(self._pairs) if one in self._ours.producers):
            operands = self._operands([name])
            if len(operands) != 1:
                continue
            (source,), root = operands, self._root(operands[0])
            if self._pairs[source] != self._pairs[name] and self._is_a_clamp(name, root):
                self._clamped.add(root)
                for other in (one for one in self._pairs if self._root(one) == root):
                    self._pairs[other] = self._pairs[name]
            if self._pairs[source] == self._pairs[name]:
                self._sources[name] = source

    def _is_a_clamp(self, name: str, root: str) -> bool:
        """Whether a quantizer's range is all that is left of a Relu or a Clip, which then joins its layer."""
        only_converts = all(step.node.op_type in CONVERSIONS for step in self._steps([name]))
        is_only_reader = len(self._readers[root]) == 1 and root not in self._ours.outputs
        return only_converts and is_only_reader and self._is_quantized(name) and root in self._ours.producers

    def _join_corrected_biases(self) -> None:
        """A bias that makes up for the rounding of its product has to be restored with that."""
        for name in (one for one in list(self._pairs) if one in self._ours.producers):
            step, other = self._ours.producers[name], self._theirs.producers.get(self._pairs.get(name, ""))
            if not (other and step.node.op_type == other.node.op_type == "Add"):
                continue
            biases = [one for one in step.reads if one in self._ours.weights]
            known = {self._baseline.digests.weight(one) for one in other.reads if one in self._theirs.weights}
            if len(biases) != 1 or self._types.get(name) != self._their_types.get(self._pairs[name]):
                continue
            for product in set(step.reads) & self._pairs.keys() & self._ours.producers.keys():
                is_alone = len(self._readers[product]) == 1 and product not in self._ours.outputs
                is_plain = is_alone and product not in self._sources
                is_corrected = is_plain and self._candidate.digests.weight(biases[0]) not in known
                if is_corrected and self._is_quantized(product):
                    del self._pairs[product]

    def _groups(self) -> list[list[str]]:
        """The results of each part. Those that one node gives, on either side, belong together."""
        groups, group_of = list[list[str]](), dict[Step, list[str]]()
        for name in (one for one in self._pairs if one in self._ours.producers and one not in self._sources):
            if other := self._theirs.producers.get(self._pairs[name]):
                steps = self._ours.producers[name], other
                if (group := group_of.get(steps[0]) or group_of.get(steps[1])) is None:
                    groups.append(group := [])
                group.append(name)
                group_of |= dict.fromkeys(steps, group)
        return groups

    def _part(self, names: list[str], place_of: Mapping[str, int]) -> Part:
        results = {name: self._pairs[name] for name in names}
        ours, theirs = self._steps(names), self._theirs.steps_for(results.values(), self._shared)
        named = [step for step in theirs if step.depth and self._has_floats(step)]
        operators = {node.op_type for step in named for node in within(step.node)}
        forms = _forms(self._ours, ours, self._types) - _forms(self._theirs, theirs, self._their_types)
        return Part(
            nodes=tuple(step.label for step in named if step.label in self._labels),
            results=results,
            labels=frozenset(label(node) for step in ours for node in within(step.node)),
            follows=frozenset(
                place_of[one] for one in map(self._root, self._operands(names)) if one in place_of
            ),
            is_layer=not operators.isdisjoint(PRODUCTS)
            or any(_is_matrix(one) for one in _weights(self._theirs, theirs)),
            is_narrow=bool(forms) or any(map(self._is_between_quantizers, names)),
        )

    def _has_floats(self, step: Step) -> bool:
        kinds = (self._their_types.get(name) for name in (*step.reads, *step.writes))
        return step.node.op_type not in SHAPES and any(kind in FLOATS for kind in kinds)

    def _is_between_quantizers(self, name: str) -> bool:
        """Whether a runtime takes its node for an integer operator."""
        is_product = self._ours.producers[name].node.op_type in PRODUCTS
        is_quantized = any(step.node.op_type == "QuantizeLinear" for step in self._readers[name])
        return name in self._clamped or (self._reads_only_codes(name) and (is_product or is_quantized))

    def _needs_its_quantizer(self, name: str) -> bool:
        """Whether the quantizer of a part's result belongs to that part, as well as to its readers."""
        if name not in self._ours.producers:
            return False
        is_integer = self._ours.producers[name].node.op_type == DEQUANTIZE
        return name in self._clamped or self._reads_only_codes(name) or (is_integer and name in self._pairs)

    def _reads_only_codes(self, name: str) -> bool:
        step, producers = self._ours.producers[name], self._ours.producers
        floats = [one for one in step.reads if self._types.get(one) in FLOATS and one in producers]
        floats = [one for one in floats if producers[one].depth]
        weights = (one for one in step.reads if one in self._ours.weights or one in self._ours.inputs)
        tensors = (
            tensor_of(self._ours.weights[one]) if one in self._ours.weights else None for one in weights
        )
        if step.node.op_type == "Add" and any(one is None or one.data_type in FLOATS for one in tensors):
            return False
        return bool(floats) and all(producers[one].node.op_type == DEQUANTIZE for one in floats)

    def _is_quantized(self, name: str) -> bool:
        return "quantized" in narrow_forms_in((step.node for step in self._steps([name])), [])

    def _steps(self, names: Iterable[str]) -> list[Step]:
        return self._ours.steps_for(names, self._pairs)

    def _operands(self, names: list[str]) -> list[str]:
        """The paired values whose elements it reads."""
        return operands_of(self._ours, names, self._pairs, with_shapes=False)

    def _root(self, name: str) -> str:
        while name in self._sources:
            name = self._sources[name]
        return name


def operands_of(
    index: GraphIndex, names: Iterable[str], known: Mapping[str, str], *, with_shapes: bool
) -> list[str]:
    steps = index.steps_for(names, known)
    reading = (step for step in steps if with_shapes or step.node.op_type not in SHAPES)
    own = {name for step in steps for name in step.writes}
    return list(
        dict.fromkeys(one for step in reading for one in step.reads if one in known and one not in own)
    )


def _weights(index: GraphIndex, steps: list[Step]) -> list[TensorProto]:
    outer = (tensor_of(index.weights[name]) for step in steps for name in step.reads if name in index.weights)
    bodies = (body for step in steps for node in within(step.node) for body in subgraphs_of(node.attribute))
    return [*(one for one in outer if one is not None), *(one for body in bodies for one in body.initializer)]


def _is_matrix(tensor: TensorProto) -> bool:
    return tensor.data_type in FLOATS and sum(extent > 1 for extent in tensor.dims) > 1


def _forms(index: GraphIndex, steps: list[Step], types: Mapping[str, int]) -> set[str]:
    elements = [one.data_type for one in _weights(index, steps)]
    read = (step for step in steps if step.node.op_type not in SHAPES)
    elements += (types.get(name, 0) for step in read for name in (*step.reads, *step.writes))
    return narrow_forms_in((node for step in steps for node in within(step.node)), elements)
