"""What an operator does to the elements that it reads, as far as their origin goes."""

from collections.abc import Sequence
from typing import TypeVar

import onnx

Fact = TypeVar("Fact")

_REARRANGING = (
    "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Dropout DepthToSpace "
    "SpaceToDepth ReverseSequence Optional OptionalGetElement ZipMap"
)
REARRANGING = frozenset(_REARRANGING.split())
"""Each element of the first operand comes out, and each as often as the others."""

_CHOOSING_FROM_FIRST = (
    "Slice Split Gather GatherElements GatherND GatherBlockQuantized Compress ArrayFeatureExtractor Trilu "
    "TopK Unique MaxPool GlobalMaxPool MaxUnpool ReduceMax ReduceMin Resize Upsample GridSample "
    "CenterCropPad SequenceAt SequenceErase SplitToSequence ConcatFromSequence"
)
_COPIED_OPERANDS = {
    **dict.fromkeys([*REARRANGING, *_CHOOSING_FROM_FIRST.split()], slice(0, 1)),
    **dict.fromkeys(("Concat", "SequenceConstruct"), slice(None)),
    **dict.fromkeys(("SequenceInsert", "TensorScatter"), slice(0, 2)),
    **dict.fromkeys(("Pad", "Scatter", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Where": slice(1, 3),
    "OneHot": slice(2, 3),
}


def copied_operands(node: onnx.NodeProto, operands: Sequence[Fact]) -> Sequence[Fact]:
    """Those whose elements the node passes on unchanged. The others only say which, or where to."""
    return operands[_COPIED_OPERANDS.get(node.op_type, slice(0))]
