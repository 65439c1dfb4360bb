"""Compare the statistics that an example states with the values themselves."""

from collections.abc import Iterable

import numpy as np

from assay.formats.values import Value, tensors_of
from assay.protocol.model.examples import Statistics
from assay.runtime.workloads.boundary import as_numbers

# People round the figures that they write down.
_RELATIVE, _ABSOLUTE, _FRACTION = 1e-3, 1e-4, 0.01


def contradiction(
    stated: Statistics, values: Iterable[Value], *, whole: bool = True, slack: float | None = None
) -> str | None:
    """The first stated figure that the values do not bear out. It never tells the measured one.

    Values that are not the `whole` of what was measured need only lie within its range. Computed floats
    come with a `slack`, and their distinct values are not counted, since any rounding changes that.
    """
    tensors = [as_numbers(tensor) for value in values for tensor in tensors_of(value) if tensor.size]
    numbers = [tensor for tensor in tensors if tensor.dtype.kind in "biuf"]
    is_float = any(tensor.dtype.kind == "f" for tensor in numbers)
    for word, bound, pick, sign in (
        ("minimum", stated.minimum, np.fmin, -1),
        ("maximum", stated.maximum, np.fmax, 1),
    ):
        if bound is not None and numbers:
            beyond = sign * (
                float(pick.reduce([pick.reduce(tensor, axis=None) for tensor in numbers])) - bound
            )
            allowed = (slack or 0) + (_ABSOLUTE + _RELATIVE * abs(bound) if is_float else 0)
            if not (abs(beyond) if whole else beyond) <= allowed:
                return f"the stated {word} {bound}"
    if whole and numbers and stated.nonzero_fraction is not None:
        fraction = sum(map(np.count_nonzero, numbers)) / sum(tensor.size for tensor in numbers)
        if abs(fraction - stated.nonzero_fraction) > _FRACTION:
            return f"the stated nonzero_fraction {stated.nonzero_fraction}"
    # The count may span more samples than this one.
    counted = [] if is_float and slack is not None else tensors
    if stated.distinct is not None and any(len(np.unique(tensor)) > stated.distinct for tensor in counted):
        return f"the stated count of {stated.distinct} distinct values"
    return None
