"""The protocol's `uniform`, `integer` and `fixed` generators, version 1.

Stored workloads name these algorithms, so they can never change; docs/reference/made-up-inputs.md specifies
them. They avoid `numpy.random`, whose distributions may differ between numpy versions.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from assay.errors import InvalidModelError
from assay.formats.values import Array, element_name
from assay.protocol.model.sources import GeneratedSource, IntegerSource, UniformSource
from assay.protocol.seeds import check_seed, derive_seed

_Words = NDArray[np.uint64]

# Unlike numpy's, these also know the narrow types. They come without annotations.
_finfo: Callable[..., Any] = ml_dtypes.finfo
_iinfo: Callable[..., Any] = ml_dtypes.iinfo

_CHUNK = 1 << 16
"""Elements made at a time, so that the 64-bit intermediates stay small beside the result."""


def generate(
    source: GeneratedSource, shape: Sequence[int], dtype: DTypeLike, member: str | None = None
) -> Array:
    """The value of a source, or of the weight `member` of a group that has this source."""
    seed = source.seed if member is None else derive_seed(source.seed, member)
    if isinstance(source, UniformSource):
        return uniform(shape, dtype, seed=seed, lower=source.lower, upper=source.upper)
    if isinstance(source, IntegerSource):
        return integer(shape, dtype, seed=seed, lower=source.lower, upper=source.upper)
    return fixed(shape, dtype, value=source.value)


def uniform(shape: Sequence[int], dtype: DTypeLike, *, seed: int, lower: float, upper: float) -> Array:
    """Floats spread evenly from `lower` up to `upper`, which only rounding can produce."""
    element = np.dtype(dtype)
    check_seed(seed)
    _check_floats("uniform", element, lower, upper)
    lower, upper = float(lower), float(upper)

    def draw(positions: _Words) -> Array:
        share = (_words(seed, positions) >> np.uint64(11)).astype(np.float64) * 2.0**-53
        # Unlike lower + share * (upper - lower), this form cannot overflow.
        return _rounded(np.clip(lower * (1.0 - share) + upper * share, lower, upper), element)

    return _fill(shape, element, draw)


def integer(shape: Sequence[int], dtype: DTypeLike, *, seed: int, lower: int, upper: int) -> Array:
    """Integers from `lower` to `upper`, both included, each as likely as any other."""
    element = np.dtype(dtype)
    check_seed(seed)
    _check_integers("integer", element, lower, upper)
    span = int(upper) - int(lower) + 1
    last_fair_word = np.uint64(2**64 - 2**64 % span - 1)

    def draw(positions: _Words) -> Array:
        words, state = _words(seed, positions), seed
        while (unfair := words > last_fair_word).any():
            state += 2**32
            words[unfair] = _words(state, positions[unfair])
        if span < 2**64:
            words %= np.uint64(span)
        words += np.uint64(int(lower) % 2**64)
        return (words.view(np.int64) if lower < 0 else words).astype(element)

    return _fill(shape, element, draw)


def fixed(shape: Sequence[int], dtype: DTypeLike, *, value: float) -> Array:
    """One value in every element."""
    element = np.dtype(dtype)
    if integer_limits(element):
        _check_integers("fixed", element, value, value)
        return np.full(shape, int(value), element)
    _check_floats("fixed", element, value, value)
    return np.full(shape, _rounded(np.array(float(value)), element), element)


def integer_limits(element: np.dtype[Any]) -> tuple[int, int] | None:
    """The least and the greatest value of an integer type or of bool; None for any other type."""
    if element.kind == "b":
        return 0, 1
    if not element.name.startswith(("int", "uint")):
        return None
    limits = _iinfo(element)
    return int(limits.min), int(limits.max)


def float_limits(element: np.dtype[Any]) -> tuple[float, float] | None:
    """The least and the greatest finite value of a float type; None for any other type."""
    if not element.name.startswith(("float", "bfloat")):
        return None
    limits = _finfo(element)
    return float(limits.min), float(limits.max)


def mantissa_bits(element: np.dtype[Any]) -> int:
    return int(_finfo(element).nmant)


def _words(state: int, positions: _Words) -> _Words:
    """The outputs of SplitMix64 at these positions of the stream that starts from `state`."""
    words = (positions + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(state)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _fill(shape: Sequence[int], element: np.dtype[Any], draw: Callable[[_Words], Array]) -> Array:
    flat = np.empty(math.prod(shape), element)
    for start in range(0, flat.size, _CHUNK):
        stop = min(start + _CHUNK, flat.size)
        flat[start:stop] = draw(np.arange(start, stop, dtype=np.uint64))
    return flat.reshape(shape)


def _rounded(doubles: Array, element: np.dtype[Any]) -> Array:
    # ml_dtypes promises nothing about rounding a double once or twice, so its types start from float32.
    if element not in (np.float16, np.float32, np.float64):
        doubles = doubles.astype(np.float32)
    return doubles.astype(element)


def _check_floats(generator: str, element: np.dtype[Any], lower: float, upper: float) -> None:
    limits = _require(float_limits(element), generator, element)
    # A bound just past the largest value, such as 3.4028235e38, still rounds to it.
    greatest = min(limits[1] * (1 + 2.0 ** -(mantissa_bits(element) + 2)), sys.float_info.max)
    if not (-greatest if limits[0] < 0 else limits[0]) <= lower <= upper <= greatest:
        raise _bad_bounds(generator, element, limits, "numbers")


def _check_integers(generator: str, element: np.dtype[Any], lower: float, upper: float) -> None:
    limits = _require(integer_limits(element), generator, element)
    if not limits[0] <= lower <= upper <= limits[1] or lower % 1 or upper % 1:
        raise _bad_bounds(generator, element, limits, "whole numbers")


def _require(
    limits: tuple[float, float] | None, generator: str, element: np.dtype[Any]
) -> tuple[float, float]:
    if limits is None:
        raise InvalidModelError(
            f"The {generator} generator cannot make {element_name(element)} values. Choose another source."
        )
    return limits


def _bad_bounds(
    generator: str, element: np.dtype[Any], limits: tuple[float, float], numbers: str
) -> InvalidModelError:
    return InvalidModelError(
        f"The {generator} generator's values do not fit {element_name(element)}. "
        f"Use {numbers} from {limits[0]} to {limits[1]}, the lower one first."
    )
