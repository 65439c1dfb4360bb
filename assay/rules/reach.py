"""What can be reached in a directed graph, in linear time and without recursion."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from assay.protocol.model.functions import Function
from assay.protocol.steps import steps_of

_Vertex = TypeVar("_Vertex", bound=Hashable)


def reachable(starts: Iterable[_Vertex], edges: Callable[[_Vertex], Iterable[_Vertex]]) -> list[_Vertex]:
    """The starts first, then the rest by distance."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for vertex in found:
        for target in edges(vertex):
            if target not in seen:
                seen.add(target)
                found.append(target)
    return found


def reached_functions(functions: Mapping[str, Function], starts: Iterable[str]) -> list[str]:
    """These functions, and all that they call."""
    return reachable(starts, lambda name: (step.call for step in steps_of(functions[name]).values()))
