"""The nodes of a graph document at every depth: how a target names them, and what each one needs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from assay.protocol.model.graph import Node
from assay.rules.scopes import GIVEN, GraphIndex, Scope

NODE_PATH = "/graph/node/"
_IS_PATH = re.compile(f"{NODE_PATH}(0|[1-9][0-9]{{0,15}})").fullmatch


class Site(NamedTuple):
    """A node. One that holds subgraphs is two vertices, with the nested nodes between them."""

    scope: Scope
    position: int
    entering: bool = False

    @property
    def node(self) -> Node:
        return self.scope.nodes[self.position]

    @property
    def children(self) -> list[Scope]:
        return self.scope.children.get(self.position, [])

    def __str__(self) -> str:
        return self.scope.label(self.position)


class NodeFlow:
    def __init__(self, graph: GraphIndex) -> None:
        self.graph = graph

    @cached_property
    def by_name(self) -> dict[str, list[Site]]:
        """A name in the main graph hides the same name further in."""
        named: dict[str, list[Site]] = defaultdict(list)
        for scope in self.graph.scopes:
            for position, node in enumerate(scope.nodes):
                if node.name:
                    named[node.name].append(Site(scope, position))
        main = self.graph.main
        return {
            name: [site for site in sites if site.scope is main] or sites for name, sites in named.items()
        }

    def find(self, name: str) -> list[Site]:
        """The nodes that a name or a path may mean."""
        if (path := _IS_PATH(name)) and int(path[1]) < len(self.graph.main.nodes):
            return [Site(self.graph.main, int(path[1]))]
        return self.by_name.get(name, [])

    def select(self, names: Iterable[str]) -> list[Site] | None:
        """The named nodes with all that is nested in them. None unless each name means one node."""
        found = [self.find(name) for name in names]
        if any(len(sites) != 1 for sites in found):
            return None
        return list(dict.fromkeys(inner for (site,) in found for inner in _with_nested(site)))

    @cached_property
    def holders(self) -> dict[Scope, Site]:
        """For each subgraph, the vertex that hands it its inputs."""
        return {
            child: Site(scope, position, entering=True)
            for scope in self.graph.scopes
            for position, children in scope.children.items()
            for child in children
        }

    def needs(self, site: Site) -> Iterator[Site]:
        """The vertices whose results it reads."""
        if site.children and not site.entering:
            yield site._replace(entering=True)
            for child in site.children:
                yield from (Site(child, position) for position in range(len(child.nodes)))
        for scope, name in reads(site):
            if (position := scope.producers[name]) != GIVEN:
                yield Site(scope, position)
            elif scope in self.holders:
                yield self.holders[scope]


def reads(site: Site) -> Iterator[tuple[Scope, str]]:
    """Each value that a vertex reads, with the scope that defines it."""
    if site.children and not site.entering:
        wanted = [(child, name) for child in site.children for name in output_names(child)]
    else:
        wanted = [(site.scope, name) for name in site.node.inputs]
    for start, name in wanted:
        scope: Scope | None = start
        while scope is not None and name not in scope.producers:
            scope = scope.parent
        if scope is not None:
            yield scope, name


def output_names(scope: Scope) -> list[str]:
    return [value if isinstance(value, str) else value.name for value in scope.owner.outputs]


def vertices(scope: Scope) -> Iterator[Site]:
    """Those of a scope, at every depth."""
    for position in range(len(scope.nodes)):
        yield from _with_nested(Site(scope, position))


def _with_nested(site: Site) -> Iterator[Site]:
    if site.children:
        yield site._replace(entering=True)
    for child in site.children:
        yield from vertices(child)
    yield site
