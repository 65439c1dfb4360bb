"""Tell from a graph how much of a value can be minus infinity on purpose, as when a class is banned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from assay.formats.origins.operators import REARRANGING, copied_operands
from assay.formats.values import Array, Value

_KEEPING = REARRANGING | {"Neg", "LogSoftmax"}
_POOLING = ("ReduceSum", "ReduceMean", "Max", "Mean")
_UNBOUNDED = ("Log", "Exp", "Pow", "Reciprocal", "Sinh", "Cosh", "Atanh", "ReduceLogSum", "ReduceProd")
# An infinity that enters one of these comes out as NaN, or in a whole row, and neither passes for a ban.
_MIXING = re.compile("MatMul|Gemm|Conv|Einsum|Normalization|Attention|^Softmax|LSTM|GRU|RNN")


@dataclass(frozen=True)
class Shares:
    """The most that can be so by design, as shares of a value's elements."""

    infinite: float = 0.0
    zero: float = 0.0
    """A logarithm turns these into bans."""
    is_constant: bool = False
    """Then the shares are exact."""
    is_loose: bool = False
    """A choice of elements has made them only "some or none"."""
    is_computed: bool = True
    """It depends on the numbers in an input, and not just on constants, shapes and masks."""
    may_overflow: bool = False
    """It can also hold an infinity that nothing states, such as the logarithm of a computed zero."""

    @property
    def banned(self) -> float:
        """Without a count of the bans, they cannot be told from an overflow beside them."""
        return 0.0 if self.is_loose and self.may_overflow else self.infinite


class Bans:
    """An infinity that no constant and no input states is an overflow, and gets no share."""

    nothing = Shares()
    largest_constant = 1 << 22

    def of_input(self, value: Value) -> Shares:
        if not isinstance(value, np.ndarray):
            return self.nothing
        stated = self.of_constant(value, private=False)
        is_mask = value.dtype == bool
        return Shares(stated.infinite, stated.zero if is_mask else 0.0, is_computed=not is_mask)

    def of_constant(self, array: Array | None, *, private: bool) -> Shares:
        if array is None or array.dtype.kind == "O" or not array.size:
            return self.nothing
        return Shares(
            float(np.mean(np.isinf(array))), float(np.mean(array == 0)), is_constant=True, is_computed=False
        )

    def of_node(self, node: onnx.NodeProto, operands: Sequence[Shares]) -> Shares:
        kind, shares = node.op_type, self._shares_of(node, operands)
        given = [operand for operand, name in zip(operands, node.input, strict=True) if name]
        passed_on = copied_operands(node, operands) or given
        is_computed = kind not in ("Shape", "Size") and any(one.is_computed for one in given)
        is_unbounded = kind in _UNBOUNDED or (kind == "Div" and operands[-1].is_computed)
        inherits = not _MIXING.search(kind) and any(one.may_overflow for one in passed_on)
        is_loose = shares.is_loose or any(one.is_loose and (one.infinite or one.zero) for one in passed_on)
        may_overflow = is_computed and (is_unbounded or inherits)
        return replace(shares, is_loose=is_loose, is_computed=is_computed, may_overflow=may_overflow)

    def _shares_of(self, node: onnx.NodeProto, operands: Sequence[Shares]) -> Shares:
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
            has_bans, has_zeros = any(one.infinite for one in copied), any(one.zero for one in copied)
            return Shares(float(has_bans), float(has_zeros), is_loose=True)
        if kind in _POOLING:
            return Shares(float(any(one.infinite for one in operands)), is_loose=True)
        match kind:
            case "Add" | "Sub" | "Sum" | "Min":
                return Shares(min(1.0, sum(one.infinite for one in operands)))
            case "Mul" | "Div" if len(operands) == 2:
                # A ban may be scaled. Data times an infinite weight is a fault.
                second = operands[1]
                infinite = max(
                    first.infinite * (not second.is_computed), second.infinite * (not first.is_computed)
                )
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
        return Shares(
            max(first.infinite, second.infinite),
            max(first.zero, second.zero),
            is_loose=first.is_loose or second.is_loose,
            may_overflow=first.may_overflow or second.may_overflow,
        )
