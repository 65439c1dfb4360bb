"""Put the vertices of a directed graph in an order in which each comes after those that it needs.

A graph that is in order already stays as it is under both sorts here. For any other graph they differ, and
stored digests depend on each of them, so neither can replace the other.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def dependencies(reads: Iterable[Iterable[str]], writes: Iterable[Iterable[str]]) -> list[list[int]]:
    """For each node, the positions of the nodes that write what it reads. An empty name is no value."""
    producers = {name: position for position, names in enumerate(writes) for name in names if name}
    return [[producers[name] for name in names if name in producers] for names in reads]


def earliest_first(needs: Sequence[Sequence[int]]) -> list[int]:
    """Of the positions that are ready, the least is next. Those on a cycle or behind one are left out."""
    if all(other < position for position, needed in enumerate(needs) for other in needed):
        return list(range(len(needs)))
    waiting = [len(needed) for needed in needs]
    followers: list[list[int]] = [[] for _ in needs]
    for position, needed in enumerate(needs):
        for other in needed:
            followers[other].append(position)
    ready, order = [position for position, count in enumerate(waiting) if not count], []
    while ready:
        order.append(position := heapq.heappop(ready))
        for follower in followers[position]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return order


def depth_first(roots: Sequence[Vertex], needs: Callable[[Vertex], Sequence[Vertex]]) -> list[Vertex]:
    """Each root in turn, after what it needs in the order given. A cycle is cut where the walk meets it."""
    order: list[Vertex] = []
    entered: set[Vertex] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        vertex, is_ready = pending.pop()
        if is_ready:
            order.append(vertex)
        elif vertex not in entered:
            entered.add(vertex)
            pending.append((vertex, True))
            pending += [(need, False) for need in reversed(needs(vertex))]
    return order


def reachable(starts: Iterable[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> list[Vertex]:
    """What the edges lead to: the starts first, then the rest by distance."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for vertex in found:
        for target in edges(vertex):
            if target not in seen:
                seen.add(target)
                found.append(target)
    return found
