"""How far a value is from the baseline's, beside how far rounding would move it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from assay.fidelity.judge import EXCESS_DB
from assay.formats.values import MASK, Array

LEAST_PREDICTED = 1e-6
"""As a share of a value's power. It covers the result's own rounding to 16 bits, and another kernel."""

_MOST_DB = 300.0
_POSITIVE_MASK = 1e9
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Gap:
    """Each is a power: a sum of squares."""

    signal: float
    error: float
    predicted: float = 0.0

    @property
    def excess_db(self) -> float:
        """The error over the prediction."""
        return decibels(self.error, max(self.predicted, LEAST_PREDICTED * self.signal))

    @property
    def predicted_db(self) -> float:
        """The prediction over the signal."""
        return decibels(max(self.predicted, LEAST_PREDICTED * self.signal), self.signal)

    @property
    def sqnr_db(self) -> float:
        return -decibels(self.error, self.signal)

    @property
    def is_predicted(self) -> bool:
        return self.excess_db <= EXCESS_DB

    @property
    def is_exact(self) -> bool:
        return self.error <= 1e-4 * LEAST_PREDICTED * self.signal


def decibels(power: float, other: float) -> float:
    """It stops at 300 either way."""
    if not (power and other and math.isfinite(power)):
        return _MOST_DB if power else -_MOST_DB
    return max(-_MOST_DB, min(_MOST_DB, 10 * (math.log10(power) - math.log10(other))))


def power(array: Array) -> float:
    flat = array.reshape(-1)
    if math.isfinite(total := float(np.vdot(flat, flat))) and total > 1e-30:
        return total
    parts = (flat[start : start + _CHUNK].astype(np.float64) for start in range(0, flat.size, _CHUNK))
    return sum(float(np.vdot(part, part)) for part in parts)


def gap_between(
    value: Array, expected: Array, moved: Sequence[Array] = (), around: Array | None = None
) -> Gap:
    """`moved` are draws of `around`, or else of the value, with noise of the size that rounding makes."""
    around = value if around is None else around
    if value.shape != expected.shape:
        return Gap(1.0, math.inf)
    if (counted := counted_elements(value, expected)) is not None:
        value, expected = value[counted], expected[counted]
    noises = (one - around for one in moved if one.shape == around.shape)
    powers = [
        _finite_power(one if counted is None else one[counted]) for one in noises if one.size >= value.size
    ]
    error = power(value - expected)
    return Gap(power(expected), math.inf if math.isnan(error) else error, sum(powers) / max(1, len(powers)))


def counted_elements(value: Array, expected: Array) -> Array | None:
    """All but masks, whose size is no part of their meaning. None if that is all of them."""
    if not expected.size or MASK < expected.min() <= expected.max() < _POSITIVE_MASK:
        return None
    is_mask = ((expected <= MASK) & (value <= MASK)) | ((expected >= _POSITIVE_MASK) & (value >= -MASK))
    return np.asarray(~is_mask & np.isfinite(expected))


def error_beyond_a_shift(value: Array, expected: Array) -> float:
    """The power of the error, less its mean in each channel."""
    return min(map(power, _centred(value - expected)))


def error_beyond_a_scale(value: Array, expected: Array) -> float:
    """The power of what the best factor and shift for each channel leave unexplained."""
    rests = []
    for own, other in zip(_centred(value), _centred(expected), strict=True):
        factor = np.nan_to_num((own * other).sum(axis=0) / (other * other).sum(axis=0), posinf=0, neginf=0)
        rests.append(power(own - factor * other))
    return min(rests)


def _centred(value: Array) -> Iterator[Array]:
    """With a column for each channel, be those along the second axis or the last."""
    value = np.atleast_2d(np.nan_to_num(value, posinf=0, neginf=0))
    for axis in sorted({1, value.ndim - 1}):
        columns = np.moveaxis(value, axis, -1).reshape(-1, value.shape[axis])
        yield columns - columns.mean(axis=0)


def _finite_power(noise: Array) -> float:
    return total if math.isfinite(total := power(noise)) else power(noise[np.isfinite(noise)])
