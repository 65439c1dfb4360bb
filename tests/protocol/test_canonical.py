"""Canonical JSON, against the rfc8785 package."""

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from assay.errors import ConversionError
from assay.protocol.canonical import canonical_json

SAFE = 2**53 - 1
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
# Text that looks like numbers and escapes, and characters that UTF-16 sorts in another order.
TEXT = st.text() | st.text('01.e-,:[]}"\\\n\x7f\ue000\uffff\U00010000')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-SAFE, SAFE) | FLOATS | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=300)
@given(VALUES)
@example({"\uffff": 1.0, "\U00010000": [1e21, '\\"1.0,', -0.0], "1e5": None})
def test_any_value_is_spelled_as_rfc8785_spells_it(value):
    assert canonical_json(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("digits", ["1", "-1.5", "1.2345678901234567", "9.999999999999999"])
def test_numbers_of_every_magnitude_are_spelled_as_rfc8785_spells_them(digits):
    numbers = [float(f"{digits}e{exponent}") for exponent in range(-323, 308)]
    assert canonical_json(numbers) == rfc8785.dumps(numbers)


@pytest.mark.parametrize("number", [2**53 + 1, -(2**63), 10**21, 10**30])
def test_a_large_integer_counts_as_the_nearest_double(number):
    assert canonical_json({"n": number}) == rfc8785.dumps({"n": float(number)})


@pytest.mark.parametrize("value", [float("nan"), [float("inf")], "\ud800", 10**400, {1: 2}], ids=ascii)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(ConversionError, match="no canonical JSON form"):
        canonical_json(value)
