"""Read each graph and function body once, and put its nodes in order.

Reading a protobuf field costs far more than reading a tuple's, and conversion makes several passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from assay.errors import ConversionError
from assay.formats.onnx_import.escaped_text import NotTextError
from assay.onnx_walk import plain_domain
from assay.topological import dependencies, earliest_first

Address = tuple[str | int, ...]
"""The fields and indices that lead from a model to one of its parts."""

_MAY_HOLD_GRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS, onnx.AttributeProto.UNDEFINED)


class NodeView(NamedTuple):
    position: int
    name: str
    domain: str
    op_type: str
    overload: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[onnx.AttributeProto]
    subgraphs: dict[str, list["Scope"]]

    def scopes(self) -> Iterator["Scope"]:
        for scopes in self.subgraphs.values():
            yield from scopes

    def reads(self) -> list[str]:
        if not self.subgraphs:
            return self.inputs
        return [*self.inputs, *(name for scope in self.scopes() for name in scope.captured)]


@dataclass(eq=False)
class Scope:
    graph: onnx.GraphProto
    """Empty for the body of a function."""
    address: Address
    inputs: list[str]
    outputs: list[str]
    nodes: list[NodeView]
    defined: set[str]
    captured: set[str]
    reordered: bool


def read_graph(graph: onnx.GraphProto, address: Address) -> Scope:
    constants = [tensor.name for tensor in graph.initializer]
    constants += [sparse.values.name for sparse in graph.sparse_initializer]
    if len(set(constants)) < len(constants):
        twice = next(name for position, name in enumerate(constants) if name in constants[:position])
        raise ConversionError(f"Two initializers are called {twice!r}. Remove or rename one.")
    inputs, outputs = [value.name for value in graph.input], [value.name for value in graph.output]
    return _scope(graph, address, _nodes(graph, address), inputs, constants, outputs)


def read_function(function: onnx.FunctionProto, address: Address) -> Scope:
    nodes = _nodes(function, address)
    return _scope(onnx.GraphProto(), address, nodes, function.input[:], [], function.output[:])


def read_subgraphs(attribute: onnx.AttributeProto, address: Address) -> list[Scope]:
    if attribute.HasField("g"):
        return [read_graph(attribute.g, (*address, "g"))]
    return [read_graph(graph, (*address, "graphs", index)) for index, graph in enumerate(attribute.graphs)]


def _nodes(body: onnx.GraphProto | onnx.FunctionProto, address: Address) -> list[NodeView]:
    nodes = []
    for position, node in enumerate(body.node):
        attributes = node.attribute[:]
        subgraphs = {}
        for index, attribute in enumerate(attributes):
            if attribute.type in _MAY_HOLD_GRAPHS and (
                scopes := read_subgraphs(attribute, (*address, "node", position, "attribute", index))
            ):
                subgraphs[attribute.name] = scopes
        identity = node.name, plain_domain(node.domain), node.op_type, node.overload
        nodes.append(NodeView(position, *identity, node.input[:], node.output[:], attributes, subgraphs))
    return nodes


def _scope(
    graph: onnx.GraphProto,
    address: Address,
    nodes: list[NodeView],
    inputs: list[str],
    constants: list[str],
    outputs: list[str],
) -> Scope:
    if "" in (*inputs, *constants, *outputs):
        raise ConversionError("An input, an output or an initializer has no name. Give it one.")
    defined = {"", *inputs, *constants}
    captured: set[str] = set()
    for node in nodes:
        if not defined.issuperset(reads := node.reads()):
            captured.update(name for name in reads if name not in defined)
        defined.update(node.outputs)
    captured.update(name for name in outputs if name not in defined)
    if bytes in {*map(type, defined), *map(type, captured), *(type(node.name) for node in nodes)}:
        raise NotTextError
    ordered = None if captured.isdisjoint(defined) else _in_order(nodes)
    return Scope(
        graph, address, inputs, outputs, ordered or nodes, defined, captured - defined, bool(ordered)
    )


def _in_order(nodes: list[NodeView]) -> list[NodeView] | None:
    """The nodes, each after those that it reads from; None for a cycle, which a check then reports."""
    order = earliest_first(dependencies(map(NodeView.reads, nodes), (node.outputs for node in nodes)))
    return [nodes[position] for position in order] if len(order) == len(nodes) else None
