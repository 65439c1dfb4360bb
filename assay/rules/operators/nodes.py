"""Nodes held to the definition of their operator: Torch calls, and calls of local functions."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec import UNSET

from assay.protocol.constraints import function_vocabulary
from assay.protocol.findings import Place, quote, quote_all
from assay.protocol.model.graph import Node, TorchArgument
from assay.protocol.model.operators import TorchApi, TorchModule, TorchOperator
from assay.rules.applications import applications, in_own_system
from assay.rules.context import Context, GraphFunction, derived
from assay.rules.local_calls import Definition, called_definition, identity
from assay.rules.operators.torch_names import holds_a_dict
from assay.rules.registry import Fault, rule
from assay.rules.scopes import Scope
from assay.text import counted


@rule("OPERATORS.NODE_INVALID")
def nodes_follow_their_definitions(context: Context) -> Iterator[Fault]:
    """A Torch node lists the tensors it names and supplies its module's state. A call fits its function."""
    for application in filter(in_own_system, applications(context)):
        scope, operator = application.scope, application.operator
        if isinstance(operator, TorchOperator):
            for index in application.nodes:
                yield from _torch_faults(scope.nodes[index], operator, scope.node_at(index))
        else:
            definition = called_definition(context, application.graph.file, operator)
            yield from application.faults(partial(_onnx_faults, definition, scope))
    for use in context.graph_functions:
        yield from _size_faults(use, context)


@rule("OPERATORS.TORCH_STATE_INVALID")
def module_state_is_private_weights(context: Context) -> Iterator[Fault]:
    """Every parameter and buffer of a Torch module reads a graph input that a private weight port binds."""
    for use in context.graph_functions:
        ports = {use.body.graph_weight(port): port for port in use.function.weights}
        for node, at, scope in _torch_nodes(context).get(use.body.graph, ()):
            for name, value in (node.module_state or {}).items():
                place, port = (*at, "module_state", name), ports.get(value)
                if port is None and scope.sees(value):
                    message = f"{quote(name)} reads {quote(value)}, no weight port of {quote(use.name)}."
                    yield Fault(place, message, "Make the value a graph input, and bind a weight port to it.")
                elif port is not None and not use.function.weights[port].private:
                    message = (
                        f"{quote(name)} reads the public weight port {quote(port)} of {quote(use.name)}."
                    )
                    yield Fault(place, message, 'Give the port "private": true.')


@derived
def _torch_nodes(context: Context) -> dict[str, list[tuple[Node, Place, Scope]]]:
    """By graph file."""
    found: dict[str, list[tuple[Node, Place, Scope]]] = {}
    for application in applications(context):
        if isinstance(application.operator, TorchOperator) and in_own_system(application):
            scope, nodes = application.scope, found.setdefault(application.graph.file, [])
            nodes += ((scope.nodes[index], scope.node_at(index), scope) for index in application.nodes)
    return found


def _onnx_faults(definition: Definition | None, scope: Scope, index: int) -> Iterator[Fault]:
    node, at = scope.nodes[index], scope.node_at(index)
    for key in ("arguments", "module_state"):
        if getattr(node, key):
            repair = "Remove it. An ONNX node has inputs by position, and attributes."
            yield Fault((*at, key), f"{quote(key)} is for Torch nodes only.", repair)
    if definition is None:
        return
    for side in ("inputs", "outputs"):
        given, formal = getattr(node, side), getattr(definition.function, side)
        if len(given) > len(formal):
            function = f"The function {identity(definition.function)} has {counted(len(formal), side[:-1])}"
            message = f"{function}, and {scope.label(index)} lists {len(given)}."
            yield Fault((*at, side), message, f"List at most: {quote_all(formal) or 'nothing'}.")


def _torch_faults(node: Node, operator: TorchOperator, at: Place) -> Iterator[Fault]:
    definition = operator.definition
    if node.attributes:
        yield Fault((*at, "attributes"), "A Torch node has attributes.", 'Move them to "arguments".')
    state_faults = list(_state_faults(node, definition if isinstance(definition, TorchModule) else None, at))
    yield from state_faults or _input_faults(node, at)
    if isinstance(definition.implementation if isinstance(definition, TorchModule) else definition, TorchApi):
        for name, argument in (node.arguments or {}).items():
            if holds_a_dict(argument.value):
                message = f"{quote(name)} holds an object, which no public Torch callable takes."
                yield Fault((*at, "arguments", name), message, "Define the operator by inline source.")


def _state_faults(node: Node, module: TorchModule | None, at: Place) -> Iterator[Fault]:
    supplied = node.module_state or {}
    needed = dict.fromkeys((*module.parameters, *module.buffers)) if module else {}
    if missing := [name for name in needed if name not in supplied]:
        message = (
            f"The module {quote(node.operator)} has {quote_all(missing)}, which the node does not supply."
        )
        yield Fault(at, message, 'Map every parameter and buffer to a value in "module_state".')
    if extra := [name for name in supplied if name not in needed]:
        message = f"{quote(node.operator)} has no parameter or buffer {quote_all(extra)}."
        yield Fault((*at, "module_state"), message, "Supply only the state that a module definition lists.")


def _input_faults(node: Node, at: Place) -> Iterator[Fault]:
    named = dict.fromkeys(name for argument in (node.arguments or {}).values() for name in _tensors(argument))
    named |= dict.fromkeys((node.module_state or {}).values())
    listed = Counter(node.inputs)
    complaints = {
        "omit": [name for name in named if name not in listed],
        "needlessly list": [name for name in listed if name not in named],
        "repeat": [name for name, count in listed.items() if count > 1],
    }
    if said := [f"{verb} {quote_all(names)}" for verb, names in complaints.items() if names]:
        repair = f"List once each tensor that the arguments and the state name: {quote_all(named) or 'none'}."
        yield Fault((*at, "inputs"), f"The inputs {' and '.join(said)}.", repair)


def _tensors(argument: TorchArgument) -> list[str]:
    return [argument.tensor] if argument.tensor else argument.tensors or []


def _size_faults(use: GraphFunction, context: Context) -> Iterator[Fault]:
    nodes = _torch_nodes(context).get(use.body.graph)
    symbols = function_vocabulary(use.function).symbols if nodes else set()
    for node, at, _ in nodes or ():
        for name, argument in (node.arguments or {}).items():
            size = argument.size
            for extent in [] if size is UNSET else size if isinstance(size, list) else [size]:
                place = (*at, "arguments", name, "size")
                if isinstance(extent, str) and extent not in symbols:
                    repair = (
                        f'{context.speller.hint(extent, symbols)}Declare it in the function\'s "dimensions".'
                    )
                    yield Fault(place, f"{quote(extent)} is not a dimension of {quote(use.name)}.", repair)
                elif isinstance(extent, int) and extent < -1:
                    yield Fault(place, f"{extent} is not an extent.", 'Write -1 or more, or pass a "value".')
