"""Tell NaN and infinity that are a fault from those that are meant, or that have been mended."""

from collections.abc import Callable

import numpy as np

from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.formats.values import Array, Value, is_float, tensors_of

_FINITE, _NAN, _PLUS_INFINITY, _MINUS_INFINITY = range(4)


def kinds_of(tensor: Array) -> Array:
    """For each element, 0 if it is finite, and otherwise a number for what it is."""
    kinds = np.zeros(tensor.shape, np.uint8)
    with np.errstate(all="ignore"):
        if not np.isfinite(tensor).all():
            kinds[np.isinf(tensor)] = _PLUS_INFINITY
            kinds[tensor == -np.inf] = _MINUS_INFINITY
            kinds[np.isnan(tensor)] = _NAN
    return kinds


def may_differ(new: Array, old: Array) -> Array:
    """By their kinds, the elements that were not finite, and have not got worse."""
    no_worse: Array = (old != _FINITE) & ((old == _NAN) | (new == _FINITE) | (new == old))
    return no_worse


def has_only_bans(value: Value, banned_share: Callable[[], float]) -> bool:
    """Whether all that is not finite in an output is a class that the model has banned."""
    fraction = nonfinite_fraction(value)
    return bool(fraction) and _could_be_bans(value) and fraction <= banned_share() * (1 + 1e-9)


def _could_be_bans(value: Value) -> bool:
    """Whether all that is not finite is minus infinity, and every choice has a class left.

    Classes lie along the last axis, or along the channels of an image.
    """
    if isinstance(value, list):
        return all(map(_could_be_bans, value))
    if isinstance(value, dict):  # A classifier's scores by class.
        value = np.array([*tensors_of(value)])
    for tensor in (one for one in tensors_of(value) if is_float(one.dtype)):
        kinds = kinds_of(tensor)
        if not kinds.any():
            continue
        if not tensor.ndim or ((kinds == _NAN) | (kinds == _PLUS_INFINITY)).any():
            return False
        if not any((kinds == _FINITE).any(axis).all() for axis in ((-1, 1) if tensor.ndim > 3 else (-1,))):
            return False
    return True
