"""Analysis and edits of ONNX graphs, on the classes of onnx-ir.

The names here are public, and `docs/graph.md` describes them. The modules that hold them are private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.graph.capture import Capture as Capture
    from assay.graph.capture import NodeCapture as NodeCapture
    from assay.graph.capture import classify_capture as classify_capture
    from assay.graph.declarations import MAX_OPSET as MAX_OPSET
    from assay.graph.declarations import ambiguous_functions as ambiguous_functions
    from assay.graph.declarations import create_symbol as create_symbol
    from assay.graph.declarations import effective_opset as effective_opset
    from assay.graph.declarations import find_function as find_function
    from assay.graph.declarations import normalize_domains as normalize_domains
    from assay.graph.declarations import shape_is_known as shape_is_known
    from assay.graph.declarations import type_is_known as type_is_known
    from assay.graph.edits import collect_orphans as collect_orphans
    from assay.graph.edits import insert_node as insert_node
    from assay.graph.edits import insert_on_edge as insert_on_edge
    from assay.graph.edits import remove_nodes as remove_nodes
    from assay.graph.edits import replace_all_uses as replace_all_uses
    from assay.graph.edits import replace_input as replace_input
    from assay.graph.edits import replace_node as replace_node
    from assay.graph.edits import replace_node_groups as replace_node_groups
    from assay.graph.lineage import infer_lineage as infer_lineage
    from assay.graph.queries import GraphError as GraphError
    from assay.graph.queries import captured_values as captured_values
    from assay.graph.queries import consumers as consumers
    from assay.graph.queries import nodes_between as nodes_between
    from assay.graph.queries import predecessors as predecessors
    from assay.graph.queries import successors as successors
    from assay.graph.queries import topological_order as topological_order
    from assay.graph.queries import uses as uses
    from assay.graph.queries import values as values
    from assay.graph.symbols import Constraint as Constraint
    from assay.graph.symbols import Symbol as Symbol
    from assay.graph.symbols import SymbolLineage as SymbolLineage
    from assay.graph.validation import Defect as Defect
    from assay.graph.validation import validate as validate

# Each name is imported on first use, so that importing one private module does not load the others.
_EXPORTS = {
    "capture": ["Capture", "NodeCapture", "classify_capture"],
    "declarations": [
        "MAX_OPSET",
        "ambiguous_functions",
        "create_symbol",
        "effective_opset",
        "find_function",
        "normalize_domains",
        "shape_is_known",
        "type_is_known",
    ],
    "edits": [
        "collect_orphans",
        "insert_node",
        "insert_on_edge",
        "remove_nodes",
        "replace_all_uses",
        "replace_input",
        "replace_node",
        "replace_node_groups",
    ],
    "lineage": ["infer_lineage"],
    "queries": [
        "GraphError",
        "captured_values",
        "consumers",
        "nodes_between",
        "predecessors",
        "successors",
        "topological_order",
        "uses",
        "values",
    ],
    "symbols": ["Constraint", "Symbol", "SymbolLineage"],
    "validation": ["Defect", "validate"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [*_MODULES]

if not TYPE_CHECKING:  # A type checker would take this as leave to use any name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'assay.graph' has no attribute {name!r}")
        return getattr(_import_module(f"assay.graph.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
