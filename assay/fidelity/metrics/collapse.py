"""Whether an output, or channels or rows of it, is constant or unrelated where the baseline's varies.

One figure for a whole output hides this: scores that all round to 0 are nothing beside boxes of 640 pixels.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from assay.formats.values import MASK, Array, is_float

_KEPT_ELEMENTS, _KEPT_CALLS, _LEAST_ROWS_KEPT = 1 << 17, 16, 8
_UNRELATED = 0.25
# With fewer elements, chance alone decides whether two outputs look related.
_ENOUGH = 32
_MATERIAL = 0.05
_VARYING = 0.25
_BEYOND_NOISE = 6.0
_MINOR = 30.0


@dataclass(frozen=True)
class Collapse:
    kind: Literal["constant", "unrelated", "empty"]
    part: Literal["output", "channels", "rows"] = "output"
    count: int = 1
    total: int = 1


class Pool:
    """Rows of one output from several calls, so that a model with a batch of one can be seen to vary."""

    def __init__(self) -> None:
        self._rows = defaultdict[tuple[int, int], list[tuple[Array, Array]]](list)
        self._sizes = [0, 0]

    def add(self, actual: Array, expected: Array) -> None:
        self._sizes = [self._sizes[0] + actual.size, self._sizes[1] + expected.size]
        if (
            actual.shape != expected.shape
            or not actual.size
            or {actual.dtype.kind, expected.dtype.kind} & set("Oc")
        ):
            return
        has_channels = actual.ndim > 1 and is_float(expected.dtype)
        for axis in (-1, 1)[: 1 + (actual.ndim > 2)] if has_channels else (0,):
            ours, theirs = (
                _rows_of(one, axis) if has_channels else one.reshape(-1, 1) for one in (actual, expected)
            )
            if len(kept := self._rows[axis, ours.shape[1]]) < _KEPT_CALLS:
                count = min(len(ours), max(_LEAST_ROWS_KEPT, _KEPT_ELEMENTS // ours.shape[1]))
                picked = np.linspace(0, len(ours) - 1, count).astype(int)
                kept.append((ours[picked], theirs[picked]))

    def collapse(self, *, may_differ: bool, made_up: bool) -> Collapse | None:
        """With `may_differ`, the model makes choices or draws numbers, so only constancy counts."""
        if not self._sizes[0] and self._sizes[1] >= _ENOUGH / 2:
            return Collapse("empty")
        with np.errstate(all="ignore"):
            for (axis, _), kept in self._rows.items():
                ours, theirs = (np.concatenate(side) for side in zip(*kept, strict=True))
                if not is_float(theirs.dtype):
                    found = _of_labels(ours, theirs)
                else:
                    found = _of_floats(*_cleaned(ours, theirs), may_differ, made_up, has_rows=axis == -1)
                # With positions as its channels, an offset of each position would decide that.
                if found and (axis != 1 or found != Collapse("unrelated")):
                    return found
        return None


def _rows_of(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def _cleaned(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Masks and hidden positions become zero on both sides."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    counts = np.isfinite(ours) & np.isfinite(theirs) & ~((ours <= MASK) & (theirs <= MASK))
    return np.where(counts, ours, 0), np.where(counts, theirs, 0)


def _of_labels(ours: Array, theirs: Array) -> Collapse | None:
    commonest = np.unique(theirs, return_counts=True)[1].max()
    is_lost = theirs.size >= _ENOUGH / 2 and commonest <= 0.6 * theirs.size and (ours == ours.flat[0]).all()
    return Collapse("constant") if is_lost else None


def _of_floats(
    ours: Array, theirs: Array, may_differ: bool, made_up: bool, *, has_rows: bool
) -> Collapse | None:
    peaks = np.abs(theirs).max(axis=0)
    if not peaks.any():
        return None
    # A score that moves by less may honestly stay within one step.
    least = _MATERIAL * (1.0 if _are_scores(theirs) else peaks.max())
    if not np.ptp(ours) and (np.ptp(theirs) >= least or (not ours.any() and peaks.max() >= least)):
        return Collapse("constant")
    if kind := _lost_variation(ours, theirs, least, may_differ):
        return Collapse(kind)
    is_minor = (peaks > 0) & (peaks <= peaks.max() / _MINOR)
    if len(ours) >= _LEAST_ROWS_KEPT and is_minor.any():
        minor, are_scores = (ours[:, is_minor], theirs[:, is_minor]), _are_scores(theirs[:, is_minor])
        least_minor = _MATERIAL * (1.0 if are_scores else max(peaks[is_minor].max(), peaks.max() / 1000))
        if (are_scores or is_minor.sum() >= _ENOUGH) and (
            kind := _lost_variation(*minor, least_minor, may_differ)
        ):
            return Collapse(kind, "channels", int(is_minor.sum()), len(peaks))
    if may_differ:
        return None
    if ours.size >= _ENOUGH and np.ptp(theirs) >= least and _is_unrelated(ours, theirs, None):
        return Collapse("unrelated")
    if count := _constant_columns(ours, theirs, least, made_up):
        return Collapse("constant", "channels", count, len(peaks))
    return _of_rows(ours, theirs, least, made_up) if has_rows else None


def _lost_variation(
    ours: Array, theirs: Array, least: float, may_differ: bool
) -> Literal["constant", "unrelated"] | None:
    """From row to row."""
    if np.ptp(theirs, axis=0).max() < least:
        return None
    own, expected = ours.var(axis=0).sum(), theirs.var(axis=0).sum()
    is_varying = expected >= _VARYING * (theirs**2).mean(axis=0).sum()
    if not np.ptp(ours, axis=0).any() or (
        is_varying and len(ours) >= _LEAST_ROWS_KEPT and own < expected / 400
    ):
        return "constant"
    is_telling = is_varying and not may_differ and ours[1:].size >= _ENOUGH and len(ours) > 2
    return "unrelated" if is_telling and _is_unrelated(ours, theirs, 0) else None


def _is_unrelated(ours: Array, theirs: Array, axis: int | None) -> bool:
    """A softmax ignores what all the logits of a position share, and that can be most of what varies."""
    if _correlation(ours, theirs, axis) >= _UNRELATED:
        return False
    long_axes = (one for one in (0, 1) if one != axis and ours.shape[one] >= _ENOUGH)
    centred = ([side - side.mean(one, keepdims=True) for side in (ours, theirs)] for one in long_axes)
    return all(_correlation(own, expected, axis) < _UNRELATED for own, expected in centred)


def _constant_columns(ours: Array, theirs: Array, least: float, made_up: bool) -> int:
    """Those whose baseline varies by far more than the others' errors."""
    is_constant = np.ptp(ours, axis=0) == 0
    if len(ours) < 2 or is_constant.all() or not is_constant.any():
        return 0
    error = (ours - theirs)[:, ~is_constant]
    noise = max(_BEYOND_NOISE * math.sqrt((error**2).mean()), np.abs(error).max() * _are_scores(theirs))
    is_lost = is_constant & (np.ptp(theirs, axis=0) >= max(noise, 2 * least))
    if made_up:  # They may lie beyond the range that the output was calibrated for.
        is_lost &= (ours[0] == 0) | ((ours[0] > ours.min()) & (ours[0] < ours.max()))
    return int(is_lost.sum())


def _of_rows(ours: Array, theirs: Array, least: float, made_up: bool) -> Collapse | None:
    if ours.shape[1] > 2 and (count := _constant_columns(ours.T, theirs.T, least, made_up)):
        return Collapse("constant", "rows", count, len(ours))
    if ours.shape[1] < _ENOUGH or _are_scores(theirs):
        return None
    is_material = np.ptp(theirs, axis=1) >= least
    own, expected = (one[is_material] - one[is_material].mean(1, keepdims=True) for one in (ours, theirs))
    norms = np.linalg.norm(own, axis=1) * np.linalg.norm(expected, axis=1)
    count = int((np.nan_to_num(np.einsum("ij,ij->i", own, expected) / norms) < _UNRELATED).sum())
    return Collapse("unrelated", "rows", count, len(own)) if count > 1 and 4 * count >= len(own) else None


def _are_scores(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _correlation(ours: Array, theirs: Array, axis: int | None) -> float:
    """Scores are evened out by their roots, or one class that changes place would decide it."""
    if _are_scores(theirs):
        ours, theirs = np.sqrt(np.abs(ours)), np.sqrt(theirs)
    ours, theirs = (side - side.mean(axis) for side in (ours, theirs))
    return float(np.nan_to_num(np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs)))
