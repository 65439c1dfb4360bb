"""Whether the inline elements of a tensor fit its element type."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.graph import Complex, Element
from assay.protocol.tensor_types import COMPLEX_PARTS, FLOAT_FORMATS, INTEGER_RANGES

_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,19}").fullmatch


def misfits(values: Sequence[Element], element: str) -> list[int]:
    """The positions of the values that the type cannot hold. A float may round, but not overflow."""
    fits = _test_for(element)
    if _extremes_decide(values, element) and fits(min(values)) and fits(max(values)):  # type: ignore[type-var]
        return []
    return [position for position, value in enumerate(values) if not fits(value)]


def allowed_values(element: str) -> str:
    """What the type holds, in words."""
    if element in INTEGER_RANGES:
        held = INTEGER_RANGES[element]
        strings = ", as decimal strings beyond 2^53 - 1" if held[-1] > MAX_SAFE_INTEGER else ""
        return f"whole numbers from {held[0]} to {held[-1]}{strings}"
    if element in FLOAT_FORMATS:
        form = FLOAT_FORMATS[element]
        numbers = "positive numbers" if element == "float8e8m0" else "numbers"
        extras = ', "NaN"' * form.has_nan + ', "Infinity", "-Infinity"' * form.has_infinity
        return f"{numbers} up to {form.largest:g} in magnitude{extras}"
    if element in COMPLEX_PARTS:
        return f'objects whose "real" and "imaginary" fit {COMPLEX_PARTS[element]}'
    return "true or false" if element == "bool" else "text"


def whole_number(value: Element) -> int | None:
    """An element as an integer, if it is exactly one."""
    if isinstance(value, str):
        return int(value) if _DECIMAL(value) else None
    if isinstance(value, bool | Complex) or value % 1 or abs(value) > MAX_SAFE_INTEGER:
        return None
    return int(value)


def _extremes_decide(values: Sequence[Element], element: str) -> bool:
    types = set(map(type, values))
    return bool(types) and types <= ({int, float} if element in FLOAT_FORMATS else {int})


def _test_for(element: str) -> Callable[[Any], bool]:
    if element in INTEGER_RANGES:
        held = INTEGER_RANGES[element]
        return lambda value: (number := whole_number(value)) is not None and number in held
    if element in FLOAT_FORMATS:
        return partial(_fits_float, element)
    if element in COMPLEX_PARTS:
        fits = partial(_fits_float, COMPLEX_PARTS[element])
        return lambda value: isinstance(value, Complex) and fits(value.real) and fits(value.imaginary)
    return lambda value: isinstance(value, bool if element == "bool" else str)


def _fits_float(element: str, value: Element) -> bool:
    form = FLOAT_FORMATS[element]
    if isinstance(value, str):
        return form.has_nan if value == "NaN" else form.has_infinity and value in ("Infinity", "-Infinity")
    if isinstance(value, bool | Complex):
        return False
    # float8e8m0 is a bare exponent, with no sign and no zero.
    return abs(value) < form.overflows_at and (value > 0 or element != "float8e8m0")
