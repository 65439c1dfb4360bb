# The public names. Type checkers read this list, and so does lazy_loader.

from .capture import Capture as Capture, NodeCapture as NodeCapture, classify_capture as classify_capture
from .declarations import (
    MAX_OPSET as MAX_OPSET,
    ambiguous_functions as ambiguous_functions,
    create_symbol as create_symbol,
    effective_opset as effective_opset,
    find_function as find_function,
    normalize_domains as normalize_domains,
    shape_is_known as shape_is_known,
    type_is_known as type_is_known,
)
from .edits import (
    collect_orphans as collect_orphans,
    insert_node as insert_node,
    insert_on_edge as insert_on_edge,
    remove_nodes as remove_nodes,
    replace_all_uses as replace_all_uses,
    replace_input as replace_input,
    replace_node as replace_node,
    replace_node_groups as replace_node_groups,
    splice as splice,
)
from .lineage import infer_lineage as infer_lineage
from .queries import (
    GraphError as GraphError,
    captured_values as captured_values,
    consumers as consumers,
    nodes_between as nodes_between,
    predecessors as predecessors,
    successors as successors,
    topological_order as topological_order,
    uses as uses,
    values as values,
)
from .symbols import Constraint as Constraint, Symbol as Symbol, SymbolLineage as SymbolLineage
from .validation import Defect as Defect, validate as validate
