"""RFC 8785 canonical JSON.

msgspec writes the same bytes but for a few numbers and one order of keys, so it does the bulk of the
work and only those are mended.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from assay.errors import ConversionError
from assay.protocol.json_text import has_plain_scalars, without_escapes

_SORTED = msgspec.json.Encoder(order="sorted")
_SHAPES = bytes.maketrans(b"123456789[:-", b"000000000,,,")
_WHOLE_FLOAT = re.compile(rb"\.0(?![^,\]}])")
_EXPONENT = re.compile(rb"0e")
_LONG_INTEGER = re.compile(rb",0000000000000000")
_NUMBER_BYTES = frozenset(b"0123456789.e+-")
_NUMBER = re.compile(rb"[0-9.e+-]+")
_ASTRAL = re.compile(rb"[\xf0-\xf4]")


def canonical_json(value: Any) -> bytes:
    """The one spelling of a JSON value. Every number counts as the nearest double.

    Raises ConversionError for what JSON cannot hold, such as NaN or a lone surrogate.
    """
    try:
        text = _SORTED.encode(value)
        if _may_be_misordered(text) or (b"null" in text and not has_plain_scalars(value)):
            text = msgspec.json.encode(_in_utf16_order(value))
        return _respell_numbers(text)
    except (TypeError, ValueError, RecursionError) as cause:
        raise ConversionError(f"This value has no canonical JSON form: {cause}.") from cause


def _may_be_misordered(text: bytes) -> bool:
    """Code points and UTF-16 sort alike, unless U+E000 to U+FFFF meets a character beyond them."""
    return (b"\xee" in text or b"\xef" in text) and _ASTRAL.search(text) is not None


def _in_utf16_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_utf16_order(value[key]) for key in sorted(value, key=_utf16)}
    if isinstance(value, list | tuple):
        return [_in_utf16_order(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    return value


def _utf16(key: str) -> bytes:
    return key.encode("utf-16-be")


def _respell_numbers(text: bytes) -> bytes:
    pieces, copied = [], 0
    for inside in _odd_numbers(text):
        if inside < copied:
            continue
        start = inside
        while start and text[start - 1] in _NUMBER_BYTES:
            start -= 1
        number = _NUMBER.match(text, start)
        assert number is not None
        pieces += [text[copied:start], _spell(float(number[0])).encode()]
        copied = number.end()
    return b"".join([*pieces, text[copied:]]) if pieces else text


def _odd_numbers(text: bytes) -> Iterator[int]:
    """Offsets, in order, within the numbers that ECMAScript may spell in another way."""
    shapes = (b"," + text).translate(_SHAPES)
    offsets = [match.start() for match in _WHOLE_FLOAT.finditer(text)]
    offsets += [match.start() for match in _EXPONENT.finditer(shapes)]
    offsets += [match.start() for match in _LONG_INTEGER.finditer(shapes)]
    masked = without_escapes(text)
    quotes = counted_to = 0
    for offset in sorted(offsets):
        quotes += masked.count(b'"', counted_to, offset)
        counted_to = offset
        if quotes % 2 == 0:
            yield offset


def _spell(number: float) -> str:
    """ECMAScript's Number.prototype.toString."""
    if not math.isfinite(number):
        raise ValueError("an integer is too large for a double")
    if number == 0:
        return "0"
    shortest = repr(number)
    if "e" not in shortest:
        return shortest.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(shortest), "f")
    digits, exponent = shortest.split("e")
    return f"{digits}e{int(exponent):+d}"
