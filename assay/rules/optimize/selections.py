"""The steps or nodes that a target selects."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from assay.protocol.findings import quote, quote_all
from assay.protocol.model.bodies import GraphBody, StepsBody
from assay.protocol.model.targets import NodeSelection, StepSelection
from assay.protocol.steps import step_dependencies
from assay.rules.context import Context
from assay.rules.cycles import knots
from assay.rules.optimize.locating import Located, located_targets, missing_step
from assay.rules.optimize.node_flow import NODE_PATH, NodeFlow
from assay.rules.registry import Fault, rule
from assay.topological import reachable

_Vertex = TypeVar("_Vertex", bound=Hashable)


@rule("OPTIMIZE.BODY_KIND_INVALID")
def selections_suit_the_body(context: Context) -> Iterator[Fault]:
    """A target selects steps only in a steps body, and nodes only in a graph body."""
    for located in located_targets(context):
        select, body = located.target.select, located.function.body
        for selection, kind, key in (
            (StepSelection, StepsBody, "steps"),
            (NodeSelection, GraphBody, "nodes"),
        ):
            if isinstance(select, selection) and not isinstance(body, kind):
                subject = f"the body of {quote(located.function_name)}"
                message = f"The target selects {key}, and {subject} is of kind {quote(body.kind)}."
                other = {"steps": '"steps", or ', "graph": '"nodes", or '}.get(body.kind, "")
                yield Fault(("optimize", located.name, "select"), message, f'Select {other}the whole "body".')


@rule("OPTIMIZE.SELECTION_NOT_FOUND")
def selected_parts_exist(context: Context) -> Iterator[Fault]:
    """Each selected step exists, and each selected name or path means exactly one node."""
    for located in located_targets(context):
        select, body, at = located.target.select, located.function.body, ("optimize", located.name, "select")
        if isinstance(select, StepSelection) and isinstance(body, StepsBody):
            for position, step in enumerate(select.steps):
                if step not in body.steps:
                    yield Fault(
                        (*at, "steps", position), *missing_step(step, located.function_name, body, context)
                    )
        elif isinstance(select, NodeSelection) and located.flow:
            for position, name in enumerate(select.nodes):
                if len(located.flow.find(name)) != 1:
                    yield Fault((*at, "nodes", position), *_no_single_node(name, located.flow, context))


def _no_single_node(name: str, flow: NodeFlow, context: Context) -> tuple[str, str]:
    main = flow.graph.main
    if sites := flow.find(name):
        paths = [f"{NODE_PATH}{site.position}" for site in sites if site.scope is main]
        repair = f"Select by path: {quote_all(paths, 6)}." if paths else "Give the node a name of its own."
        return f"{len(sites)} nodes have the name {quote(name)}.", repair
    if (position := main.producers.get(name, -1)) >= 0:
        meant = main.nodes[position].name or f"{NODE_PATH}{position}"
        return f"{quote(name)} is a value, and not a node.", f"Select the node that makes it, {quote(meant)}."
    paths_in_words = f"a path {NODE_PATH}INDEX with an index below {len(main.nodes)}"
    repair = f"{context.speller.hint(name, flow.by_name)}Give a node's name, or {paths_in_words}."
    return f"{quote(flow.graph.file)} has no node {quote(name)}.", repair


@rule("OPTIMIZE.NOT_CONVEX")
def selections_are_convex(context: Context) -> Iterator[Fault]:
    """No path between selected nodes or steps leaves the selection. Captures and `after` are edges too."""
    for located in located_targets(context):
        if way := _way_outside(located):
            first, *between, last = way
            more = f" and {len(between) - 1} more" if between[1:] else ""
            message = f"A path from {first} to {last} leaves the selection, through {between[0]}{more}."
            repair = "Select what lies between them too, or make two targets."
            yield Fault(("optimize", located.name, "select"), message, repair)


def _way_outside(located: Located) -> list[str]:
    """Nothing is said of a selection with a wrong name, which may be just the one that is missing."""
    select, body, flow = located.target.select, located.function.body, located.flow
    if isinstance(select, StepSelection) and isinstance(body, StepsBody):
        if body.steps.keys() >= set(select.steps):
            return [
                f"step {quote(step)}" for step in _detour(select.steps, step_dependencies(body).__getitem__)
            ]
    elif flow and located.sites:
        return list(map(str, _detour(located.sites, flow.needs)))
    return []


def _detour(selected: Sequence[_Vertex], needs: Callable[[_Vertex], Iterable[_Vertex]]) -> list[_Vertex]:
    """A shortest path that leaves the selection and comes back, in the order of the data. Or nothing."""
    inside, waiting = set(selected), deque(selected)
    reader: dict[_Vertex, _Vertex] = {}
    while waiting:
        vertex = waiting.popleft()
        for source in needs(vertex):
            if source in inside and vertex not in inside:
                way = [source, vertex]
                while way[-1] not in inside:
                    way.append(reader[way[-1]])
                # A cycle has a finding of its own.
                edges = {upstream: list(needs(upstream)) for upstream in reachable(selected, needs)}
                return [] if any(knots(edges)) else way
            if source not in inside and source not in reader:
                reader[source] = vertex
                waiting.append(source)
    return []
