"""The tolerances that apply when nobody has set a limit, and the elements that a comparison leaves out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from assay.fidelity.metrics.nonfinite import kinds_of, may_differ
from assay.fidelity.metrics.pairs import pair_tensors
from assay.fidelity.metrics.sketches import Sketch
from assay.fidelity.metrics.tensors import mask_limit
from assay.formats.values import MASK, Array, Value, default_closeness, is_float, tensors_of
from assay.protocol.tolerances import Closeness, Limit, Tolerance

NO_LIMITS = Tolerance(())
EXACT = Tolerance((Limit("mismatch_fraction", True, 0.0),))

RTOL_NEEDED, RTOL_NEEDED_ALONE = "rtol_needed", "rtol_needed_alone"
"""By a sketch, the least rtol at which an output passes: with the atol in force, and with none."""

_SAMPLED_ELEMENTS = 1 << 16
_MASK_SHARE = 0.99


def default_tolerance(expected: Value, stated: Mapping[str, float]) -> Tolerance:
    """Every element must be close. `stated` has the user's rtol and atol, if any."""
    return Tolerance(EXACT.limits, replace(closeness_for(expected), **stated))


def sketch_tolerance(rtol: float, *, format_1: bool = False) -> Tolerance:
    if format_1:
        # That sketch sees only the mean error, which a few bad elements barely move: hence a third of rtol.
        return Tolerance((Limit("sqnr_db", False, -20 * math.log10(max(rtol / 3, 1e-6))),))
    return Tolerance((Limit(RTOL_NEEDED, True, rtol),))


def rtol_for(output: Value, stated: Mapping[str, float]) -> float:
    return stated.get("rtol", default_closeness(_first_floats(output).dtype).rtol)


def sketch_of(output: Value, stated: Mapping[str, float], *, holds_weights: bool = False) -> Sketch:
    default = closeness_for(output)
    return Sketch.of(output, default, replace(default, **stated), holds_weights=holds_weights)


def closeness_for(accepted: Value) -> Closeness:
    """The default for its type, with `atol` brought to the output's own scale.

    A fixed atol would pass anything in an output of tiny numbers, and alarm at rounding in one of large ones.
    """
    tensor = _first_floats(accepted)
    default = default_closeness(tensor.dtype)
    sample = tensor.flat[:: (tensor.size // _SAMPLED_ELEMENTS) | 1]
    with np.errstate(all="ignore"):
        wide = sample.astype(np.complex128)
        sizes = np.abs(wide[wide.real > mask_limit(sample)])
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    if not sizes.size:
        return default
    typical, large = _median_of_sorted(sizes), float(sizes[-1])
    if typical > _MASK_SHARE * large and (rest := sizes[sizes <= _MASK_SHARE * large]).size:
        typical = _median_of_sorted(rest)  # A mask that fills most of an output says nothing of its scale.
    return replace(
        default, atol=max(default.rtol / 10 * typical, min(default.atol, default.rtol / 10 * large))
    )


def _median_of_sorted(sizes: Array) -> float:
    """`np.median` takes longer than a small model's call."""
    return float(sizes[(sizes.size - 1) // 2]) / 2 + float(sizes[sizes.size // 2]) / 2


def telling_parts(
    output: Value, accepted: Value, rtol: float, *, may_mend: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Without what was mended, or a mask that has stayed, whose power would make any error look slight."""
    for ours, theirs in pair_tensors(output, accepted):
        if is_float(theirs.dtype):
            with np.errstate(all="ignore"):
                skipped = may_differ(kinds_of(ours), kinds_of(theirs)) if may_mend else np.False_
                if theirs.dtype.kind != "c" and (theirs <= MASK).any():
                    is_mask = np.asarray(theirs <= mask_limit(theirs))
                    new, old = (side[is_mask].astype(np.float64) for side in (ours, theirs))
                    is_mask[is_mask] = np.isclose(new, old, rtol=rtol, atol=0)
                    skipped = skipped | (is_mask & ~is_mask.all())
            if skipped.any():
                ours, theirs = ours.copy(), theirs.copy()
                ours[skipped] = theirs[skipped] = -np.inf
        yield ours, theirs


def _first_floats(value: Value) -> Array:
    return next((tensor for tensor in tensors_of(value) if is_float(tensor.dtype)), np.zeros(0, np.float32))
