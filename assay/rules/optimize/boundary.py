"""The values that enter and leave a target."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from assay.protocol.model.bodies import GraphBody, InputRef, Step, StepOutputRef, StepsBody, ValueRef
from assay.protocol.model.graph import Graph
from assay.protocol.model.targets import StepSelection
from assay.protocol.steps import reached_slots
from assay.protocol.weight_names import Weight
from assay.rules.context import Context
from assay.rules.optimize.locating import Located
from assay.rules.optimize.node_flow import NodeFlow, Site, output_names, reads, vertices
from assay.rules.scopes import GIVEN, Scope


@dataclass(frozen=True)
class BoundaryValue:
    """`type` is None where no full tensor type is declared."""

    name: str
    type: str | None


@dataclass(frozen=True)
class Boundary:
    """What a target reads and yields, each in name order. Constants count as inside."""

    inputs: tuple[BoundaryValue, ...]
    weights: tuple[BoundaryValue, ...]
    outputs: tuple[BoundaryValue, ...]


def boundary_of(located: Located, context: Context) -> Boundary | None:
    """None when an extension makes the selection, or the selected nodes are not at hand."""
    function, select = located.function, located.target.select
    if select == "body":
        inputs = {name: port.type for name, port in function.inputs.items()}
        weights = {name: port.type for name, port in function.weights.items()}
        return _boundary(inputs, weights | _slots(located.steps.values(), context), function.outputs)
    if isinstance(select, StepSelection) and isinstance(function.body, StepsBody):
        return _around_steps(located, function.body, context)
    if located.flow and located.sites is not None and isinstance(function.body, GraphBody):
        weight_inputs = set(map(function.body.graph_weight, function.weights))
        return _around_nodes(set(located.sites), located.flow, weight_inputs)
    return None


def _boundary(*sides: Mapping[str, object]) -> Boundary:
    inputs, weights, outputs = (
        tuple(
            BoundaryValue(name, held if isinstance(held := side[name], str) else None)
            for name in sorted(side)
        )
        for side in sides
    )
    return Boundary(inputs, weights, outputs)


def _slots(steps: Collection[Step], context: Context) -> dict[str, str]:
    """Those that the steps bind, themselves or further down."""
    names = reached_slots(context.request.functions, steps)
    return {str(Weight(None, name)): context.request.weights[name].type for name in names}


def _around_steps(located: Located, body: StepsBody, context: Context) -> Boundary:
    function, inside = located.function, located.steps

    def typed(sources: Iterable[ValueRef]) -> dict[str, object]:
        found: dict[str, object] = {}
        for source in sources:
            if isinstance(source, InputRef):
                found[source.input] = function.inputs[source.input].type
            elif isinstance(source, StepOutputRef):
                callee = context.request.functions[body.steps[source.step].call]
                found[f"{source.step}/{source.output}"] = callee.outputs[source.output]
        return found

    def made_inside(source: ValueRef) -> bool:
        return isinstance(source, StepOutputRef) and source.step in inside

    entering = [
        source for step in inside.values() for source in step.inputs.values() if not made_inside(source)
    ]
    others = (step for name, step in body.steps.items() if name not in inside)
    wanted = [*body.outputs.values(), *(source for step in others for source in step.inputs.values())]
    bound = (source for step in inside.values() for source in step.weights.values())
    ports = {
        source.port: function.weights[source.port].type for source in bound if not isinstance(source, str)
    }
    weights = ports | _slots(inside.values(), context)
    return _boundary(typed(entering), weights, typed(filter(made_inside, wanted)))


def _around_nodes(inside: set[Site], flow: NodeFlow, weight_inputs: set[str]) -> Boundary:
    def made_inside(scope: Scope, name: str) -> bool:
        position = scope.producers[name]
        return (flow.holders.get(scope) if position == GIVEN else Site(scope, position)) in inside

    graph = flow.graph
    entering = {value for site in inside for value in reads(site) if not made_inside(*value)}
    entering -= {(scope, name) for scope in {scope for scope, _ in entering} for name in _constants(scope)}
    weights = {(scope, name) for scope, name in entering if scope is graph.main and name in weight_inputs}
    wanted: list[tuple[Scope, str]] = []
    for root in (graph.main, *graph.functions):
        wanted += ((root, name) for name in output_names(root))
        wanted += (value for site in vertices(root) if site not in inside for value in reads(site))
    leaving = {value for value in wanted if made_inside(*value)}
    sides = (entering - weights, weights, leaving)
    return _boundary(*({name: scope.types.get(name) for scope, name in side} for side in sides))


def _constants(scope: Scope) -> set[str]:
    """An initializer that is also an input is only that input's default."""
    if not isinstance(owner := scope.owner, Graph):
        return set()
    given = {name for name, position in scope.producers.items() if position == GIVEN}
    return given - {value.name for value in owner.inputs}
