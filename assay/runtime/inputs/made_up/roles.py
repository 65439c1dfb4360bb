"""Operands that steer a node, and the inputs whose values therefore come before any shape."""

from collections.abc import Sequence

import onnx_ir as ir

from assay.graph.nodes import constant_numbers, operand, slots, subgraph
from assay.graph.routes import Use
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port
from assay.runtime.inputs.made_up.recipes import Counting, Listed, Recipe

_PREFERRED_EXTENTS = {
    1: slots("Pad:1"),
    2: slots("Expand:1 Reshape:1 Split:1 SplitToSequence:1 STFT:1 Tile:1"),
    3: slots("ConstantOfShape:0 Loop:0 NonMaxSuppression:2 Slice:2 TopK:1"),
    8: slots(
        "AffineGrid:1 BlackmanWindow:0 CenterCropPad:1 DFT:1 HammingWindow:0 HannWindow:0 OneHot:1 Range:1 "
        "Resize:3 STFT:3 ms.GroupQueryAttention:6"
    ),
}
_SETTLED = {
    0: slots("CumProd:1 CumSum:1 Dropout:2 Range:0 Slice:1 TensorScatter:2 Trilu:1"),
    1: slots("DFT:2 Loop:1 Range:2 Slice:4"),
}
_AXES = slots(
    "Pad:3 ReduceL1:1 ReduceL2:1 ReduceLogSum:1 ReduceLogSumExp:1 ReduceMax:1 ReduceMean:1 ReduceMin:1 "
    "ReduceProd:1 ReduceSum:1 ReduceSumSquare:1 Slice:3 Unsqueeze:1"
)
_SPEECH_RATE = 16_000


def preferred_extent(port: Port, uses: Sequence[Use]) -> int | None:
    """A small number to start from, for an input that holds extents, counts or sizes."""
    for use in uses:
        if use.route.kind == "exact" and (use.route.unchanged or port.is_integer):
            for extent, operands in _PREFERRED_EXTENTS.items():
                if use.slot in operands:
                    return extent
    return None


def settled_recipe(port: Port, uses: Sequence[Use]) -> Recipe | None:
    """The value of a switch, an axis, a start or a step."""
    if port.name in names.SAMPLE_RATE and port.is_single and port.is_integer:
        return Listed((_compared_with(uses) or _SPEECH_RATE,))
    for use in uses:
        if use.slot == ("If", 0) and port.is_single and use.route.kind != "mixed":
            return Listed((_switch(port, use),))
        if use.route.unchanged and use.slot in _AXES:
            return Counting(0)
        for value, operands in _SETTLED.items():
            if use.route.unchanged and use.slot in operands and preferred_extent(port, uses) is None:
                return Listed((value,))
    if port.dtype.kind == "b" and port.is_single and port.name in names.CACHE_SWITCH:
        return Listed((0,))
    return None


def _switch(port: Port, use: Use) -> int:
    """The value that takes the branch with more work in it."""
    # A merged decoder's first step runs every weight, and its later steps skip those of cross-attention.
    if port.name in names.CACHE_SWITCH or port.name in names.TRAINING_SWITCH:
        return 0
    taken = _work(subgraph(use.node, "then_branch")) >= _work(subgraph(use.node, "else_branch"))
    return int(bool(use.route.at(1)) == taken)


def _work(branch: ir.Graph | None) -> int:
    return 0 if branch is None else sum(1 for _ in branch.all_nodes())


def _compared_with(uses: Sequence[Use]) -> int | None:
    for use in uses:
        if use.operator == "Equal" and use.route.unchanged:
            numbers = constant_numbers(operand(use.node, 1 - use.index))
            if numbers and 0 < numbers[0] < 2**31:
                return int(numbers[0])
    return None
