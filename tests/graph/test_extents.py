import math
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay.graph.dimension_names import formula
from assay.graph.extents import UNKNOWN, evaluate, greatest, isolate, least, quotient, substitute, symbol

A, B = symbol("a"), symbol("b")
STEPS = [(operator.add,) * 2, (operator.mul,) * 2, (least, min), (greatest, max)]


@given(st.integers(1, 9), st.integers(1, 9), st.data())
def test_an_expression_has_the_value_of_the_same_arithmetic_on_numbers(a, b, data):
    pairs = [(A, a), (B, b), (1, 1), (3, 3)]
    for _ in range(4):
        (left, x), (right, y) = (data.draw(st.sampled_from(pairs)) for _ in range(2))
        steps = [*STEPS, (operator.sub,) * 2, *([(quotient, operator.floordiv)] if y else [])]
        symbolic, plain = data.draw(st.sampled_from(steps))
        pairs.append((symbolic(left, right), plain(x, y)))
    for dim, number in pairs:
        assert evaluate(dim, {"a": a, "b": b}) == substitute(dim, {"a": a, "b": b}) == number


def test_equal_expressions_compare_equal():
    assert (A + B) * (A - B) == A * A - B * B
    assert quotient(6 * A * B + 2 * A, 2 * A) == 3 * B + 1
    assert A + 1 - A == 1


def test_what_is_unknown_or_outgrows_the_limits_stays_unknown():
    grown = A + B
    for _ in range(50):
        grown = grown * grown
    assert grown is quotient(A, 0) is UNKNOWN - UNKNOWN is least(UNKNOWN, 1) is UNKNOWN
    assert math.isnan(evaluate(grown, {}))


def test_a_symbol_is_isolated_only_without_division():
    assert isolate(A - 2 * B - 1, "a") == 2 * B + 1
    assert isolate(A - 2 * B - 1, "b") is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a + b", A + B),
        ("2*a - 1", 2 * A - 1),
        ("floor(a/2) + 1", quotient(A, 2) + 1),
        ("a", None),
        ("num-boxes", None),
        ("batch size", None),
        ("-1", None),
        ("a/0", None),
        ("9**999999999", None),
        ("exit(1)", None),
    ],
)
def test_a_dimensions_name_is_a_formula_only_when_it_spells_one(name, expected):
    assert formula(name, {"a", "b"}) == expected
