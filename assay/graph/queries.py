"""The edges of an onnx-ir graph, with captured values counted as inputs of the node that holds the subgraph.

Every answer is in the order of the graph, so it does not depend on the order of earlier edits.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import onnx_ir as ir

from assay.errors import InvalidModelError
from assay.text import some
from assay.topological import earliest_first


class GraphError(InvalidModelError):
    """A graph has a cycle, or an edit would leave it with a defect."""


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    """The graphs that a node holds directly."""
    for attribute in node.attributes.values():
        if isinstance(attribute.value, ir.Graph):
            yield attribute.value
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.value or ()


def within(node: ir.Node) -> Iterator[ir.Node]:
    """A node, and then every node of its subgraphs."""
    yield node
    for body in subgraphs(node):
        for inner in body:
            yield from within(inner)


def graphs_in(graph: ir.Graph) -> Iterator[ir.Graph]:
    """A graph and all its subgraphs, each before those that it holds."""
    yield graph
    for node in graph:
        for body in subgraphs(node):
            yield from graphs_in(body)


def values(graph: ir.Graph) -> list[ir.Value]:
    """The values that a graph itself defines: its inputs, its initializers and its nodes' outputs."""
    results = (value for node in graph for value in node.outputs)
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results]))


def captured_values(node: ir.Node) -> list[ir.Value]:
    """The outer values that a node's subgraphs read or return, at any depth."""
    captured: dict[ir.Value, None] = {}
    for body in subgraphs(node):
        own = set(values(body))
        read = [*(value for inner in body for value in reads(inner)), *body.outputs]
        captured.update((value, None) for value in read if value not in own)
    return list(captured)


def reads(node: ir.Node) -> list[ir.Value]:
    """The distinct values that a node needs: its inputs, and then its captured values."""
    return [value for value in dict.fromkeys([*node.inputs, *captured_values(node)]) if value is not None]


def uses(value: ir.Value) -> list[tuple[ir.Node, int]]:
    """Each input slot that reads a value, as `(node, index)`, in subgraphs too."""
    return [
        (inner, index)
        for node in consumers(value)
        for inner in within(node)
        for index, operand in enumerate(inner.inputs)
        if operand is value
    ]


def consumers(value: ir.Value) -> list[ir.Node]:
    """The nodes of a value's own graph that read it, themselves or in a subgraph."""
    return _readers(home_of(value), [value])


def predecessors(node: ir.Node) -> list[ir.Node]:
    """The nodes that produce what a node reads, in the order of `reads`."""
    producers = dict.fromkeys(value.producer() for value in reads(node))
    return [producer for producer in producers if producer is not None and producer.graph is not None]


def successors(node: ir.Node) -> list[ir.Node]:
    """The consumers of a node's outputs."""
    return _readers(node.graph, node.outputs)


def nodes_between(inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that compute `outputs` when `inputs` are given, each after those that it needs."""
    seen, found = set(inputs), []
    pending = list(outputs)
    while pending:
        value = pending.pop()
        node = None if value in seen else value.producer()
        if node is not None and node.graph is not None:
            seen.update(node.outputs)
            found.append(node)
            pending.extend(reads(node))
    wanted = set(found)
    graphs = dict.fromkeys(node.graph for node in found if node.graph is not None)
    return _sorted([node for graph in graphs for node in graph if node in wanted])


def topological_order(graph: ir.Graph) -> list[ir.Node]:
    """A graph's own nodes, each after those that it needs. Of the nodes that are ready, the earliest is next.

    The graph is not changed. Raises `GraphError` for a cycle.
    """
    return _sorted(list(graph))


def home_of(value: ir.Value) -> ir.Graph | None:
    """The graph that defines a value. `Value.graph` names a graph that only returns it, too."""
    if (producer := value.producer()) is not None:
        return producer.graph
    return value.graph if value.is_graph_input() or value.is_initializer() else None


def label(node: ir.Node) -> str:
    """How a message names a node. Many exporters name only the values."""
    result = next((value.name for value in node.outputs if value.name), None)
    return node.name or (f"{node.op_type}({result})" if result else node.op_type)


def _readers(graph: ir.Graph | None, read: Collection[ir.Value]) -> list[ir.Node]:
    # onnx-ir lists a use from the moment a node is made, and after it has left its graph.
    direct = {node for value in read for node, _ in value.uses() if node.graph is not None}
    if graph is None or not direct:
        return []
    if any(node.graph is not graph for node in direct):
        return [node for node in graph if not direct.isdisjoint(within(node))]
    return list(direct if len(direct) == 1 else islice(filter(direct.__contains__, graph), len(direct)))


def _sorted(nodes: list[ir.Node]) -> list[ir.Node]:
    places = {node: place for place, node in enumerate(nodes)}
    needs = [[places[other] for other in predecessors(node) if other in places] for node in nodes]
    order = earliest_first(needs)
    if stuck := sorted(set(places.values()).difference(order)):
        names = some(label(nodes[place]) for place in stuck)
        raise GraphError(f"These nodes lie on a cycle or wait for one: {names}. Remove an edge of the cycle.")
    return [nodes[place] for place in order]
