"""One number for how far a value is from the baseline's, that means the same all through a graph."""

import math

import numpy as np

from assay.fidelity.metrics.tensors import chunks
from assay.formats.values import Array, Value, is_float, tensors_of

APART = 1000.0
"""The greatest distance. It also stands for another shape, a new NaN, or no value at all."""

# Exporters hide a position from a softmax by adding -10,000 or less to its score.
_MASKED = -9000.0
_LARGEST_SCORE = 500.0


def distance(value: Value, expected: Value) -> float:
    """The error's norm over the baseline's. For whole numbers and text, the root of the unequal share."""
    ours, theirs = list(tensors_of(value)), list(tensors_of(expected))
    if len(ours) != len(theirs):
        return APART
    with np.errstate(all="ignore"):
        return max(map(_between, ours, theirs), default=0.0)


def _between(ours: Array, theirs: Array) -> float:
    if ours.shape != theirs.shape:
        return APART
    if ours is theirs or np.array_equal(ours, theirs):
        return 0.0
    if not (is_float(ours.dtype) or is_float(theirs.dtype)) or "O" in (ours.dtype.kind, theirs.dtype.kind):
        return math.sqrt(np.count_nonzero(ours != theirs) / ours.size)
    wide = np.complex128 if "c" in (ours.dtype.kind, theirs.dtype.kind) else np.float64
    error = norm = 0.0
    has_mask = wide is np.float64 and _has_mask(theirs)
    for first, second in zip(chunks(ours), chunks(theirs), strict=True):
        first, second = first.astype(wide), second.astype(wide)
        if has_mask or not np.isfinite(second.sum()):
            settled = ~np.isfinite(second) & ((first == second) | (np.isnan(first) & np.isnan(second)))
            if has_mask:
                settled |= (first <= _MASKED) & (second <= _MASKED)
            first[settled] = second[settled] = 0
        error = math.hypot(error, np.linalg.norm(first - second))
        norm = math.hypot(norm, np.linalg.norm(second))
    if not error:
        return 0.0
    return min(error / norm, APART) if norm and math.isfinite(error) else APART


def _has_mask(tensor: Array) -> bool:
    """Masked scores would swamp the norm, and hide any error in the others."""
    masked = tensor <= _MASKED
    return bool(masked.any() and not masked.all() and np.all(masked | (np.abs(tensor) < _LARGEST_SCORE)))


def converted(value: Value, dtype: np.dtype[np.generic] | None) -> Value:
    """The baseline's value in the candidate's element type. A finite number stays finite."""
    if dtype is None or not isinstance(value, np.ndarray) or value.dtype == dtype:
        return value
    if is_float(value.dtype) and dtype == np.float16:
        most = float(np.finfo(np.float16).max)
        value = np.where(np.isfinite(value), np.clip(value, -most, most), value)
    with np.errstate(all="ignore"):
        return np.asarray(value.astype(dtype))
