"""Edits that leave a valid graph valid, or raise `GraphError` and change nothing.

Each takes the outermost graph, a model's or a function's, and reaches into its subgraphs.
"""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from assay.graph.queries import GraphError, graphs_in, label, nodes_between, subgraphs, values, within
from assay.graph.transaction import Transaction, transaction


def insert_node(graph: ir.Graph, node: ir.Node, *, into: ir.Graph | None = None) -> ir.Node:
    """Add a node at the end of the graph, or of its subgraph `into`, and return it."""
    with transaction(graph, [node]) as edit:
        target = graph if into is None else edit.graph_of(into)
        edit.add(target, node, target[-1] if len(target) else None)
    return node


def remove_nodes(graph: ir.Graph, nodes: ir.Node | Iterable[ir.Node]) -> None:
    """Remove a node or several, with their edges. Nothing that stays may need their outputs."""
    with transaction(graph) as edit:
        for node in [nodes] if isinstance(nodes, ir.Node) else list(nodes):
            edit.graph_of(node)
            edit.remove(node)


def replace_node(graph: ir.Graph, old: ir.Node, new: ir.Node) -> ir.Node:
    """Put `new` in the place of `old`, and return it. Its outputs take over by position."""
    return replace_node_groups(graph, [([old], new)])[0]


def replace_node_groups(
    graph: ir.Graph, groups: Iterable[tuple[Sequence[ir.Node], ir.Node]]
) -> list[ir.Node]:
    """Replace each of some disjoint groups by one node, and return the new nodes.

    A group's results are the outputs that are needed outside it, and all those of its last node. The new
    node's outputs take over their readers and names, in order, and their types and shapes where it has none.
    """
    listed = [(list(members), new) for members, new in groups]
    with transaction(graph, [new for _, new in listed]) as edit:
        everyone = [node for members, _ in listed for node in members]
        if len(set(everyone)) < len(everyone):
            raise GraphError("A node is listed twice among the groups to replace. List each once.")
        for members, new in listed:
            if len(homes := set(map(edit.graph_of, members))) != 1:
                raise GraphError("A group to replace needs at least one node, and all in the same graph.")
            if new.name is None:
                new.name = members[-1].name
            edit.add(homes.pop(), new, members[-1])
        # With every new node in place, one group's replacement counts as a reader of another group.
        results = [_results(edit, members) for members, _ in listed]
        for node in everyone:
            edit.remove(node)
        for olds, (_, new) in zip(results, listed, strict=True):
            for old, heir in zip(olds, new.outputs, strict=False):
                edit.redirect(old, heir)
                edit.inherit(old, heir)
    return [new for _, new in listed]


def insert_on_edge(graph: ir.Graph, value: ir.Value, node: ir.Node) -> ir.Value:
    """Pass a value through a node on its way to all its readers, and return the node's first output.

    The value becomes the node's first input, unless it is among its inputs already.
    """
    with transaction(graph, [node]) as edit:
        if not node.outputs or (value not in node.inputs and node.inputs and node.inputs[0] is not None):
            raise GraphError(f"{label(node)} needs an output, and {value.name!r} or None as its first input.")
        edit.add(edit.graph_of(value), node, value.producer())
        edit.redirect(value, node.outputs[0], spare=node)
        if value not in node.inputs:
            node.resize_inputs(max(len(node.inputs), 1))
            edit.connect(node, 0, value)
    return node.outputs[0]


def replace_input(graph: ir.Graph, node: ir.Node, index: int, value: ir.Value | None) -> ir.Value | None:
    """Set one input of a node, and return what was there. None leaves the input out."""
    with transaction(graph) as edit:
        edit.graph_of(node)
        if not 0 <= index < len(node.inputs):
            raise GraphError(f"{label(node)} has {len(node.inputs)} inputs, so none has the index {index}.")
        old = node.inputs[index]
        edit.connect(node, index, value)
    return old


def replace_all_uses(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    """Make every reader of `old` read `new`: nodes, subgraphs and the graph's outputs."""
    with transaction(graph) as edit:
        edit.graph_of(old)
        edit.graph_of(new)
        if new is not old:
            edit.redirect(old, new)


def splice(graph: ir.Graph, nodes: Iterable[ir.Node], replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Add nodes, in any order, and then make all readers of each key read its replacement.

    The new nodes count as readers, except one that gives the replacement itself. What is no longer read stays
    until `collect_orphans`.
    """
    with transaction(graph, listed := list(nodes)) as edit:
        for node in listed:
            edit.add(graph, node, graph[-1] if len(graph) else None)
        added = set(listed)
        for old, new in replacements.items():
            edit.graph_of(old)
            edit.graph_of(new)
            if new is not old:
                edit.redirect(old, new, spare=new.producer() if new.producer() in added else None)


def collect_orphans(graph: ir.Graph, *, initializers: bool = False) -> list[ir.Node]:
    """Remove the nodes that no output needs, in subgraphs too, and return them.

    Nodes outside the graph stop reading its values. With `initializers`, unread initializers go as well,
    unless they are inputs or outputs.
    """
    with transaction(graph) as edit:
        orphans = _remove_unneeded(edit, graph)
    live = dict.fromkeys(graphs_in(graph))
    for body in live:
        for value in values(body):
            for node, index in value.uses():
                if node.graph not in live:
                    node.replace_input_with(index, None)
        for name, value in list(body.initializers.items()) if initializers else ():
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del body.initializers[name]
    return orphans


def _results(edit: Transaction, members: Sequence[ir.Node]) -> list[ir.Value]:
    inside = {inner for node in members for inner in within(node)}
    return [
        value
        for node in members
        for value in node.outputs
        if node is members[-1]
        or value.is_graph_output()
        or any(reader not in inside for reader, _ in edit.readers(value))
    ]


def _remove_unneeded(edit: Transaction, graph: ir.Graph) -> list[ir.Node]:
    # Subgraphs come first, because an orphan there may be all that reads an outer value.
    inner = {node: [n for body in subgraphs(node) for n in _remove_unneeded(edit, body)] for node in graph}
    needed = set(nodes_between((), graph.outputs))
    for node in graph:
        if node not in needed:
            edit.remove(node)
    return [orphan for node in graph for orphan in (inner[node] if node in needed else [node])]
