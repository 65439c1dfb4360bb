"""What a model declares beside its edges: opsets, local functions, types and the names of dimensions."""

from collections.abc import Collection
from itertools import count

import onnx_ir as ir

from assay.graph.queries import graphs_in, values
from assay.onnx_walk import plain_domain

MAX_OPSET = 1000
"""ONNX gains about one opset a release, so a larger version is a corrupt number."""


def normalize_domains(model: ir.Model | ir.Function | ir.Graph) -> None:
    """Spell the default domain as "" in every opset import and function. onnx-ir does so for nodes.

    Where both spellings are imported, the later counts, as it does in ONNX Runtime.
    """
    functions = [model] if isinstance(model, ir.Function) else []
    if isinstance(model, ir.Model):
        functions = list(model.functions.values())
    for body in [model, *functions]:
        for graph in graphs_in(_graph_of(body)):
            imports = _imports(graph)
            graph.opset_imports.clear()
            graph.opset_imports.update(imports)
    for function in functions:
        function.domain = plain_domain(function.domain)
    if isinstance(model, ir.Model):
        model.functions.clear()
        model.functions.update((function.identifier(), function) for function in functions)


def effective_opset(model: ir.Model | ir.Function | ir.Graph, node: ir.Node) -> int | None:
    """The node's own version, else the one imported for its domain. Only 1 to `MAX_OPSET` count.

    A function's imports govern its nodes, and the model's stand in for those that it lacks.
    """
    graphs = [node.graph, _graph_of(model)]
    if isinstance(model, ir.Model) and node.graph is not model.graph:
        bodies = (function.graph for function in model.functions.values())
        graphs.insert(1, next((body for body in bodies if node.graph in set(graphs_in(body))), None))
    imported = (_imports(graph).get(node.domain) for graph in graphs if graph is not None)
    return next((version for version in (node.version, *imported) if is_usable_opset(version)), None)


def is_usable_opset(version: int | None) -> bool:
    return version is not None and 0 < version <= MAX_OPSET


def find_function(model: ir.Model, node: ir.Node) -> ir.Function | None:
    """The local function that a node calls: the one with its domain, operator and overload."""
    domains = (node.domain,) if node.domain else ("", "ai.onnx")
    found = (model.functions.get((domain, node.op_type, node.overload)) for domain in domains)
    return next((function for function in found if function is not None), None)


def ambiguous_functions(model: ir.Model) -> dict[tuple[str, str], list[str]]:
    """The overloads of each domain and name that several local functions share."""
    overloads: dict[tuple[str, str], list[str]] = {}
    for domain, name, overload in model.functions:
        overloads.setdefault((plain_domain(domain), name), []).append(overload)
    return {key: sorted(listed) for key, listed in overloads.items() if len(listed) > 1}


def type_is_known(value: ir.Value) -> bool:
    """Whether the element type is stated. Assign None to `value.type` to mark it unknown."""
    return value.dtype not in (None, ir.DataType.UNDEFINED)


def shape_is_known(value: ir.Value) -> bool:
    """Whether the rank is stated, though dimensions may be open. Assign None to `value.shape` to unset it."""
    return value.shape is not None


def create_symbol(graph: ir.Graph, name: str = "dim") -> ir.SymbolicDim:
    """A dimension that no shape in the graph has yet: `name`, with a number after it if that is taken."""
    shapes = (value.shape or () for body in graphs_in(graph) for value in values(body))
    taken = {dim.value for shape in shapes for dim in shape if not isinstance(dim, int)}
    # Two symbols must differ even before a shape holds the first.
    created: set[str] = graph.meta.setdefault("assay.symbols", set())
    created.add(fresh := unused_name(name, taken | created))
    return ir.SymbolicDim(fresh)


def unused_name(stem: str, taken: Collection[str | None]) -> str:
    return stem if stem not in taken else next(n for i in count(1) if (n := f"{stem}_{i}") not in taken)


def _graph_of(model: ir.Model | ir.Function | ir.Graph) -> ir.Graph:
    return model if isinstance(model, ir.Graph) else model.graph


def _imports(graph: ir.Graph) -> dict[str, int]:
    return {plain_domain(domain): version for domain, version in graph.opset_imports.items()}
