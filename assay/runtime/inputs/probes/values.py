"""The values of inputs that the graph shows to be worth a try: those of other branches, and pixels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from assay.graph.extents import Dim
from assay.graph.nodes import constant_numbers, operand, operators
from assay.graph.routes import Use
from assay.graph.shapes.inference import Shapes
from assay.runtime.inputs.generators import integer_limits
from assay.runtime.inputs.made_up.uses import Subject

_COMPARISONS = operators("Equal Greater GreaterOrEqual Less LessOrEqual")
# A comparison reaches its If through a few of these.
_LOGIC = operators("And Cast Gather Identity Not Or ReduceMax ReduceMin Reshape Squeeze Unsqueeze")
_MOST_STEPS = 6
_MOST_VALUES = 8
_PIXEL_MEANS = (64, 192)


class Switch(NamedTuple):
    values: list[float]
    """One on each side of every condition that it decides."""
    is_learned: bool
    """They lie beside thresholds, which may be as private as weights. Values that it must equal are not."""


def switch_of(subject: Subject) -> Switch | None:
    """For an input of one element that decides an `If`."""
    port, values = subject.port, list[float]()
    if not port.is_single or port.dtype.kind in "Oc":
        return None
    is_learned = False
    for use in subject.uses:
        if use.slot == ("If", 0) and use.route.kind != "mixed":
            values += (0, 1)
        elif use.operator in _COMPARISONS and use.route.kind == "exact" and _decides_a_branch(use.node):
            around = list(_around(use, is_whole=port.dtype.kind != "f"))
            is_learned |= use.operator != "Equal" and (
                port.dtype.kind == "f" or max(map(abs, around), default=0) > 2
            )
            values = [*around, *values]
    low, high = integer_limits(port.dtype) or (-math.inf, math.inf)
    values = [value for value in dict.fromkeys(values) if low <= value <= high][:_MOST_VALUES]
    return Switch(values, is_learned) if values else None


def deciding_extents(graph: ir.Graph, shapes: Shapes) -> Iterator[tuple[Dim, int]]:
    """Each dimension that is compared with a constant to choose a branch, with the extents around that."""
    for node in graph.all_nodes():
        for index in (0, 1) if node.op_type in _COMPARISONS and _decides_a_branch(node) else ():
            contents, numbers = (
                shapes.fact(operand(node, index)).contents,
                constant_numbers(operand(node, 1 - index)),
            )
            if contents is not None and contents.size == 1 and numbers and 1 < numbers[0] < 2**20:
                beside = {"Equal": (0,)}.get(node.op_type, (-1, 1))
                yield from ((contents.item(), int(numbers[0]) + step) for step in beside)


def takes_pixels(subject: Subject) -> bool:
    """Whether the graph begins by subtracting what can only be the means of pixels from 0 to 255."""
    for use in (use for use in subject.uses if use.route.kind == "exact"):
        means = [-offset / use.route.scale for offset in use.route.offsets]
        if use.slot == ("BatchNormalization", 0):
            stated = constant_numbers(operand(use.node, 3)) or [0]
            means = [use.route.sources(mean, mean)[0] for mean in stated]
        if all(_PIXEL_MEANS[0] <= mean <= _PIXEL_MEANS[1] for mean in means):
            return True
    return False


def _around(use: Use, *, is_whole: bool) -> Iterator[float]:
    for constant in constant_numbers(operand(use.node, 1 - use.index)) or ():
        if math.isfinite(value := use.route.sources(constant, constant)[0]) and abs(value) < 2**31:
            step = 1 if is_whole else max(abs(value) / 8, 1e-3)
            value = round(value) if is_whole else value
            yield from (value, value + step) if use.operator == "Equal" else (value - step, value + step)


def _decides_a_branch(comparison: ir.Node) -> bool:
    values = list(comparison.outputs)
    for _ in range(_MOST_STEPS):
        readers = [node for value in values for node, _ in value.uses()]
        if any(node.op_type == "If" for node in readers):
            return True
        values = [value for node in readers if node.op_type in _LOGIC for value in node.outputs]
    return False
