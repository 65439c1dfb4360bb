"""The steps of one edit, which either all happen or are all undone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import onnx_ir as ir

from assay.graph.declarations import unused_name
from assay.graph.queries import (
    GraphError,
    graphs_in,
    home_of,
    label,
    reads,
    subgraphs,
    topological_order,
    values,
    within,
)


@contextmanager
def transaction(root: ir.Graph, offered: Sequence[ir.Node] = ()) -> Iterator["Transaction"]:
    """`offered` are the new nodes. A refusal disconnects them, since onnx-ir already lists their uses."""
    if not isinstance(root, ir.Graph):
        raise TypeError(f"An edit takes a graph, such as `model.graph`, not a {type(root).__name__}.")
    with ExitStack() as undo:
        undo.callback(_disconnect, root, [node for node in offered if node.graph is None])
        yield (edit := Transaction(root, undo))
        orders = edit.check()
        undo.pop_all()
    edit.finish(orders)


def _disconnect(root: ir.Graph, nodes: Sequence[ir.Node]) -> None:
    """Drop the nodes' inputs and captures, except in a subgraph that the root holds too."""
    live = set(graphs_in(root))
    for node in nodes:
        outer = set(reads(node))
        for inner in (inner for inner in within(node) if inner.graph not in live):
            for index, value in enumerate(inner.inputs):
                if value in outer:
                    inner.replace_input_with(index, None)


class Transaction:
    """Nodes leave, move and change names only in `finish`, so there is little to undo."""

    def __init__(self, root: ir.Graph, undo: ExitStack) -> None:
        self._root, self._undo = root, undo
        self._added: list[ir.Node] = []
        self._removed: dict[ir.Node, None] = {}
        self._touched: dict[ir.Graph, None] = {}
        """The graphs whose order or names may need mending."""
        self._heirs: list[tuple[ir.Value, ir.Value]] = []
        """Pairs of an old value and the new one that takes its name."""

    def graph_of(self, part: ir.Node | ir.Value | ir.Graph) -> ir.Graph:
        """The graph that a node or a value is in, which must be the root or one of its subgraphs."""
        if isinstance(part, ir.Value):
            graph, name = home_of(part), f"The value {part.name!r}"
        elif isinstance(part, ir.Node):
            graph, name = part.graph, f"The node {label(part)}"
        else:
            graph, name = part, f"The subgraph {part.name!r}"
        if graph is None or not self._holds(graph):
            raise GraphError(f"{name} is not part of this graph. Pass the outermost graph that holds it.")
        return graph

    def readers(self, value: ir.Value) -> list[tuple[ir.Node, int]]:
        return [(node, index) for node, index in value.uses() if self._holds(node.graph)]

    def is_needed(self, value: ir.Value) -> bool:
        return value.is_graph_output() or bool(self.readers(value))

    def add(self, graph: ir.Graph, node: ir.Node, after: ir.Node | None) -> None:
        """With no node to follow, the new one comes first."""
        if node.graph is not None:
            raise GraphError(f"{label(node)} is already in a graph. Make a new node.")
        nested = list(_holders([node]))
        if any(self._holds(body) for body, _ in nested) or len(dict(nested)) < len(nested):
            raise GraphError(f"A subgraph of {label(node)} would be held twice. Give the node a clone.")
        for value in node.outputs:
            if value.name is None:
                value.name = self._fresh(node.op_type.lower())
        if nested:
            self._owners.update(nested)
        if after is not None:
            graph.insert_after(after, node)
        elif len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        self._undo.callback(graph.remove, node)
        self._added.append(node)
        self._touched[graph] = None
        self._touched.update((home, None) for value in reads(node) if (home := home_of(value)) is not None)

    def remove(self, node: ir.Node) -> None:
        self._removed[node] = None
        for inner in within(node):
            for index, value in enumerate(inner.inputs):
                if value is not None:
                    self.connect(inner, index, None)

    def connect(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        if value is not None:
            self._require_visible(value, node)
            if value.producer() is not None or value.graph is not node.graph:
                self._touched[self.graph_of(value)] = None
        self._undo.callback(node.replace_input_with, index, node.inputs[index])
        node.replace_input_with(index, value)

    def redirect(self, old: ir.Value, new: ir.Value, *, spare: ir.Node | None = None) -> None:
        """Give all of a value's readers, but for `spare`, the new value. A graph's output keeps its name."""
        spared = set() if spare is None else set(within(spare))
        for node, index in self.readers(old):
            if node not in spared:
                self.connect(node, index, new)
        if not old.is_graph_output():
            return
        graph = self.graph_of(old)
        if new.producer() is None or new.graph is not graph or new.is_graph_output():
            # That value's own name is part of an interface, or of another graph.
            self.add(graph, identity := ir.Node("", "Identity", [new]), graph[-1] if len(graph) else None)
            self._undo.callback(identity.replace_input_with, 0, None)
            new = identity.outputs[0]
        for place, output in enumerate(graph.outputs):
            if output is old:
                graph.outputs[place] = new
                self._undo.callback(graph.outputs.__setitem__, place, old)
        self._touched[graph] = None
        self.inherit(old, new)

    def inherit(self, old: ir.Value, new: ir.Value) -> None:
        self._heirs.append((old, new))

    def check(self) -> dict[ir.Graph, list[ir.Node]]:
        """The order that each touched graph will have. Raises `GraphError` if the edit leaves a defect."""
        for node in self._removed:
            for value in filter(self.is_needed, node.outputs):
                readers = [label(reader) for reader, _ in self.readers(value)]
                raise GraphError(
                    f"{label(node)} cannot go: {readers[0] if readers else 'the graph output'} still needs "
                    f"{value.name!r}. Replace its uses first."
                )
        for node in self._added:
            for inner in within(node):
                for operand in inner.inputs:
                    if operand is not None:
                        self._require_visible(operand, inner)
        for graph in dict.fromkeys(map(self.graph_of, self._added)):
            self._require_free_names(graph)
        return {graph: topological_order(graph) for graph in self._touched}

    def finish(self, orders: dict[ir.Graph, list[ir.Node]]) -> None:
        for graph, order in orders.items():
            if order != list(graph):
                graph.extend(order)
        for old, new in dict.fromkeys(self._heirs):
            new.type = old.type if new.type is None else new.type
            if new.shape is None and old.shape is not None:
                new.shape = old.shape.copy()
            if old.name and (producer := old.producer()) is not None:
                new.name = old.name
                if producer not in self._removed:
                    old.name = self._fresh(old.name)
        by_graph: dict[ir.Graph, list[ir.Node]] = {}
        for node in self._removed:
            by_graph.setdefault(self.graph_of(node), []).append(node)
        for graph, nodes in by_graph.items():
            graph.remove(nodes)
        if orders and self._owners:
            self._uncover(self._root, frozenset())

    @cached_property
    def _owners(self) -> dict[ir.Graph, ir.Node]:
        """The node that holds each subgraph, which onnx-ir does not record."""
        return dict(_holders(self._root))

    @cached_property
    def _names(self) -> set[str | None]:
        return {value.name for graph in graphs_in(self._root) for value in values(graph)}

    def _fresh(self, stem: str) -> str:
        # Counting up from 1 each time would make a large batch quadratic.
        self._names.add(name := unused_name(f"{stem}_{len(self._names)}", self._names))
        return name

    def _holds(self, graph: ir.Graph | None) -> bool:
        return graph is self._root or (graph is not None and graph in self._owners)

    def _require_visible(self, value: ir.Value, reader: ir.Node) -> None:
        home, graph = home_of(value), reader.graph
        while graph is not home and graph in self._owners:
            graph = self._owners[graph].graph
        if home is None or graph is not home or not value.name:
            raise GraphError(
                f"{label(reader)} cannot read {value.name!r}: neither its graph nor an enclosing one defines "
                "that value. Add it as an input, an initializer or a named output of a node."
            )

    def _require_free_names(self, graph: ir.Graph) -> None:
        added, heirs = set(self._added), {new for old, new in self._heirs if old.name}
        staying = [node for node in graph if node not in self._removed and node not in added]
        taken = {("node", node.name) for node in staying}
        taken.update(("value", value.name) for value in [*graph.inputs, *graph.initializers.values()])
        taken.update(("value", value.name) for node in staying for value in node.outputs)
        taken.update(("value", old.name) for old, _ in self._heirs if old.graph is graph)
        for node in (node for node in self._added if node.graph is graph):
            results = [("value", value.name) for value in node.outputs if value not in heirs]
            for kind, name in [("node", node.name), *results]:
                if name and (kind, name) in taken:
                    raise GraphError(
                        f"The graph already has a {kind} {name!r}. Give the new one another name."
                    )
                taken.add((kind, name))

    def _uncover(self, graph: ir.Graph, outer: frozenset[str | None]) -> None:
        """Rename what hides an outer value. A subgraph's names are no interface: its ports go by position."""
        own = values(graph)
        for value in own:
            if value.name and value.name in outer:
                self._names.update(outer)
                value.name = self._fresh(value.name)
        if bodies := [body for node in graph for body in subgraphs(node)]:
            visible = outer.union(value.name for value in own)
            for body in bodies:
                self._uncover(body, visible)


def _holders(nodes: Iterable[ir.Node]) -> Iterator[tuple[ir.Graph, ir.Node]]:
    for node in nodes:
        for body in subgraphs(node):
            yield body, node
            yield from _holders(body)
