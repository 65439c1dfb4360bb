"""The places in a request that a target depends on: its own computation, and all that feeds it."""

from collections.abc import Iterable, Iterator

from assay.protocol.findings import Place
from assay.protocol.model.bodies import ConstantRef, GraphBody, InputRef, StepOutputRef, StepsBody
from assay.protocol.model.graph import TorchSystem
from assay.protocol.model.quantization import FileTensor
from assay.protocol.model.sources import ConstantSource, FileSource
from assay.protocol.model.targets import StepSelection
from assay.protocol.overlays import stored_tensors
from assay.protocol.steps import reached_functions, step_dependencies, steps_of
from assay.rules.applications import applications
from assay.rules.context import Context, derived
from assay.rules.local_calls import called_definition
from assay.rules.optimize.locating import Located
from assay.rules.optimize.node_flow import NodeFlow, Site, reads, vertices
from assay.topological import reachable

_SHARED_TERMS = ("dimensions", "state", "constraints", "contract", "quantization")


def footprint(located: Located, context: Context) -> Iterator[Place]:
    """Each place stands for all that lies under it."""
    yield from (("source",), ("optimize", located.name))
    for name in located.entrypoints:
        yield from _of_entrypoint(name, context)
    whole: list[str] = []
    routes: dict[str, list[str]] = {}
    for caller, step in located.calls:
        routes.setdefault(caller, []).append(step)
    for caller, steps in routes.items():
        yield from _of_steps(caller, steps, context)
        # Of the calls that lead to the target, only what comes before the target matters.
        whole += _earlier_callees(caller, steps, context)
    name = located.function_name
    if isinstance(located.target.select, StepSelection):
        yield from _of_steps(name, list(located.steps), context)
        whole += (
            *_earlier_callees(name, located.steps, context),
            *(step.call for step in located.steps.values()),
        )
    elif located.flow and located.sites is not None:
        yield from _of_nodes(located, located.sites, located.flow, context)
    else:
        whole.append(name)
    for name in reached_functions(context.request.functions, whole):
        yield from _of_function(name, context)


def _of_entrypoint(name: str, context: Context) -> Iterator[Place]:
    yield ("entrypoints", name)
    for slot in context.request.entrypoints[name].state.values():
        yield ("state", slot)
        if isinstance(initial := context.request.state[slot].initial, ConstantSource):
            yield from _of_constant(initial.constant, context)


def _of_constant(name: str, context: Context) -> Iterator[Place]:
    yield ("constants", name)
    if isinstance(source := context.request.constants[name].source, FileSource):
        yield ("files", source.file)


def _of_function(name: str, context: Context) -> Iterator[Place]:
    yield ("functions", name)
    yield from _of_shared_terms(name, context)
    body = context.request.functions[name].body
    if isinstance(body, StepsBody):
        yield from _of_steps(name, list(body.steps), context)
        for source in body.outputs.values():
            if isinstance(source, ConstantRef):
                yield from _of_constant(source.constant, context)
    elif isinstance(body, GraphBody):
        yield ("objects", body.graph)
        yield from _of_graph_files(body, context)
        # A graph that is not at hand may apply any operator.
        yield from (
            ("operators", key) for key in _operators(context).get(body.graph, context.request.operators)
        )


@derived
def _operators(context: Context) -> dict[str, set[str]]:
    applied: dict[str, set[str]] = {file: set() for file in context.graphs}
    for application in applications(context):
        applied[application.graph.file].add(application.key)
    return applied


def _of_shared_terms(name: str, context: Context) -> Iterator[Place]:
    """What binds every part of a function's body."""
    yield from (("functions", name, term) for term in _SHARED_TERMS)
    overlay = context.request.functions[name].quantization
    for entries in (overlay.weights, overlay.values):
        tensors = (use.tensor for key in entries for use in stored_tensors(entries[key]))
        yield from (("files", tensor.file) for tensor in tensors if isinstance(tensor, FileTensor))


def _of_graph_files(body: GraphBody, context: Context) -> Iterator[Place]:
    yield from (("files", file) for file in (body.graph, *(entry.file for entry in body.external_data)))
    graph = context.graphs.get(body.graph)
    if graph and isinstance(system := graph.document.operator_system, TorchSystem):
        yield ("environments", system.environment)


def _earlier_steps(function: str, steps: Iterable[str], context: Context) -> list[str]:
    body = context.request.functions[function].body
    needs = step_dependencies(body) if isinstance(body, StepsBody) else {}
    return reachable((earlier for step in steps for earlier in needs[step]), needs.__getitem__)


def _earlier_callees(function: str, steps: Iterable[str], context: Context) -> list[str]:
    known = steps_of(context.request.functions[function])
    return [known[step].call for step in _earlier_steps(function, steps, context)]


def _of_steps(function: str, steps: list[str], context: Context) -> Iterator[Place]:
    """These steps and the earlier ones, without what they call."""
    at, body = ("functions", function), context.request.functions[function].body
    if not isinstance(body, StepsBody):
        return
    yield from _of_shared_terms(function, context)
    names = {*steps, *_earlier_steps(function, steps, context)}
    for name in names:
        yield (*at, "body", "steps", name)
        for weight in body.steps[name].weights.values():
            yield ("weights", weight) if isinstance(weight, str) else (*at, "weights", weight.port)
        for source in body.steps[name].inputs.values():
            if isinstance(source, InputRef):
                yield (*at, "inputs", source.input)
            elif isinstance(source, ConstantRef):
                yield from _of_constant(source.constant, context)
    for port, source in body.outputs.items():
        if isinstance(source, StepOutputRef) and source.step in names:
            yield (*at, "outputs", port)


def _of_nodes(located: Located, selected: list[Site], flow: NodeFlow, context: Context) -> Iterator[Place]:
    function, body, graph = located.function, located.function.body, flow.graph
    if not isinstance(body, GraphBody):
        return
    at = ("functions", located.function_name)
    yield from _of_shared_terms(located.function_name, context)
    yield from _of_graph_files(body, context)
    yield from (("objects", graph.file, "operator_system"), (*at, "body", "graph"))
    sites = _upstream(selected, flow, context)
    values = {value for site in sites for value in reads(site)}
    values.update((site.scope, name) for site in sites if not site.entering for name in site.node.outputs)
    for site in sites:
        yield ("operators", site.node.operator)
        # Entering a node touches its inputs, and none of its subgraphs.
        yield (*site.scope.node_at(site.position), *(("inputs",) if site.entering else ()))
    for scope in {scope for scope, _ in values}:
        for key, declared in scope.declarations():
            positions = (index for index, (name, _) in enumerate(declared) if (scope, name) in values)
            yield from ((*scope.at, key, position) for position in positions)
    for side, ports, graph_name in (
        ("inputs", function.inputs, body.graph_input),
        ("weights", function.weights, body.graph_weight),
        ("outputs", function.outputs, body.graph_output),
    ):
        yield from ((*at, side, port) for port in ports if (graph.main, graph_name(port)) in values)


def _upstream(selected: list[Site], flow: NodeFlow, context: Context) -> list[Site]:
    """Through local functions too: into each one that is called, and out to the callers of a selection."""
    graph, operators = flow.graph, context.request.operators
    bodies = {
        key: called.scope
        for key in _operators(context)[graph.file]
        if (called := called_definition(context, graph.file, operators[key]))
    }
    callers: dict[int, list[Site]] = {}
    for root in (graph.main, *graph.functions) if bodies else ():
        for site in vertices(root):
            if site.node.operator in bodies:
                callers.setdefault(id(bodies[site.node.operator].function), []).append(site)

    def outwards(site: Site) -> Iterator[Site]:
        yield from callers.get(id(site.scope.function), ())
        if site.scope in flow.holders:
            yield flow.holders[site.scope]

    def backwards(site: Site) -> Iterator[Site]:
        yield from flow.needs(site)
        if site.node.operator in bodies:
            yield from vertices(bodies[site.node.operator])

    around = reachable(selected, outwards)
    return [
        *around,
        *reachable([*selected, *(need for site in around for need in flow.needs(site))], backwards),
    ]
