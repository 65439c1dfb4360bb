"""The extent that a length input describes."""

from collections.abc import Mapping, Sequence

from assay.graph.extents import UNKNOWN, Dim
from assay.graph.nodes import MALFORMED, attribute, constant_numbers, operand
from assay.graph.routes import Use
from assay.graph.shapes.facts import Shape
from assay.graph.shapes.inference import Shapes
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.caches import Decoding
from assay.runtime.inputs.made_up.ports import Port

_INCLUSIVE = {("LessOrEqual", 1), ("GreaterOrEqual", 0), ("Greater", 1), ("Less", 0)}
"""Comparisons that take a position equal to the input for the last one inside."""


def length_from_graph(uses: Sequence[Use], shapes: Shapes) -> Dim | None:
    """After a division by a stride, the way back to the input's own length is only near."""
    for use in uses:
        route = use.route
        if route.kind != "exact" or not 1e-9 < route.scale <= 1:
            continue
        try:
            extent = _described(use, shapes)
        except MALFORMED:
            continue
        if extent is not None and extent is not UNKNOWN:
            stride = round(1 / route.scale)
            return extent * stride - round(route.offsets[0] * stride)
    return None


def _described(use: Use, shapes: Shapes) -> Dim | None:
    node = use.node

    def shape(index: int) -> Shape:
        return shapes.fact(operand(node, index)).shape or ()

    match use.slot:
        case ("GRU" | "LSTM" | "RNN" | "ms.DynamicQuantizeLSTM", 4):
            return shape(0)[1 if attribute(node, "layout") else 0]
        case ("ReverseSequence", 1):
            return shape(0)[int(attribute(node, "time_axis", 0))]
        case ("Slice", 2) if shape(2) == (1,):
            return shape(0)[int((constant_numbers(operand(node, 3)) or [0])[0])]
        case ("Attention", 6):
            return shape(1)[-2]
        case ("ms.Attention", 3) | ("ms.MultiHeadAttention", 4) if len(shape(use.index)) == 1:
            return shape(0)[1]
        case ("ms.GroupQueryAttention", 5 | 6):
            total = shape(0)[1] + (shape(3)[2] if shape(3) else 0)
            return total - 1 if use.index == 5 else total
        case ("Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual", _):
            if (top := shapes.fact(operand(node, 1 - use.index)).top) is not None:
                return top if use.slot in _INCLUSIVE else top + 1
    return None


def length_from_name(port: Port, shapes: Mapping[Port, Shape], decoding: Decoding) -> Dim | None:
    if port.name not in names.LENGTHS or not port.is_integer or len(shapes[port]) > 2:
        return None
    if port.name in names.CACHE:
        return decoding.past
    if port.name in names.TOTAL and decoding.current is not None:
        return decoding.past + decoding.current
    own = set(names.words(port.name))
    others = [other for other, shape in shapes.items() if other.name not in names.LENGTHS and len(shape) >= 2]
    if not others:
        return None
    described = max(others, key=lambda other: len(own.intersection(names.words(other.name))))
    return _long_axis(described, shapes[described])


def _long_axis(port: Port, shape: Shape) -> Dim | None:
    stated = port.stated or (None,) * len(shape)
    batch = names.batch_axis(stated) or 0
    axes = [axis for axis in range(len(shape)) if axis != batch]
    named = [axis for axis in axes if str(stated[axis]) in names.LONG]
    if likely := named or [axis for axis in axes if not isinstance(stated[axis], int)]:
        return shape[likely[0]]
    # Among fixed extents, nothing tells time from features. The shortest is within bounds for either.
    return min((dim for axis in axes if isinstance(dim := shape[axis], int) and dim > 1), default=None)
