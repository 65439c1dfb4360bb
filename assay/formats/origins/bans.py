"""Tell from a graph how much of a value can be minus infinity on purpose, as when a class is banned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from assay.formats.origins.operators import REARRANGING, copied_operands
from assay.formats.values import Array, Value

_KEEPING = REARRANGING | {"Neg", "LogSoftmax"}


@dataclass(frozen=True)
class Shares:
    """The most that can be so by design, as shares of a value's elements."""

    infinite: float = 0.0
    zero: float = 0.0
    """A logarithm turns these into bans."""
    is_constant: bool = False
    """Then the shares are exact."""


class Bans:
    """An infinity that no constant and no input states is an overflow, and gets no share."""

    nothing = Shares()
    largest_constant = 1 << 22

    def of_input(self, value: Value) -> Shares:
        if not isinstance(value, np.ndarray):
            return self.nothing
        stated = self.of_constant(value, private=False)
        return Shares(stated.infinite, stated.zero if value.dtype == bool else 0.0)

    def of_constant(self, array: Array | None, *, private: bool) -> Shares:
        if array is None or array.dtype.kind == "O" or not array.size:
            return self.nothing
        return Shares(float(np.mean(np.isinf(array))), float(np.mean(array == 0)), is_constant=True)

    def of_node(self, node: onnx.NodeProto, operands: Sequence[Shares]) -> Shares:
        kind, first = node.op_type, operands[0] if operands else self.nothing
        if kind in _KEEPING:
            return first
        if kind == "Where" and first.is_constant and len(operands) == 3:
            sides = list(zip(operands[1:], (1 - first.zero, first.zero), strict=True))
            return Shares(
                sum(min(side.infinite, share) for side, share in sides),
                sum(min(side.zero, share) for side, share in sides),
            )
        if copied := copied_operands(node, operands):
            return Shares(float(any(one.infinite for one in copied)), float(any(one.zero for one in copied)))
        match kind:
            case "Add" | "Sub" | "Sum" | "Min":
                return Shares(min(1.0, sum(one.infinite for one in operands)))
            case "Mul" | "Div" if len(operands) == 2:
                # A ban may be scaled. Data times an infinite weight is a fault.
                second = operands[1]
                infinite = max(first.infinite * second.is_constant, second.infinite * first.is_constant)
                return Shares(infinite, min(1.0, first.zero + second.zero * (kind == "Mul")))
            case "Gemm" | "Conv" if len(operands) == 3:
                return Shares(operands[2].infinite)
            case "Softmax" | "Exp" | "Sigmoid":
                return Shares(zero=first.infinite)
            case "Log":
                return Shares(first.zero)
            case "Not" if first.is_constant:
                return replace(first, zero=1 - first.zero)
        return self.nothing

    def either(self, first: Shares, second: Shares) -> Shares:
        return Shares(max(first.infinite, second.infinite), max(first.zero, second.zero))
