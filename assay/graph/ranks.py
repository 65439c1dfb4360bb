"""The rank of a value that declares none, as far as its readers tell."""

from collections import deque
from collections.abc import Mapping

import onnx_ir as ir

from assay.graph.nodes import MALFORMED, attribute, operand, operator, operators, slots
from assay.graph.shapes.elementwise import SHAPE_KEEPING

_MAX_STEPS = 256
_RANK_KEEPING = operators(
    f"{SHAPE_KEEPING} Add BatchNormalization Cast Concat Div Dropout Identity InstanceNormalization "
    "LayerNormalization MatMul Max Min Mul Neg OptionalGetElement Pad Pow SequenceAt Slice Sub Sum Where"
)
_KERNELS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
_FIXED_RANKS = {
    slot: rank
    for rank, listed in {
        0: "Clip:1 Clip:2 CumSum:1 Dropout:1 Dropout:2 If:0 Loop:0 Loop:1 OneHot:1 Pad:2 Range:0 Range:1 "
        "Range:2 SequenceAt:1 Trilu:1",
        1: "ConstantOfShape:0 Expand:1 GRU:4 LSTM:4 Pad:1 RNN:4 Reshape:1 Resize:2 Resize:3 Slice:1 Slice:2 "
        "Slice:3 Slice:4 Split:1 Squeeze:1 Tile:1 TopK:1 Unsqueeze:1",
        2: "Gemm:0 Gemm:1",
        3: "GRU:0 GRU:5 LSTM:0 LSTM:5 LSTM:6 RNN:0 RNN:5 STFT:0 ms.Attention:0",
        4: "DepthToSpace:0 GlobalAveragePool:0 GlobalMaxPool:0 LRN:0 SpaceToDepth:0",
    }.items()
    for slot in slots(listed)
}


def infer_rank(source: ir.Value, known: Mapping[ir.Value, int]) -> int:
    """The rank that a reader demands, else the least that suits them all; a matrix when none tells."""
    least, declared = 2, None
    pending, seen = deque([source]), {source}
    while pending and len(seen) < _MAX_STEPS:
        value = pending.popleft()
        if declared is None and value.shape is not None:
            declared = len(value.shape)
        for node, index in value.uses():
            try:
                if (demanded := _demanded(node, index)) is not None:
                    return demanded
                if operator(node) in _RANK_KEEPING and node.outputs[0] not in seen:
                    seen.add(node.outputs[0])
                    pending.append(node.outputs[0])
                    ranks = [_rank(other, known) for other in node.inputs]
                    if operator(node) == "Concat" and any(ranks):
                        return max(ranks)
                    least = max(least, *ranks)
                axis = attribute(node, "axis", 0) if index == 0 else 0
                least = max(least, axis + 1, -axis)
            except MALFORMED:
                continue
    return int(least) if declared is None else declared


def _demanded(node: ir.Node, index: int) -> int | None:
    name = operator(node)
    if index == 0 and name in _KERNELS and (rank := _rank(operand(node, _KERNELS[name]), {})):
        return rank
    if index == 0 and (kernel := attribute(node, "kernel_shape")):
        return len(kernel) + 2
    if name == "Transpose" and (order := attribute(node, "perm")):
        return len(order)
    if name == "Einsum" and (
        term := str(attribute(node, "equation")).partition("->")[0].split(",")[index].strip()
    ):
        return len(term) if term.isalpha() else None
    return _FIXED_RANKS.get((name, index))


def _rank(value: ir.Value | None, known: Mapping[ir.Value, int]) -> int:
    if value is None:
        return 0
    return known.get(value, 0) if value.shape is None else len(value.shape)
