"""Find every structural defect of a graph. Operators' types and attributes are not judged here."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import onnx_ir as ir

from assay.graph.declarations import MAX_OPSET, effective_opset, find_function, is_usable_opset
from assay.graph.queries import home_of, label, predecessors, subgraphs, values
from assay.onnx_walk import plain_domain
from assay.text import some

_Vertex = TypeVar("_Vertex", bound=Hashable)


@dataclass(frozen=True)
class Defect:
    kind: str
    """One of the kinds that docs/reference/graph.md lists."""
    message: str
    node: ir.Node | None = None
    value: ir.Value | None = None

    def __repr__(self) -> str:
        # onnx-ir's own text for a value shows the elements of a small weight.
        return f"Defect({self.kind!r}, {self.message!r})"


def validate(model: ir.Model | ir.Function | ir.Graph) -> list[Defect]:
    """Every defect, in subgraphs too; empty for a valid graph. A model adds its opsets and functions."""
    if not isinstance(model, ir.Model):
        return list(_Check(model if isinstance(model, ir.Graph) else model.graph).defects())
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    checks = [_Check(body) for body in bodies]
    defects = [defect for check in checks for defect in check.defects()]
    return [*defects, *_opset_defects(model, checks), *_call_defects(model, checks)]


class _Check:
    def __init__(self, root: ir.Graph) -> None:
        self.root = root
        self.nodes: list[ir.Node] = []
        self._graphs = {root}
        self._defined: list[ir.Value] = []

    def defects(self) -> Iterator[Defect]:
        yield from self._graph(self.root, frozenset(), {})
        for value in self._defined:
            for node, _ in value.uses():
                if node.graph not in self._graphs:
                    message = f"{label(node)} is not in the graph, and still reads {value.name!r}."
                    yield Defect("stale_use", f"{message} Insert it, or call collect_orphans.", node, value)

    def _graph(
        self, graph: ir.Graph, enclosing: frozenset[ir.Graph], outer: Mapping[str | None, ir.Value]
    ) -> Iterator[Defect]:
        self._defined += (own := values(graph))
        yield from _name_defects(graph, own, outer)
        yield from _interface_defects(graph)
        scopes = enclosing | {graph}
        named = {**outer, **{value.name: value for value in [*graph.inputs, *graph.initializers.values()]}}
        for node in graph:
            self.nodes.append(node)
            yield from _input_defects(node, scopes, named)
            for body in subgraphs(node):
                if body in self._graphs:
                    message = f"A subgraph of {label(node)} is held twice. Give each holder its own clone."
                    yield Defect("shared_subgraph", message, node)
                else:
                    self._graphs.add(body)
                    yield from self._graph(body, scopes, named)
            named.update((value.name, value) for value in node.outputs)
        yield from _order_defects(graph)


def _name_defects(
    graph: ir.Graph, own: list[ir.Value], outer: Mapping[str | None, ir.Value]
) -> Iterator[Defect]:
    seen: set[str] = set()
    for value in own:
        name, node = value.name, value.producer()
        if not name:
            # An optional output that is left out has no name, and no reader.
            if node is None or value.uses() or value.is_graph_output():
                what = "An input" if node is None else f"An output of {label(node)}"
                yield Defect("unnamed_value", f"{what} has no name. Give it one.", node, value)
        elif name in seen or (node is not None and name in outer):
            yield Defect("duplicate_name", f"Two values are called {name!r}. Rename one.", node, value)
        seen.add(name or "")
    counts: Counter[str | None] = Counter()
    for node in graph:
        counts[node.name] += 1
        if node.name and counts[node.name] > 1:
            yield Defect("duplicate_name", f"Two nodes are called {node.name!r}. Rename one.", node)


def _interface_defects(graph: ir.Graph) -> Iterator[Defect]:
    for value, count in Counter(graph.inputs).items():
        if count > 1:
            yield Defect("bad_input", f"The input {value.name!r} is listed {count} times.", value=value)
    for value in dict.fromkeys([*graph.inputs, *graph.initializers.values()]):
        if (node := value.producer()) is not None:
            message = f"{value.name!r} is given to the graph, and {label(node)} produces it too."
            yield Defect("bad_input", message, node, value)
        if value.is_initializer() and value.const_value is None:
            message = f"The initializer {value.name!r} has no tensor. Set its const_value."
            yield Defect("bad_initializer", message, value=value)
    for value in dict.fromkeys(graph.outputs):
        if home_of(value) is not graph:
            message = f"The output {value.name!r} is not defined by its graph. Add a node that produces it."
            yield Defect("undefined_output", message, value=value)


def _input_defects(
    node: ir.Node, scopes: frozenset[ir.Graph], named: Mapping[str | None, ir.Value]
) -> Iterator[Defect]:
    for value in dict.fromkeys(value for value in node.inputs if value is not None):
        subject, home = f"{label(node)} reads {value.name!r}", home_of(value)
        if home is None:
            yield Defect("undefined_value", f"{subject}, which nothing defines.", node, value)
        elif home not in scopes:
            yield Defect("out_of_scope", f"{subject}, which no enclosing graph defines.", node, value)
        elif home is not node.graph and home_of(named.get(value.name, value)) is not home:
            message = f"{subject}, and an inner value of that name hides it. Rename one."
            yield Defect("out_of_scope", message, node, value)


def _order_defects(graph: ir.Graph) -> Iterator[Defect]:
    places = {node: place for place, node in enumerate(graph)}
    needs = {node: [other for other in predecessors(node) if other in places] for node in graph}
    early = [node for node in graph if any(places[other] >= places[node] for other in needs[node])]
    cyclic: set[ir.Node] = set()
    for cycle in _cycles(needs) if early else ():
        cyclic.update(cycle)
        yield Defect("cycle", f"These nodes form a cycle: {some(map(label, cycle))}.", cycle[0])
    for node in early:
        if node not in cyclic:
            yield Defect(
                "unsorted", f"{label(node)} comes before a node that it needs. Sort the graph.", node
            )


def _cycles(needs: Mapping[_Vertex, Iterable[_Vertex]]) -> Iterator[list[_Vertex]]:
    """Cycles that share no vertex, and without which none is left."""
    left = dict(needs)
    while True:
        try:
            TopologicalSorter(left).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][:-1]
        yield cycle
        left.update(dict.fromkeys(cycle, ()))


def _opset_defects(model: ir.Model, checks: list[_Check]) -> Iterator[Defect]:
    for check in checks:
        for domain, version in check.root.opset_imports.items():
            if not is_usable_opset(version):
                message = f"The domain {domain!r} is imported at {version}. Use 1 to {MAX_OPSET}."
                yield Defect("bad_opset", message)
        reported = set(map(plain_domain, check.root.opset_imports))
        for node in check.nodes:
            if node.domain not in reported and effective_opset(model, node) is None:
                reported.add(node.domain)
                message = f"{label(node)} is of the domain {node.domain!r}, which is not imported."
                yield Defect("bad_opset", message, node)


def _call_defects(model: ir.Model, checks: list[_Check]) -> Iterator[Defect]:
    local = {(plain_domain(domain), name) for domain, name, _ in model.functions}
    callees: dict[ir.Function | None, list[ir.Function]] = {}
    for caller, check in zip([None, *model.functions.values()], checks, strict=True):
        for node in (node for node in check.nodes if (node.domain, node.op_type) in local):
            if (function := find_function(model, node)) is None:
                message = f"{label(node)} calls the overload {node.overload!r}, which {node.op_type} lacks."
                yield Defect("bad_call", message, node)
                continue
            callees.setdefault(caller, []).append(function)
            if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
                message = f"{label(node)} has more inputs or outputs than the function {function.name}."
                yield Defect("bad_call", message, node)
    for cycle in _cycles(callees):
        names = some(function.name for function in cycle if function is not None)
        yield Defect("cycle", f"These functions call each other, or themselves: {names}.")
