"""Carry a fact about each value from a graph's inputs and constants to its outputs, without running it."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, Protocol, TypeVar

import onnx
from onnx import AttributeProto, TensorProto

from assay.formats.tensor_protos import LISTED_FORMS
from assay.formats.values import Array, Value
from assay.onnx_walk import running_order, subgraphs_of

Fact = TypeVar("Fact", bound=Hashable)

# Facts pass from one carried value to the next once a turn.
_MOST_TURNS = 8
_LISTED = {kind: element for kind, _, element in LISTED_FORMS.values()}


class Rules(Protocol[Fact]):
    @property
    def nothing(self) -> Fact:
        """The fact about a value of which nothing is known."""

    @property
    def largest_constant(self) -> int:
        """The most elements that are worth reading."""

    def of_input(self, value: Value) -> Fact: ...

    def of_constant(self, array: Array | None, *, private: bool) -> Fact:
        """The array is None when it was not read."""

    def of_node(self, node: onnx.NodeProto, operands: Sequence[Fact]) -> Fact:
        """One fact serves all its outputs. An absent operand has `nothing`."""

    def either(self, first: Fact, second: Fact) -> Fact: ...


@dataclass
class Flow(Generic[Fact]):
    model: onnx.ModelProto
    rules: Rules[Fact]
    read: Callable[[TensorProto, int], Array | None]
    """A constant's elements, unless it has more than so many."""
    has_private_constants: bool

    def __post_init__(self) -> None:
        self._functions = {(one.domain, one.name, one.overload): one for one in self.model.functions}
        self._calls: dict[Hashable, list[Fact]] = {}
        self._answers: dict[Hashable, dict[str, Fact]] = {}

    def outputs(self, inputs: Mapping[str, Fact]) -> dict[str, Fact]:
        if (key := frozenset(inputs.items())) not in self._answers:
            graph = self.model.graph
            facts = self._graph(graph, inputs, {})
            self._answers[key] = dict(zip((value.name for value in graph.output), facts, strict=True))
        return self._answers[key]

    def _graph(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Fact], outer: Mapping[str, Fact]
    ) -> list[Fact]:
        own = {tensor.name: self._constant(tensor) for tensor in graph.initializer}
        own.update((sparse.values.name, self._constant(None)) for sparse in graph.sparse_initializer)
        for name, fact in inputs.items():
            # An input that has an initializer is a weight, whoever supplies it.
            own[name] = self.rules.either(own[name], fact) if name in own else fact
        facts = ChainMap(own, dict(outer)) if outer else own
        return self._through(graph.node, facts, [value.name for value in graph.output])

    def _through(
        self, nodes: Sequence[onnx.NodeProto], facts: MutableMapping[str, Fact], outputs: Sequence[str]
    ) -> list[Fact]:
        nothing, listed = self.rules.nothing, list(nodes)
        for node in map(listed.__getitem__, running_order(listed)):
            results = self._node(node, [facts.get(name, nothing) for name in node.input], facts)
            facts.update(pair for pair in zip(node.output, results, strict=False) if pair[0])
        return [facts.get(name, nothing) for name in outputs]

    def _node(self, node: onnx.NodeProto, operands: list[Fact], facts: Mapping[str, Fact]) -> list[Fact]:
        if self._functions and (callee := self._functions.get((node.domain, node.op_type, node.overload))):
            key = node.domain, node.op_type, node.overload, *operands
            if key not in self._calls:
                self._calls[key] = []  # A function that calls itself ends here.
                given = dict(zip(callee.input, operands, strict=False))
                self._calls[key] = self._through(callee.node, given, callee.output)
            return self._calls[key]
        if node.op_type in ("Constant", "ConstantOfShape"):
            zero = onnx.helper.make_tensor("", TensorProto.FLOAT, [], [0])
            return [self._constant(tensor_in(node.attribute[0]) if node.attribute else zero)]
        if not (bodies := list(subgraphs_of(node.attribute[:]))):
            return [self.rules.of_node(node, operands)] * len(node.output)
        if node.op_type == "If":
            branches = [self._graph(body, {}, facts) for body in bodies]
            return [reduce(self.rules.either, sides) for sides in zip(*branches, strict=False)]
        return self._repeated(node, bodies[0], operands, facts)

    def _repeated(
        self, node: onnx.NodeProto, body: onnx.GraphProto, operands: list[Fact], facts: Mapping[str, Fact]
    ) -> list[Fact]:
        """Loop, Scan and SequenceMap. A loop may take no turn, and then returns what it was given."""
        names, is_loop = [value.name for value in body.input], node.op_type == "Loop"
        scanned = next((one.i for one in node.attribute if one.name == "num_scan_inputs"), len(names))
        first, carried = (2, len(names) - 2) if is_loop else (0, len(names) - scanned)
        given = ([self.rules.nothing] * len(names) + operands)[len(operands) :]
        results: list[Fact] = []
        for _ in range(_MOST_TURNS):
            results = self._graph(body, dict(zip(names, given, strict=True)), facts)[is_loop:]
            before = given[first : first + carried]
            after = list(map(self.rules.either, before, results))
            results[: len(after)] = given[first : first + len(after)] = after
            if after == before:
                break
        return results

    def _constant(self, tensor: TensorProto | None) -> Fact:
        array = None if tensor is None else self.read(tensor, self.rules.largest_constant)
        return self.rules.of_constant(array, private=self.has_private_constants)


def tensor_in(attribute: AttributeProto) -> TensorProto | None:
    """None for a sparse tensor, and for an attribute that a function is given."""
    if attribute.HasField("t"):
        return attribute.t
    if attribute.ref_attr_name or attribute.type not in _LISTED:
        return None
    content = onnx.helper.get_attribute_value(attribute)
    elements = content if isinstance(content, list) else [content]
    return onnx.helper.make_tensor("", _LISTED[attribute.type], [len(elements)], elements)
