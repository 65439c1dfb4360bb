"""A function's inputs and outputs against those of its graph."""

from collections.abc import Iterator

from assay.protocol.findings import quote, quote_all
from assay.rules.context import Context
from assay.rules.graph_ports import Boundary, GraphPort, boundaries
from assay.rules.registry import Fault, rule


@rule("FUNCTIONS.GRAPH_BINDING_INVALID")
def ports_pair_with_the_graphs(context: Context) -> Iterator[Fault]:
    """Ports and the graph's inputs and outputs pair off one to one. An input with a default needs no port."""
    for boundary in boundaries(context):
        yield from _side_faults(boundary, "inputs", boundary.inputs, boundary.weights, context)
        yield from _side_faults(boundary, "outputs", boundary.outputs, [], context)


def _side_faults(
    boundary: Boundary, side: str, ports: list[GraphPort], weights: list[GraphPort], context: Context
) -> Iterator[Fault]:
    use, noun = boundary.use, side[:-1]
    declared, names = (
        getattr(use.function, side),
        {value.name: None for value in getattr(boundary.graph, side)},
    )
    strays = [name for name in getattr(use.body, side) if name not in declared]
    for name in strays:
        repair = context.speller.name_one_of(name, declared, "remove the entry")
        yield Fault((*use.at, side, name), f"{quote(use.name)} has no {noun} {quote(name)}.", repair)
    taken = {port.target: port for port in weights if port.found}
    for port in ports:
        if port.found is None:
            repair = context.speller.name_one_of(port.target, names, "remove the port")
            renaming = f' The body\'s "{side}" maps a port to another name.'
            if not strays:
                yield Fault(
                    port.mapping_at, f"The graph has no {noun} {quote(port.target)}.", repair + renaming
                )
        elif (first := taken.setdefault(port.target, port)) is not port:
            message = f"The {first} already takes the graph's {quote(port.target)}."
            yield Fault(port.mapping_at, message, f"Give each port a graph {noun} of its own.")
    # A port that missed its value leaves that value over, which is no second fault.
    if len(taken) < len(ports) + len(weights):
        return
    optional = boundary.constants if side == "inputs" else ()
    if left := [name for name in names if name not in taken and name not in optional]:
        repair = f"Declare a port for each, or remove it from the graph's {side}."
        yield Fault(
            ("functions", use.name, side), f"No port stands for the graph's {quote_all(left)}.", repair
        )


@rule("FUNCTIONS.GRAPH_TYPE_MISMATCH")
def port_types_agree_with_the_graphs(context: Context) -> Iterator[Fault]:
    """An input or an output has the element type, the rank and the extents that the graph states for it."""
    for boundary in boundaries(context):
        for port in (*boundary.inputs, *boundary.outputs):
            if port.verdict == "differs":
                repair = (
                    "State one type in both, with the same symbols: nothing is converted at the boundary."
                )
                yield Fault(port.at, port.spell_types(), repair)


@rule("FUNCTIONS.GRAPH_TYPE_UNRESOLVED", "warning")
def graphs_state_their_port_types(context: Context) -> Iterator[Fault]:
    """The graph states as much of a type as the port does. What it leaves unknown cannot be checked."""
    for boundary in boundaries(context):
        for port in (*boundary.inputs, *boundary.weights, *boundary.outputs):
            if port.verdict == "open":
                yield Fault(port.at, port.spell_types(), "State the full type in the graph.")
