"""How close an output must be to its reference when nobody has said."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from assay.formats.values import MASK, Array, Value, default_closeness, is_float, tensors_of
from assay.protocol.tolerances import Closeness

_CHUNK = 1 << 16


def closeness_to(reference: Value) -> Closeness:
    """The default for its type, with `atol` brought to the reference's own scale.

    A fixed atol passes zeros in place of tiny numbers, and fails large ones for their rounding. This one is
    a power of ten, since it is stored even where the reference is private.
    """
    tensors = list(tensors_of(reference))
    dtype = tensors[0].dtype if tensors else np.dtype(np.float32)
    default = default_closeness(dtype)
    if not is_float(dtype) or not (sizes := _sizes_in(tensors)).size:
        return default
    # Each size counts once, so that a value which fills the unused part of an output is not typical.
    typical, greatest, share = float(sizes[(sizes.size - 1) // 2]), float(sizes[-1]), default.rtol / 10
    finest = float(ml_dtypes.finfo(dtype).smallest_subnormal)  # type: ignore[no-untyped-call]
    for_small = min(default.atol, _power_of_ten(math.ceil(math.log10(max(share * greatest, finest)))))
    for_large = _power_of_ten(math.floor(math.log10(max(share * typical, finest))))
    return replace(default, atol=max(for_small, for_large))


def _power_of_ten(exponent: int) -> float:
    return float(f"1e{exponent}")


def _sizes_in(tensors: list[Array]) -> Array:
    """The distinct sizes, in order, of the greatest elements and a sample of the rest. Masks have none."""
    chunks = [one[at : at + _CHUNK] for one in map(np.ravel, tensors) for at in range(0, one.size, _CHUNK)]
    highest = max((_finite(chunk).max(initial=0) for chunk in chunks), default=0)
    limit, kept = min(MASK, -10 * float(highest)), [np.zeros(1)]
    for values in map(_finite, chunks):
        sizes = np.abs(values[values > limit])
        kept += [sizes[:: (len(chunks) // 4) | 1].copy(), sizes.max(initial=0, keepdims=True)]
    return np.unique(np.concatenate(kept))[1:]


def _finite(chunk: Array) -> Array:
    with np.errstate(all="ignore"):
        wide = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
    finite: Array = wide[np.isfinite(wide)]
    return finite
