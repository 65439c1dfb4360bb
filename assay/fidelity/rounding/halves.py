"""16-bit floats as a GPU computes them: each node's result is rounded, and overflows, as the file states.

ONNX Runtime's CPU provider computes a run of such nodes in float32. One node at a time, it cannot.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from assay.errors import AssayError
from assay.fidelity.rounding.gaps import gap_between
from assay.fidelity.rounding.interpreter import Interpreter
from assay.fidelity.rounding.lowering import is_half, wide, widened
from assay.formats.values import MASK, Array, Value
from assay.onnx_walk import SEEDED

_GREATEST = 65504.0
# Rounding takes a value to about 70 dB, so an error that grows so fast in one node is no ordinary one.
_LEAST_FALL_DB, _SPOILED_DB = 15.0, 40.0


class Halves(Interpreter[Value]):
    def stored(self, name: str, array: Array) -> Value:
        return array

    def plain(self, held: Value) -> Value:
        return held

    def passed(self, node: onnx.NodeProto, value: Value, sources: Sequence[Value]) -> Value:
        return value

    def apply(self, node: onnx.NodeProto, operands: Mapping[str, Value]) -> dict[str, Value]:
        return self.kernel(node, operands)


@dataclass(frozen=True)
class Loss:
    """The node at which 16 bits spoil a value."""

    node: onnx.NodeProto
    kind: Literal["overflow", "underflow", "rounding"]
    fall_db: float


class Both(NamedTuple):
    half: Value
    full: Value
    """With every value in float32."""
    sqnr_db: float = 70.0
    loss: Loss | None = None
    """The worst on the way to it."""


class BothWidths(Interpreter[Both]):
    """It takes twice as long as `Halves`, and finds where the two part."""

    @staticmethod
    def given(value: Value) -> Both:
        return Both(value, wide(value) if isinstance(value, np.ndarray) else value)

    def stored(self, name: str, array: Array) -> Both:
        return self.given(array)

    def plain(self, held: Both) -> Value:
        return held.half

    def passed(self, node: onnx.NodeProto, value: Value, sources: Sequence[Both]) -> Both:
        return self.given(value)._replace(loss=_worst(one.loss for one in sources))

    def apply(self, node: onnx.NodeProto, operands: Mapping[str, Both]) -> dict[str, Both]:
        halves = self.kernel(node, {name: one.half for name, one in operands.items()})
        inherited = _worst(one.loss for one in operands.values()) if node.op_type != "Shape" else None
        try:
            fulls = (
                {}
                if node.op_type in SEEDED
                else self.kernel(widened(node), {name: one.full for name, one in operands.items()})
            )
        except AssayError:  # Some operators exist only in 16 bits.
            fulls = {}
        results = {}
        for name, half in halves.items():
            full = fulls.get(name, self.given(half).full)
            results[name] = Both(half, full, loss=inherited)
            if isinstance(half, np.ndarray) and isinstance(full, np.ndarray) and full.dtype.kind == "f":
                results[name] = _measured(node, half, full, list(operands.values()), inherited)
        return results


def _measured(
    node: onnx.NodeProto, half: Array, full: Array, operands: Sequence[Both], inherited: Loss | None
) -> Both:
    values = wide(half)
    sqnr_db = min(70.0, gap_between(values, full).sqnr_db)
    fall_db = min((one.sqnr_db for one in operands), default=70.0) - sqnr_db
    loss = None
    if values.shape == full.shape and is_half(half.dtype) and _overflows(values, full, operands):
        loss = Loss(node, "overflow", fall_db)
    elif fall_db >= _LEAST_FALL_DB and sqnr_db < _SPOILED_DB:
        is_flushed = values.shape == full.shape and float(np.abs(full).max(initial=0)) < 6e-5
        loss = Loss(node, "underflow" if is_flushed else "rounding", fall_db)
    return Both(half, full, sqnr_db, _worst([inherited, loss]))


def _overflows(values: Array, full: Array, operands: Sequence[Both]) -> bool:
    """A mask that becomes minus infinity still masks."""
    beyond = np.isinf(values) & np.isfinite(full) & (np.abs(full) > _GREATEST)
    floats = (one.full for one in operands if isinstance(one.full, np.ndarray) and one.full.dtype.kind == "f")
    if any(one.size and one.min() <= MASK and len(np.unique(one[one <= MASK])) <= 4 for one in floats):
        beyond &= values > 0
    return bool(beyond.any())


def _worst(losses: Iterable[Loss | None]) -> Loss | None:
    """An overflow before any other, and of two the earlier."""
    found = [one for one in losses if one]
    return max(found, key=lambda one: 1000 if one.kind == "overflow" else one.fall_db, default=None)
