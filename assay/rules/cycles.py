"""Cycles in a directed graph, in linear time and without recursion. An edge to no key is ignored."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from assay.protocol.findings import quote

_Vertex = TypeVar("_Vertex", bound=Hashable)
_LONGEST_ROUTE = 8


def cycles(edges: Mapping[_Vertex, Iterable[_Vertex]]) -> Iterator[list[_Vertex]]:
    """One shortest cycle from each knot, so that a knot is one fault. The start is not repeated."""
    for knot in knots(edges):
        yield cycle_in(knot, edges)


def knots(edges: Mapping[_Vertex, Iterable[_Vertex]]) -> Iterator[list[_Vertex]]:
    """The strongly connected components that hold a cycle (Tarjan's algorithm)."""
    lowest: dict[_Vertex, int] = {}
    open_vertices: list[_Vertex] = []
    closed = len(edges)
    for root in edges:
        if root in lowest:
            continue
        lowest[root] = 0
        open_vertices.append(root)
        walk = [(root, 0, iter(edges[root]))]
        while walk:
            vertex, position, targets = walk[-1]
            for target in targets:
                if target in lowest:
                    lowest[vertex] = min(lowest[vertex], lowest[target])
                elif target in edges:
                    lowest[target] = len(open_vertices)
                    walk.append((target, len(open_vertices), iter(edges[target])))
                    open_vertices.append(target)
                    break
            else:
                walk.pop()
                if lowest[vertex] < position:
                    lowest[walk[-1][0]] = min(lowest[walk[-1][0]], lowest[vertex])
                    continue
                component = open_vertices[position:]
                del open_vertices[position:]
                lowest.update(dict.fromkeys(component, closed))
                if len(component) > 1 or vertex in edges[vertex]:
                    yield component


def cycle_in(knot: Sequence[_Vertex], edges: Mapping[_Vertex, Iterable[_Vertex]]) -> list[_Vertex]:
    """The shortest way from the knot's first vertex back to it."""
    start, members = knot[0], set(knot)
    came_from: dict[_Vertex, _Vertex] = {}
    queue = deque([start])
    while start not in came_from:
        vertex = queue.popleft()
        for target in edges[vertex]:
            if target in members and target not in came_from:
                came_from[target] = vertex
                queue.append(target)
    backwards = [came_from[start]]
    while backwards[-1] != start:
        backwards.append(came_from[backwards[-1]])
    return backwards[::-1]


def route(cycle: Sequence[str]) -> str:
    """A cycle of names, for a message."""
    shown = [quote(name) for name in cycle[:_LONGEST_ROUTE]]
    skipped = [f"({len(cycle) - _LONGEST_ROUTE} more)"] if len(cycle) > _LONGEST_ROUTE else []
    return " -> ".join([*shown, *skipped, shown[0]])
