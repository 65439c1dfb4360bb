"""The function that a target lies in, and the calls that lead to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from assay.protocol.findings import quote, quote_all
from assay.protocol.model.bodies import GraphBody, Step, StepsBody
from assay.protocol.model.functions import Function
from assay.protocol.model.targets import CallSite, EveryCall, NodeSelection, StepSelection, Target
from assay.protocol.steps import steps_of
from assay.rules.context import Context, derived
from assay.rules.optimize.node_flow import NodeFlow, Site
from assay.rules.registry import Fault, rule
from assay.topological import reachable


class Call(NamedTuple):
    caller: str
    step: str


@dataclass(frozen=True)
class Located:
    name: str
    target: Target
    function_name: str
    function: Function
    flow: NodeFlow | None
    """Of a graph body whose graph is at hand."""
    calls: list[Call]
    """Each step, at any depth, through which the function is called for this target."""
    entrypoints: list[str]

    @cached_property
    def steps(self) -> dict[str, Step]:
        """All of the body's, unless the target picks some."""
        steps, select = steps_of(self.function), self.target.select
        return {name: steps[name] for name in select.steps} if isinstance(select, StepSelection) else steps

    @cached_property
    def sites(self) -> list[Site] | None:
        """None unless the target picks nodes that exist, in a graph that is at hand."""
        select = self.target.select
        return self.flow.select(select.nodes) if self.flow and isinstance(select, NodeSelection) else None


@derived
def located_targets(context: Context) -> list[Located]:
    """Those whose place exists. A request that lists none asks for each entrypoint, whole."""
    request = context.request
    targets = request.optimize or {name: Target(CallSite(name)) for name in request.entrypoints}
    flows = {file: NodeFlow(graph) for file, graph in context.graphs.items()}
    found = []
    for name, target in targets.items():
        if isinstance(where := target.where, EveryCall):
            reached, calls, entrypoints = where.function, *_callers_of(where.function, context)
        else:
            reached, calls = _follow(where, context)
            entrypoints = [where.entrypoint]
            if len(calls) < len(where.path):
                continue
        if (function := request.functions.get(reached)) is not None:
            flow = flows.get(function.body.graph) if isinstance(function.body, GraphBody) else None
            found.append(Located(name, target, reached, function, flow, calls, entrypoints))
    return found


def _follow(site: CallSite, context: Context) -> tuple[str, list[Call]]:
    """The function that the path reaches before it ends or breaks off, and the calls so far."""
    entrypoint = context.request.entrypoints.get(site.entrypoint)
    reached, calls = entrypoint.function if entrypoint else "", []
    for name in site.path:
        function = context.request.functions.get(reached)
        if function is None or (step := steps_of(function).get(name)) is None:
            break
        calls.append(Call(reached, name))
        reached = step.call
    return reached, calls


@derived
def _calls_by_callee(context: Context) -> dict[str, list[Call]]:
    calls = defaultdict(list)
    for caller, function in context.request.functions.items():
        for name, step in steps_of(function).items():
            calls[step.call].append(Call(caller, name))
    return calls


def _callers_of(function: str, context: Context) -> tuple[list[Call], list[str]]:
    calls = _calls_by_callee(context)
    above = dict.fromkeys(reachable([function], lambda name: (call.caller for call in calls[name])))
    entrypoints = [name for name, entry in context.request.entrypoints.items() if entry.function in above]
    return [call for name in above for call in calls[name]], sorted(entrypoints)


@rule("OPTIMIZE.PATH_NOT_FOUND")
def paths_follow_steps(context: Context) -> Iterator[Fault]:
    """Each name in a target's path is a step of the function that the names before it reach."""
    for name, target in context.request.optimize.items():
        if not isinstance(site := target.where, CallSite):
            continue
        reached, calls = _follow(site, context)
        if len(calls) == len(site.path) or (function := context.request.functions.get(reached)) is None:
            continue
        at, step = ("optimize", name, "where", "path", len(calls)), site.path[len(calls)]
        if isinstance(body := function.body, StepsBody):
            yield Fault(at, *missing_step(step, reached, body, context))
        else:
            message = f"The path goes on to {quote(step)}, and {quote(reached)} has no steps."
            yield Fault(at, message, 'End the path before this name. To pick nodes of a graph, use "select".')


def missing_step(step: str, function: str, body: StepsBody, context: Context) -> tuple[str, str]:
    repair = f"{context.speller.hint(step, body.steps)}Its steps are {quote_all(body.steps, 6) or 'none'}."
    return f"{quote(function)} has no step {quote(step)}.", repair
