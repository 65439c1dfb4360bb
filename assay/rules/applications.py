"""Nodes, grouped by all that an operator's definition can see of them.

A large graph repeats a few dozen patterns, so a rule judges one node of each group, and visits the others
only to report a fault.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from msgspec import UNSET

from assay.protocol.model.operators import Operator
from assay.rules.context import Context, derived
from assay.rules.registry import Fault
from assay.rules.scopes import GraphIndex, Scope
from assay.rules.value_types import shapeless

NodeCheck: TypeAlias = Callable[[int], Iterator[Fault]]


@dataclass(frozen=True)
class Application:
    """Nodes of one scope that apply one operator to the same types, with the same kinds of attributes."""

    graph: GraphIndex
    scope: Scope
    key: str
    operator: Operator | None
    """None when the request has no entry under the key."""
    nodes: list[int]
    types: Mapping[str, str | None]
    """The scope's known value types, as `shapeless` spells them."""

    def faults(self, check: NodeCheck) -> Iterator[Fault]:
        if next(check(self.nodes[0]), None) is not None:
            for index in self.nodes:
                yield from check(index)


@derived
def applications(context: Context) -> list[Application]:
    operators = context.request.operators
    found = []
    for graph in context.graphs.values():
        for scope in graph.scopes:
            types = dict(zip(scope.types, map(shapeless, scope.types.values()), strict=True))
            for nodes in _group(scope, types):
                key = scope.nodes[nodes[0]].operator
                found.append(Application(graph, scope, key, operators.get(key), nodes, types))
    return found


def _group(scope: Scope, types: dict[str, str | None]) -> list[list[int]]:
    if scope.attribute_refs:
        return [[index] for index in range(len(scope.nodes))]
    type_of = (types | {"": "absent"}).get
    groups: dict[object, list[int]] = defaultdict(list)
    for index, node in enumerate(scope.nodes):
        if node.arguments is not UNSET or node.module_state is not UNSET:
            groups[index].append(index)
            continue
        pattern: object = (node.operator, *map(type_of, node.inputs), 0, *map(type_of, node.outputs))
        if attributes := node.attributes:
            pattern = (pattern, *attributes, *map(type, attributes.values()))
        groups[pattern].append(index)
    return list(groups.values())


def in_own_system(application: Application) -> bool:
    """Whether the operator is registered, and of the graph's system. Only then are its nodes judged."""
    operator = application.operator
    return operator is not None and operator.kind == application.graph.document.operator_system.kind
