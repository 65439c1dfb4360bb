"""A function's weight ports against the inputs of its graph."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.rules.context import Context
from assay.rules.graph_ports import GraphPort, boundaries
from assay.rules.registry import Fault, rule
from assay.rules.weights.declarations import open_extents


@rule("WEIGHTS.TENSOR_NOT_FOUND")
def ports_name_graph_inputs(context: Context) -> Iterator[Fault]:
    """Each weight port stands for an input of the main graph."""
    for boundary in boundaries(context):
        # A misspelt key of the body's "weights" is the cause, and WEIGHTS.REFERENCE_NOT_FOUND names it.
        misspelt = not boundary.use.body.weights.keys() <= boundary.use.function.weights.keys()
        inputs = [value.name for value in boundary.graph.inputs]
        for port in boundary.weights:
            if port.found or port.target in boundary.constants or (misspelt and port.target == port.name):
                continue
            repair = context.speller.name_one_of(port.target, inputs, "add that input to the graph")
            yield Fault(port.mapping_at, f"The graph has no input {quote(port.target)}.", repair)


@rule("WEIGHTS.DEFAULT_NOT_ALLOWED")
def weights_are_not_initializers(context: Context) -> Iterator[Fault]:
    """The graph holds no value for a weight: its name is not that of an initializer."""
    for boundary in boundaries(context):
        for port in boundary.weights:
            if port.target in boundary.constants:
                message = (
                    f"The {port} can be replaced, and the graph has an initializer {quote(port.target)}."
                )
                repair = "Keep it only among the graph's inputs. If it is a constant, remove the port."
                yield Fault(port.mapping_at, message, repair)


@rule("WEIGHTS.GRAPH_BINDING_INVALID")
def graph_inputs_take_one_weight(context: Context) -> Iterator[Fault]:
    """No two weight ports stand for the same input of the graph."""
    for boundary in boundaries(context):
        taken: dict[str, GraphPort] = {}
        # The port that keeps its own name has the better claim.
        for port in sorted(boundary.weights, key=lambda port: port.name != port.target):
            if port.found and (first := taken.setdefault(port.target, port)) is not port:
                message = f"The {first} already takes the graph's {quote(port.target)}."
                yield Fault(port.mapping_at, message, "Remove one port, or give each its own graph input.")


@rule("WEIGHTS.GRAPH_TYPE_MISMATCH")
def weight_types_equal_the_graphs(context: Context) -> Iterator[Fault]:
    """A weight port has exactly the type of its graph input."""
    for boundary in boundaries(context):
        for port in boundary.weights:
            if port.verdict == "differs" and not open_extents(
                str(port.type), boundary.use.function.dimensions
            ):
                yield Fault(port.at, port.spell_types(), "State one type in both.")
