"""Operators that the request defines itself: local functions, and Torch callables and modules."""

from collections.abc import Iterator

from assay.protocol.findings import Place, quote, quote_all
from assay.protocol.model.graph import OnnxSystem
from assay.protocol.model.operators import OnnxOperator, TorchApi, TorchModule, TorchOperator
from assay.rules.applications import applications, in_own_system
from assay.rules.context import Context
from assay.rules.cycles import cycles, route
from assay.rules.local_calls import called_definition, definitions, definitions_by_identity, identity
from assay.rules.operators.torch_names import holds_a_dict, is_module_class, is_private, may_be_a_class
from assay.rules.registry import Fault, rule
from assay.rules.scopes import Scope


@rule("OPERATORS.LOCAL_FUNCTION_NOT_FOUND")
def local_operators_are_defined(context: Context) -> Iterator[Fault]:
    """Each graph document that applies a local function defines it. An unused one is defined somewhere."""
    defined = definitions_by_identity(context)
    appliers: dict[str, set[str]] = {}
    for application in filter(in_own_system, applications(context)):
        appliers.setdefault(application.key, set()).add(application.graph.file)
    sees_every_graph = all(use.index for use in context.graph_functions)
    anywhere = {name for functions in defined.values() for name in functions}
    for key, operator in context.request.operators.items():
        if not isinstance(operator, OnnxOperator) or operator.semantics != "local_function":
            continue
        name = identity(operator)
        repair = 'Add a function with this domain, name and overload to the "functions" of the graph.'
        for file in sorted(appliers.get(key, ())):
            if name not in defined[file]:
                yield Fault(
                    ("operators", key), f"{quote(file)} applies {name} and does not define it.", repair
                )
        if key not in appliers and name not in anywhere and sees_every_graph:
            yield Fault(("operators", key), f"No graph document defines {name}.", repair)


@rule("OPERATORS.LOCAL_FUNCTION_CYCLE")
def local_calls_are_acyclic(context: Context) -> Iterator[Fault]:
    """No local function calls itself, directly or through others."""
    bodies = {id(found.function): found for listed in definitions(context).values() for found in listed}
    calls: dict[int, list[int]] = {body: [] for body in bodies}
    for application in applications(context):
        caller = application.scope.function
        if caller and (callee := called_definition(context, application.graph.file, application.operator)):
            calls[id(caller)].append(id(callee.function))
    for cycle in cycles(calls):
        message = f"These functions call each other: {route([bodies[body].function.name for body in cycle])}."
        repair = "Remove one of the calls, or repeat the work in a Loop node."
        yield Fault(bodies[cycle[0]].scope.at, message, repair)


@rule("OPERATORS.DEFINITION_INVALID")
def definitions_are_complete(context: Context) -> Iterator[Fault]:
    """A local function has an entry and makes all its outputs. A Torch definition suits what it names."""
    yield from _local_function_faults(context)
    for key, operator in context.request.operators.items():
        if isinstance(operator, TorchOperator):
            at = ("operators", key, "definition")
            if isinstance(operator.definition, TorchModule):
                yield from _module_faults(operator.definition, at)
            elif isinstance(operator.definition, TorchApi):
                yield from _callable_faults(operator.definition, at)


def _local_function_faults(context: Context) -> Iterator[Fault]:
    entries = [entry for entry in context.request.operators.values() if isinstance(entry, OnnxOperator)]
    # SEMANTICS_INVALID and SCHEMA_NOT_FOUND speak for an entry that wrongly claims the catalog.
    registered = {identity(entry) for entry in entries if entry.semantics in ("local_function", "onnx")}
    strays = {application.graph.file for application in applications(context) if not application.operator}
    for file, listed in definitions(context).items():
        if not isinstance(context.graphs[file].document.operator_system, OnnxSystem):
            continue
        for definition in listed:
            name = identity(definition.function)
            yield from _unmade_outputs(definition.scope, str(name))
            if name not in registered and file not in strays:
                message = f'No entry of "operators" has the function {name} as its semantics.'
                repair = (
                    'Add one with the semantics "local_function" (uses may be 0), or remove the function.'
                )
                yield Fault(definition.scope.at, message, repair)


def _unmade_outputs(body: Scope, function: str) -> Iterator[Fault]:
    for read in filter(body.is_output, body.free_reads):
        message = f"No node of the function {function} makes its output {quote(read.name)}."
        yield Fault(read.at, message, "Add the node, or name a value that the function defines.")


def _callable_faults(definition: TorchApi, at: Place) -> Iterator[Fault]:
    name, place = quote(definition.callable), (*at, "callable")
    if is_module_class(definition.callable):
        repair = 'Write a definition of the kind "module", with its constructor, parameters and buffers.'
        yield Fault(place, f"{name} is a module class, not a function.", repair)
    elif is_private(definition.callable):
        yield Fault(place, f"{name} is private to Torch.", "Name a public callable, or use inline source.")


def _module_faults(module: TorchModule, at: Place) -> Iterator[Fault]:
    if both := sorted(set(module.parameters) & set(module.buffers)):
        message = f"{quote_all(both)} cannot be both a parameter and a buffer."
        yield Fault((*at, "buffers"), message, "Keep each name in the list that the module has it in.")
    if not isinstance(module.implementation, TorchApi):
        return
    name = module.implementation.callable
    if not may_be_a_class(name) or is_private(name):
        repair = 'Name a class such as "torch.nn.Linear". A function has a definition of the kind "api".'
        yield Fault((*at, "implementation", "callable"), f"{quote(name)} is no public module class.", repair)
    for parameter, value in module.constructor.items():
        if holds_a_dict(value):
            message = f"{quote(parameter)} holds an object, which no public Torch class takes."
            yield Fault((*at, "constructor", parameter), message, "Define the module by inline source.")
