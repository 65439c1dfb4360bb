"""Where in an output the error lies, and how large it is, in a form small enough to plot."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from assay.formats.values import Array, is_float

_SPANS = 96
_DECADES = 9


class ErrorProfile(Struct, frozen=True, kw_only=True):
    count: int
    exact: int
    nonfinite: int
    """Elements where one side is NaN or infinite, and the other is not the same."""
    peaks: list[float]
    """The largest absolute error in each of some equal spans of the flattened output."""
    lowest_decade: int
    decades: list[int]
    """Counts of the other errors, by power of ten. The first also takes all that are smaller."""


def profile_of(pairs: Iterable[tuple[Array, Array]]) -> ErrorProfile | None:
    """None when nothing differs, or the values are text."""
    parts = [_errors(output, reference) for output, reference in pairs if output.dtype.kind != "O"]
    errors = np.concatenate(parts) if parts else np.zeros(0)
    if not errors.any():
        return None
    errors[~np.isfinite(errors)] = np.inf
    powers = np.floor(np.log10(errors[np.isfinite(errors) & (errors > 0)])).astype(np.int64)
    lowest = int(max(powers.min(), powers.max() - _DECADES + 1)) if powers.size else 0
    spans = min(_SPANS, errors.size)
    return ErrorProfile(
        count=errors.size,
        exact=int(np.count_nonzero(errors == 0)),
        nonfinite=int(np.count_nonzero(np.isinf(errors))),
        peaks=np.maximum.reduceat(errors, np.arange(spans) * errors.size // spans).tolist(),
        lowest_decade=lowest,
        decades=np.bincount(np.maximum(powers - lowest, 0)).tolist(),
    )


def _errors(output: Array, reference: Array) -> Array:
    wide = np.complex128 if output.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        ours, theirs = (side.reshape(-1).astype(wide) for side in (output, reference))
        same = ours == theirs
        if is_float(output.dtype):
            same |= np.isnan(ours) & np.isnan(theirs)
        return np.where(same, 0.0, np.abs(ours - theirs))
