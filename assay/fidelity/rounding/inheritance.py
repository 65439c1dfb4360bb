"""What the results of a node take over from its operands."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import (
    CONVERSIONS,
    SHAPES,
    weight_operands,
)
from assay.fidelity.rounding.traced import Traced
from assay.formats.values import Value
from assay.onnx_walk import SEEDED
from assay.runtime.models.precision import is_quantized_operator


def inherited(node: onnx.NodeProto, operands: Mapping[str, Traced]) -> Traced:
    """All that a node's results take over from its operands."""
    operator, sources = node.op_type, list(operands.values())
    is_static = operator not in SEEDED and all(one.is_static for one in sources)
    if operator in SHAPES:
        return Traced(None, is_static=is_static)
    sums = next((one for one in sources if one.coding == "sums" and not one.is_static), None)
    coded = next((one for one in sources if one.coding == "codes"), None)
    is_rescaling = sums is not None and operator == "Mul"
    if is_rescaling:
        weights, principal = sums.weights, sums.node  # type: ignore[union-attr]
    else:
        weights = frozenset().union(*(operands[name].weights for name in weight_operands(node)))
        principal = operands[node.input[0]].node if operator in CONVERSIONS else node
        begun = sums or next((one for one in sources if one.awaits_bias), None)
        principal = begun.node if begun and begun.node and operator not in PRODUCTS else principal
    suspects = [one.suspect for one in sources if one.suspect]
    is_unknown = operator not in CONVERSIONS and is_quantized_operator(operator)
    return Traced(
        None,
        suspect=max(suspects, key=lambda one: one.gap.excess_db, default=None),
        reads=frozenset().union(*(one.reads for one in sources)),
        weights=weights,
        node=principal,
        is_static=is_static,
        coding="codes" if coded else "sums" if sums and not is_rescaling else None,
        quantizer=coded.quantizer if coded else None,
        has_bias=(operator == "Add" and principal is not node)
        or (principal is not node and any(one.has_bias for one in sources)),
        awaits_bias=operator in CONVERSIONS and sources[0].awaits_bias,
        is_blind=operator in SEEDED or is_unknown or any(one.is_blind for one in sources),
    )


def with_lanes(traced: Traced, fine: list[Value] | None, coarse: list[Value], mended: Value) -> Traced:
    """Where noise would change a choice or a shape, nothing predicts what follows."""
    own = traced.own
    traced = replace(traced, mended=mended if traced.suspect else None)
    if not isinstance(own, np.ndarray):
        return replace(traced, fine=tuple(fine or ()))
    if own.dtype.kind == "f":
        is_lost = fine is None or any(np.shape(one) != own.shape for one in fine)  # type: ignore[arg-type]
        return (
            replace(traced, is_blind=True)
            if is_lost
            else replace(traced, fine=tuple(fine or ()), coarse=tuple(coarse))
        )
    is_lost = fine is None or not all(np.array_equal(one, own) for one in fine)  # type: ignore[arg-type]
    # Values that have just been replaced by the baseline's make the baseline's choice.
    return replace(traced, is_blind=traced.is_blind or (is_lost and bool(traced.weights)), coding=None)


def as_codes(traced: Traced) -> Traced:
    """Integers that join codes or their sums, as in a Pad or a bias, need their type."""
    own = traced.own
    if not (isinstance(own, np.ndarray) and own.dtype.name in ("int8", "uint8", "int32")) or own.size == 0:
        return traced
    return replace(traced, own=own.astype(np.float32), mended=None, suspect=None, is_blind=False)
