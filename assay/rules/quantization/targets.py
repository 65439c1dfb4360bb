"""What an overlay may quantize."""

from collections.abc import Iterator

from assay.protocol.findings import quote, quote_all
from assay.protocol.model.bodies import GraphBody
from assay.protocol.overlays import TARGET_ELEMENTS
from assay.rules.context import Context, derived
from assay.rules.quantization.entries import Entry, entries
from assay.rules.registry import Fault, rule
from assay.rules.scopes import GraphIndex


@rule("QUANTIZATION.WEIGHT_NOT_FOUND")
def quantized_weights_are_ports(context: Context) -> Iterator[Fault]:
    """Each quantized weight is a weight port of the same function."""
    for entry in entries(context):
        ports = entry.function.weights
        if entry.is_weight and entry.name not in ports:
            message = f"{quote(entry.function_name)} has no weight port {quote(entry.name)}."
            choice = f"Name one of {quote_all(ports, 6)}" if ports else 'Declare it under "weights"'
            repair = f"{context.speller.hint(entry.name, ports)}{choice}, or remove the entry."
            yield Fault(entry.at, message, repair)


@rule("QUANTIZATION.VALUE_BODY_INVALID")
def quantized_values_need_a_graph(context: Context) -> Iterator[Fault]:
    """Only a function with a graph body quantizes values."""
    for name, function in context.request.functions.items():
        if function.quantization.values and not isinstance(function.body, GraphBody):
            message = f"{quote(name)} quantizes values, and its body is of kind {quote(function.body.kind)}."
            repair = "Move each entry to the graph function that reads or computes the value."
            yield Fault(("functions", name, "quantization", "values"), message, repair)


@rule("QUANTIZATION.VALUE_NOT_FOUND")
def quantized_values_exist(context: Context) -> Iterator[Fault]:
    """Each quantized value is an input, an initializer or a node output of the main graph."""
    for entry, graph in _outside_the_main_graph(context):
        if entry.name not in _nested_values(context)[graph.file]:
            message = f"The main graph of {quote(entry.function_name)} has no value {quote(entry.name)}."
            yield Fault(entry.at, message, _repair_name(entry, graph, context))


def _repair_name(entry: Entry, graph: GraphIndex, context: Context) -> str:
    body, name = entry.function.body, entry.name
    if isinstance(body, GraphBody):
        for renamed in (body.graph_input(name), body.graph_output(name), body.graph_weight(name)):
            if renamed != name:
                return f"That is a port's name. Write the graph's own name for it, {quote(renamed)}."
    return f"{context.speller.hint(name, graph.main.producers)}Name a value of the main graph."


@rule("QUANTIZATION.TARGET_NESTED")
def quantized_values_are_not_nested(context: Context) -> Iterator[Fault]:
    """No quantized value lies inside a branch or the body of a loop."""
    for entry, graph in _outside_the_main_graph(context):
        if (holder := _nested_values(context)[graph.file].get(entry.name)) is not None:
            message = f"{quote(entry.name)} exists only in a graph nested in {graph.main.label(holder)}."
            repair = "Quantize a value of the main graph: one that this node reads, or one of its outputs."
            yield Fault(entry.at, message, repair)


def _outside_the_main_graph(context: Context) -> Iterator[tuple[Entry, GraphIndex]]:
    for entry in entries(context):
        if not entry.is_weight and entry.graph and entry.name not in entry.graph.main.producers:
            yield entry, entry.graph


@derived
def _nested_values(context: Context) -> dict[str, dict[str, int]]:
    """For each graph file, the node of the main graph that holds each nested value."""
    return {
        file: {
            name: holder
            for holder, children in graph.main.children.items()
            for child in children
            for scope in child.walk()
            for name in scope.producers
        }
        for file, graph in context.graphs.items()
    }


@rule("QUANTIZATION.TARGET_OVERLAP")
def nothing_is_quantized_twice(context: Context) -> Iterator[Fault]:
    """The graph input of a quantized weight is not also a quantized value."""
    for use in context.graph_functions:
        overlay = use.function.quantization
        for port in overlay.weights:
            if port in use.function.weights and (value := use.body.graph_weight(port)) in overlay.values:
                at = ("functions", use.name, "quantization", "values", value)
                message = f"{quote(value)} is the weight {quote(port)}, which is already quantized."
                yield Fault(at, message, 'Keep the entry under "weights" or the one under "values".')


@rule("QUANTIZATION.TARGET_TYPE_INVALID")
def targets_are_floats(context: Context) -> Iterator[Fault]:
    """A quantized weight or value is a tensor of float, float16 or bfloat16."""
    for entry in entries(context):
        if entry.element not in (None, *TARGET_ELEMENTS):
            message = f"{quote(entry.name)} is of type {entry.element}, which cannot be quantized."
            yield Fault(entry.at, message, f"Quantize only tensors of {quote_all(TARGET_ELEMENTS)}.")
