"""Tensor types such as "float[N,3]", taken apart, and the values that each element type holds."""

from dataclasses import dataclass
from functools import lru_cache

from assay.protocol.limits import MAX_SAFE_INTEGER

_INTEGER_WIDTHS = (2, 4, 8, 16, 32, 64)
_LONGEST_EXTENT = 40

INTEGER_RANGES = {
    **{f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in _INTEGER_WIDTHS},
    **{f"uint{bits}": range(2**bits) for bits in _INTEGER_WIDTHS},
}


@dataclass(frozen=True)
class FloatFormat:
    bits: int
    largest: float
    overflows_at: float
    """Half a step above `largest`: a greater magnitude rounds to no finite value."""
    has_infinity: bool = True
    has_nan: bool = True


FLOAT_FORMATS = {
    "double": FloatFormat(64, (2 - 2**-52) * 2.0**1023, float("inf")),
    "float": FloatFormat(32, (2 - 2**-23) * 2.0**127, (2 - 2**-24) * 2.0**127),
    "bfloat16": FloatFormat(16, (2 - 2**-7) * 2.0**127, (2 - 2**-8) * 2.0**127),
    "float16": FloatFormat(16, 65504, 65520),
    "float8e5m2": FloatFormat(8, 57344, 61440),
    "float8e5m2fnuz": FloatFormat(8, 57344, 61440, has_infinity=False),
    "float8e4m3fn": FloatFormat(8, 448, 464, has_infinity=False),
    "float8e4m3fnuz": FloatFormat(8, 240, 248, has_infinity=False),
    "float8e8m0": FloatFormat(8, 2.0**127, 1.5 * 2.0**127, has_infinity=False),
    "float4e2m1": FloatFormat(4, 6, 7, has_infinity=False, has_nan=False),
}
COMPLEX_PARTS = {"complex64": "float", "complex128": "double"}

ELEMENT_BITS = {
    "bool": 8,
    **{name: int(name.rpartition("t")[2]) for name in INTEGER_RANGES},
    **{name: form.bits for name, form in FLOAT_FORMATS.items()},
    **{name: 2 * FLOAT_FORMATS[part].bits for name, part in COMPLEX_PARTS.items()},
}
"""Of every element type but string."""


@dataclass(frozen=True)
class ParsedType:
    element: str
    shape: tuple[int | str, ...]
    """A number, a symbol, or "?" for each axis."""

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def count(self) -> int | None:
        return element_count(self.shape)

    @property
    def byte_count(self) -> int | None:
        """None for strings, and where `count` is None."""
        count, bits = self.count, ELEMENT_BITS.get(self.element)
        return None if count is None or bits is None else (count * bits + 7) // 8


@lru_cache(maxsize=4096)
def parse_type(text: str) -> ParsedType:
    """Take apart a type that has passed the structural check."""
    element, _, extents = text[:-1].partition("[")
    return ParsedType(element, tuple(map(_extent, extents.split(","))) if extents else ())


def element_count(shape: tuple[int | str, ...]) -> int | None:
    """None when an extent is not a number, or the count passes 2^53 - 1."""
    count = 1
    for extent in shape:
        if isinstance(extent, str):
            return None
        count = min(count * extent, MAX_SAFE_INTEGER + 1)
    return count if count <= MAX_SAFE_INTEGER else None


def _extent(text: str) -> int | str:
    # Python refuses a numeral of thousands of digits, and its first ones already pass every limit.
    return int(text[:_LONGEST_EXTENT]) if text[0].isdigit() else text
