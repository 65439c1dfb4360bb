"""What a rule may look at.

A rule can take the structure for granted: types are right, and `request.functions[step.call]` needs no
guard. Where that is untrue, the access raises UncheckableError, which ends that one rule quietly; the
fault has been reported already. Rules change nothing that they are given.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from assay.protocol.digests import Digests
from assay.protocol.findings import Place, Speller
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.structure import UncheckableError
from assay.protocol.workload import Workload
from assay.rules.scopes import GraphIndex, Scope, index_graph

_Fact = TypeVar("_Fact")


@dataclass(frozen=True)
class GraphFunction:
    """A function of the request whose body is a graph."""

    name: str
    function: Function
    body: GraphBody
    index: GraphIndex | None
    """None when the graph is stored elsewhere, or is faulty in a way that has been reported."""

    @property
    def at(self) -> Place:
        return ("functions", self.name, "body")

    @cached_property
    def external_files(self) -> dict[str, str]:
        """The file that holds each external-data location."""
        return {entry.location: entry.file for entry in self.body.external_data}


class Context:
    def __init__(self, workload: Workload, forbidden_locations: Collection[str] = ()) -> None:
        self.workload = workload
        self.forbidden_locations = forbidden_locations
        """The kinds of file location that the settings refuse."""
        self.request = workload.request
        """Elaborated and typed."""
        self.written: dict[str, Any] = workload.bundle.request
        """The JSON as its author wrote it."""
        self.speller = Speller()
        self.facts: dict[Callable[[Context], object], object] = {}

    @property
    def digests(self) -> Digests:
        if self.workload.digests is None:
            raise UncheckableError("The request has no digests.")
        return self.workload.digests

    @cached_property
    def elaborated(self) -> dict[str, Any]:
        """The request as plain JSON, to resolve pointers in."""
        try:
            return self.workload.elaborated()
        except TypeError as cause:
            raise UncheckableError("A section of the request is unreadable.") from cause

    @cached_property
    def graphs(self) -> dict[str, GraphIndex]:
        """Each readable graph document once, by file name, however many functions share it."""
        return {file: index_graph(file, document) for file, document in self.workload.graphs.items()}

    @cached_property
    def scopes(self) -> list[Scope]:
        """Every main graph, subgraph and local function."""
        return [scope for graph in self.graphs.values() for scope in graph.scopes]

    @cached_property
    def graph_functions(self) -> list[GraphFunction]:
        return [
            GraphFunction(name, function, function.body, self.graphs.get(function.body.graph))
            for name, function in self.request.functions.items()
            if isinstance(function.body, GraphBody)
        ]


def derived(analysis: Callable[[Context], _Fact]) -> Callable[[Context], _Fact]:
    """Run an analysis once a check, however many rules ask for it. It must not be a generator."""

    @wraps(analysis)
    def remembered(context: Context) -> _Fact:
        if analysis not in context.facts:
            context.facts[analysis] = analysis(context)
        return cast(_Fact, context.facts[analysis])

    return remembered
