"""Tell how a weight went wrong."""

import math
from typing import Literal

import numpy as np

from assay.fidelity.rounding.codes import Rounded
from assay.fidelity.rounding.gaps import decibels, power
from assay.formats.values import Array

Damage = Literal["zeroed", "transposed", "scale", "zero point", "saturated", "coarse", "other"]

_STUDIED = 1 << 21


def damage_of(ours: Rounded, theirs: Array) -> Damage:
    """The simplest change that accounts for nearly all of the error."""
    if not ours.values.any():
        return "zeroed"
    rows: Array | slice = slice(None)
    if theirs.size > _STUDIED:  # The rows with the greatest errors show it as well.
        errors = [power(own - expected) for own, expected in zip(ours.values, theirs, strict=True)]
        rows = np.argsort(errors)[-max(1, _STUDIED // theirs[0].size) :]
    own, expected = (np.nan_to_num(one[rows].astype(np.float64)) for one in (ours.values, theirs))
    step = np.broadcast_to(ours.step, theirs.shape)[rows]
    error = own - expected
    enough = max(power(error) / 10, 2 * power(step.astype(np.float64)) / 12)
    if power(error[own != 0]) <= enough and not own.all() and power(expected[own == 0]) > 4 * enough:
        return "zeroed"
    others = [tuple(one for one in range(own.ndim) if one != axis) for axis in {0, own.ndim - 1}]
    # A factor for each element would explain anything.
    others = [axes for axes in others if math.prod(own.shape[one] for one in axes) > 2]
    for axes in others or [tuple(range(own.ndim))]:
        factor = (own * expected).sum(axes, keepdims=True) / (expected**2).sum(axes, keepdims=True).clip(
            1e-60
        )
        if power(own - factor * expected) <= enough and _is_related(own, expected):
            return "scale"
        if (
            step.any()
            and power(error - step * (error / step.clip(1e-30)).mean(axes, keepdims=True)) <= enough
        ):
            return "zero point"
    is_cut = (np.abs(own) < np.abs(expected)) & (own * expected > 0)
    return "saturated" if power(error[~is_cut]) <= enough and _is_related(own, expected) else "other"


def fitting_step(ours: Rounded, theirs: Array) -> Array | None:
    """The step that would suit the baseline's range, if its own leaves only a few codes in use."""
    peak = max(float(theirs.max()), -float(theirs.min()))
    # Four bits may be stored in eight.
    is_coarse = ours.step > (peak / 3 if ours.has_bytes else peak)
    if not is_coarse.any() or power(theirs * is_coarse) <= power(theirs) / 20:
        return None
    return np.minimum(ours.step, np.float32(peak / (127 if ours.has_bytes else 7)))


def _is_related(own: Array, expected: Array) -> bool:
    return bool(np.vdot(own, expected) ** 2 > 0.1 * power(own) * power(expected))


def shrinkage_db(own: Array, theirs: Array) -> float:
    peaks = ([np.abs(side).max(axis) for side in (theirs, own)] for axis in (None, 0, -1))
    return max(0.0, *(decibels(*map(power, map(np.asarray, pair))) for pair in peaks))
