"""The value with which a mask hides nothing."""

from collections.abc import Sequence

from assay.graph.nodes import constant_numbers, operand, slots
from assay.graph.routes import Use
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port

_HIDDEN = -1000
"""A score this low is gone after a softmax."""

_KEEP_WHERE_SET = slots(
    "Attention:3 ms.Attention:3 ms.EmbedLayerNormalization:7 ms.MultiHeadAttention:4 ms.QAttention:5"
)


def open_value_from_graph(port: Port, uses: Sequence[Use]) -> int | None:
    is_float = not port.is_integer and port.dtype.kind != "b"
    for use in uses:
        if use.route.kind == "mixed" or (value := _open_value(use, is_float)) is None:
            continue
        # Ordinary data can also be compared, or multiplied by a large negative number.
        flipped = use.route.kind == "exact" and value == 1
        if not is_float or flipped or port.name in names.MASK:
            return value
    return None


def _open_value(use: Use, is_float: bool) -> int | None:
    off, on = use.route.at(0), use.route.at(1)
    if use.operator == "Add" and min(off, on) <= _HIDDEN and max(off, on) == 0:
        return int(on == 0)
    if use.slot == ("Attention", 3) and is_float and use.route.unchanged:
        return 0
    if {off, on} != {0, 1}:
        return None
    if use.slot in _KEEP_WHERE_SET:
        return int(on == 1)
    if use.slot == ("Where", 0):
        for index, keeps in ((1, 0), (2, 1)):
            if max(constant_numbers(operand(use.node, index)) or [0]) <= _HIDDEN:
                return int(on == keeps)
    return None


def open_value_from_name(port: Port) -> int | None:
    if port.name in names.INVERTED_MASK:
        return 0
    # A float mask with the axes of an image marks a region, and ones would blank the whole picture.
    return 1 if port.name in names.MASK and (port.dtype.kind != "f" or len(port.dims or ()) < 4) else None
