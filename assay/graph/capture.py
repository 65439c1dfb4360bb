"""Which nodes a CUDA graph could hold. A replay repeats the same launches on the same buffers.

In doubt a node is not capturable: a wrong "yes" replays stale shapes, and a wrong "no" only costs time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import onnx
import onnx_ir as ir

from assay.graph.extents import Dim, symbols_of
from assay.graph.lineage import Analysis, analyse, readable
from assay.graph.nodes import attribute, operator, operators
from assay.graph.queries import label, subgraphs
from assay.onnx_walk import SEEDED

Obstacle = Literal["control_flow", "host", "random", "opaque", "growing", "unknown_shape"]

_HOST_PREFIXES = ("Sequence", "Optional", "String", "ConcatFromSequence", "SplitToSequence", "ImageDecoder")
_FROM_TEXT = operators("Cast Equal RegexFullMatch Shape Size TfIdfVectorizer")


@dataclass(frozen=True)
class NodeCapture:
    node: str
    op_type: str
    capturable: bool
    obstacle: Obstacle | None
    symbols: tuple[str, ...]
    """The opaque or growing symbols that are the obstacle."""


@dataclass(frozen=True)
class Capture:
    growing: tuple[str, ...]
    """The declared symbols that were named, and those that must follow them."""
    nodes: tuple[NodeCapture, ...]


def classify_capture(model: ir.Model | onnx.ModelProto, growing: Iterable[str] = ()) -> Capture:
    """Judge each node of the main graph, when only these dimensions of the inputs change between runs."""
    proto, read = readable(model)
    return capture_of(proto, analyse(proto, read), growing)


def capture_of(model: onnx.ModelProto, analysis: Analysis, growing: Iterable[str]) -> Capture:
    graph, symbols = analysis.graph, analysis.lineage.symbols
    varying = analysis.lineage.varying(growing)
    opaque = {name for name, one in symbols.items() if one.origin == "opaque"}
    inputs = zip(model.graph.input, graph.inputs, strict=True)
    text = {value for info, value in inputs if info.type.tensor_type.elem_type == onnx.TensorProto.STRING}
    verdicts = []
    for node in graph[: len(graph) - len(graph.outputs)]:  # The loader adds a node for each output.
        ports = [value for value in node.inputs if value is not None] + [v for v in node.outputs if v.name]
        facts = [analysis.shapes.fact(value) for value in ports]
        dims: list[Dim] = [dim for fact in facts for dim in fact.shape or ()]
        # An extent held as an element, such as an offset into a cache, is fixed at capture too.
        dims += [dim for fact in facts if fact.contents is not None for dim in fact.contents.flat]
        names = symbols_of(*dims) | {analysis.names[dim] for dim in dims if dim in analysis.names}
        obstacle, blamed = _by_operator(node, text), frozenset[str]()
        if obstacle is None and (blamed := names & opaque):
            obstacle = "opaque"
        elif obstacle is None and (blamed := symbols_of(*dims) & varying or names & varying):
            obstacle = "growing"
        elif obstacle is None and any(fact.shape is None for fact in facts):
            obstacle = "unknown_shape"
        verdicts.append(NodeCapture(label(node), node.op_type, not obstacle, obstacle, tuple(sorted(blamed))))
    followers = (name for name, one in symbols.items() if one.origin == "declared" and name in varying)
    return Capture(tuple(followers), tuple(verdicts))


def _by_operator(node: ir.Node, text: set[ir.Value]) -> Obstacle | None:
    """`text` has the values that hold strings so far, and gains the node's."""
    name, is_ml = operator(node), node.domain == "ai.onnx.ml"
    stored = (value.const_value for value in node.inputs if value is not None)
    reads_text = not text.isdisjoint(node.inputs) or any(
        tensor is not None and tensor.dtype == ir.DataType.STRING for tensor in stored
    )
    makes_text = name == "Cast" and attribute(node, "to") == ir.DataType.STRING
    if makes_text or (reads_text and name not in _FROM_TEXT and not is_ml):
        text.update(node.outputs)
    if any(True for _ in subgraphs(node)):
        return "control_flow"
    if reads_text or makes_text or is_ml or name.startswith(_HOST_PREFIXES):
        return "host"
    return "random" if name in SEEDED else None
