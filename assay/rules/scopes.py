"""An index of a graph document, made in one pass over its nodes, so that no rule has to make its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from assay.protocol.findings import Place, quote
from assay.protocol.model import graph as model
from assay.protocol.model.graph import Attribute, Graph, GraphDocument, LocalFunction, Node, ValueType

GIVEN = -1
"""Stands for the producer of an input or an initializer."""

_LEAVES = frozenset(
    (
        model.IntAttribute,
        model.IntsAttribute,
        model.FloatAttribute,
        model.FloatsAttribute,
        model.StringAttribute,
    )
)


class Read(NamedTuple):
    name: str
    at: Place
    node: int
    """The node that reads it, itself or through a subgraph. Past the last node for an output."""


@dataclass(eq=False)
class Scope:
    """One list of nodes with its own value names: a main graph, a subgraph or a local function."""

    at: Place
    owner: Graph | LocalFunction
    parent: Scope | None = None
    function: LocalFunction | None = None
    """The local function that it is, or lies in."""
    producers: dict[str, int] = field(default_factory=dict)
    """For each value defined here, its node's index or GIVEN."""
    children: dict[int, list[Scope]] = field(default_factory=lambda: defaultdict(list))
    """Subgraphs, by the index of their node."""
    free_reads: list[Read] = field(default_factory=list)
    """Reads left to an enclosing scope. With no parent, they are of values that do not exist."""
    early_reads: list[Read] = field(default_factory=list)
    """Reads of a value that this scope defines only later."""
    redefinitions: list[tuple[str, Place]] = field(default_factory=list)
    tensors: list[tuple[model.Tensor, Place]] = field(default_factory=list)
    """Initializers and attribute tensors, the halves of sparse ones included."""
    sparse_tensors: list[tuple[model.SparseTensor, Place]] = field(default_factory=list)
    attribute_refs: list[tuple[model.RefAttribute, Place]] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return self.owner.nodes

    def node_at(self, index: int) -> Place:
        return (*self.at, "nodes", index)

    def label(self, index: int) -> str:
        """A node in words, for a message."""
        node = self.nodes[index]
        return f"node {quote(node.name)}" if node.name else f"node {index} ({quote(node.operator)})"

    def reads(self, index: int) -> list[str]:
        """The values that a node needs: its inputs, and what its subgraphs capture."""
        captured = (read.name for child in self.children.get(index, ()) for read in child.free_reads)
        return [name for name in (*self.nodes[index].inputs, *captured) if name]

    @cached_property
    def dependencies(self) -> dict[int, list[int]]:
        """For each node, the nodes of this scope whose outputs it needs."""
        return {
            index: [source for name in self.reads(index) if (source := self.producers.get(name, GIVEN)) >= 0]
            for index in range(len(self.nodes))
        }

    def declarations(self) -> Iterator[tuple[str, list[tuple[str, ValueType]]]]:
        """Each list that states types, by its key, as names with their types."""
        graph = self.owner
        if isinstance(graph, Graph):
            yield "inputs", [(value.name, value.type) for value in graph.inputs]
            yield "initializers", [(tensor.name, tensor.type) for tensor in graph.initializers]
            yield "sparse_initializers", [_as_dense(sparse) for sparse in graph.sparse_initializers]
            yield "outputs", [(value.name, value.type) for value in graph.outputs]
            yield "values", [(value.name, value.type) for value in graph.values]

    @cached_property
    def types(self) -> dict[str, ValueType]:
        """The first declared type of each value that is defined or captured here. Nothing is inferred."""
        types: dict[str, ValueType] = {}
        for _, declared in reversed(list(self.declarations())):
            types.update(reversed(declared))
        return types | self.captured_types

    @cached_property
    def captured_types(self) -> dict[str, ValueType]:
        outer = self.parent.types if self.parent else {}
        return {read.name: outer[read.name] for read in self.free_reads if read.name in outer}

    def is_output(self, read: Read) -> bool:
        return read.at[:-1] == (*self.at, "outputs")

    def sees(self, name: str) -> bool:
        return name in self.producers or (self.parent is not None and self.parent.sees(name))

    def walk(self) -> Iterator[Scope]:
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.walk()


@dataclass(frozen=True, eq=False)
class GraphIndex:
    file: str
    document: GraphDocument
    main: Scope
    functions: list[Scope]
    """One for each local function, in order."""

    @cached_property
    def scopes(self) -> list[Scope]:
        return [scope for root in (self.main, *self.functions) for scope in root.walk()]


def index_graph(file: str, document: GraphDocument) -> GraphIndex:
    functions = [
        _index(Scope(("objects", file, "functions", position), function, function=function))
        for position, function in enumerate(document.functions)
    ]
    return GraphIndex(file, document, _index(Scope(("objects", file, "graph"), document.graph)), functions)


def _as_dense(sparse: model.SparseTensor) -> tuple[str, str]:
    element = sparse.values.type.partition("[")[0]
    return sparse.values.name, f"{element}[{','.join(map(str, sparse.shape))}]"


def _index(scope: Scope) -> Scope:
    """While this runs, the enclosing scopes hold just the values that the subgraph may see."""
    owner, end = scope.owner, len(scope.nodes)
    # The empty name stands for an absent value. Defining it spares a test of every name.
    scope.producers[""] = GIVEN
    if isinstance(owner, Graph):
        _define_given_values(scope, owner)
        unresolved = _index_nodes(scope)
        outputs = [value.name for value in owner.outputs]
    else:
        scope.producers.update(dict.fromkeys(owner.inputs, GIVEN))
        unresolved = _index_nodes(scope)
        unresolved += _index_attributes(
            scope, owner.attribute_defaults, (*scope.at, "attribute_defaults"), end
        )
        outputs = owner.outputs
    for position, name in enumerate(outputs):
        if name not in scope.producers:
            unresolved.append(Read(name, (*scope.at, "outputs", position), end))
    del scope.producers[""]
    _resolve(scope, unresolved)
    return scope


def _define_given_values(scope: Scope, graph: Graph) -> None:
    constants = [
        (tensor, (*scope.at, "initializers", index)) for index, tensor in enumerate(graph.initializers)
    ]
    scope.tensors += constants
    for index, sparse in enumerate(graph.sparse_initializers):
        at = (*scope.at, "sparse_initializers", index)
        _add_sparse(scope, sparse, at)
        constants.append((sparse.values, (*at, "values")))
    for tensor, place in constants:
        if tensor.name and tensor.name in scope.producers:
            scope.redefinitions.append((tensor.name, (*place, "name")))
        scope.producers[tensor.name] = GIVEN
    # An input may share its name with an initializer, which is then its default.
    scope.producers.update((value.name, GIVEN) for value in graph.inputs)


def _index_nodes(scope: Scope) -> list[Read]:
    """The hot loop. Returns the reads of names that were not yet defined here."""
    producers = scope.producers
    unresolved: list[Read] = []
    for index, node in enumerate(scope.nodes):
        for name in node.inputs:
            if name not in producers:
                unresolved += _undefined_inputs(scope, index)
                break
        if node.attributes and not _LEAVES.issuperset(map(type, node.attributes.values())):
            unresolved += _index_attributes(
                scope, node.attributes, (*scope.node_at(index), "attributes"), index
            )
        for position, name in enumerate(node.outputs):
            if name not in producers:
                producers[name] = index
            elif name:
                scope.redefinitions.append((name, (*scope.node_at(index), "outputs", position)))
    return unresolved


def _undefined_inputs(scope: Scope, index: int) -> Iterator[Read]:
    for position, name in enumerate(scope.nodes[index].inputs):
        if name not in scope.producers:
            yield Read(name, (*scope.node_at(index), "inputs", position), index)


def _index_attributes(scope: Scope, attributes: Mapping[str, Attribute], at: Place, node: int) -> list[Read]:
    unresolved: list[Read] = []
    for name, attribute in attributes.items():
        if isinstance(attribute, model.RefAttribute):
            scope.attribute_refs.append((attribute, (*at, name)))
            continue
        for value, place in _held_values(attribute.value, (*at, name, "value")):
            if isinstance(value, model.Tensor):
                scope.tensors.append((value, place))
            elif isinstance(value, model.SparseTensor):
                _add_sparse(scope, value, place)
            elif isinstance(value, Graph):
                child = _index(Scope(place, value, scope, scope.function))
                scope.children[node].append(child)
                free = (read for read in child.free_reads if read.name not in scope.producers)
                unresolved += (read._replace(node=node) for read in free)
    return unresolved


def _held_values(value: object, at: Place) -> list[tuple[object, Place]]:
    if not isinstance(value, list):
        return [(value, at)]
    holds_records = value and isinstance(value[0], model.Tensor | model.SparseTensor | Graph)
    return [(item, (*at, index)) for index, item in enumerate(value)] if holds_records else []


def _add_sparse(scope: Scope, sparse: model.SparseTensor, at: Place) -> None:
    scope.sparse_tensors.append((sparse, at))
    scope.tensors += [(sparse.values, (*at, "values")), (sparse.indices, (*at, "indices"))]


def _resolve(scope: Scope, unresolved: list[Read]) -> None:
    parent = scope.parent
    for read in unresolved:
        is_early = read.name in scope.producers and not (parent and parent.sees(read.name))
        (scope.early_reads if is_early else scope.free_reads).append(read)
    if parent is None:
        return
    # As in ONNX, a subgraph's inputs and initializers may hide an outer name, and its nodes may not.
    for name, index in scope.producers.items():
        if index != GIVEN and parent.sees(name):
            position = scope.nodes[index].outputs.index(name)
            scope.redefinitions.append((name, (*scope.node_at(index), "outputs", position)))
