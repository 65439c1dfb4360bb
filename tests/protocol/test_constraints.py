"""Constraints, parsed and evaluated on the values of one call."""

import pytest

from assay.protocol.constraints import CallValues, evaluate, holds
from assay.protocol.expressions import ExpressionError, parse_condition, parse_term

CALL = CallValues(
    extents={"N": 3, "M": 2}, shapes={"x": (3, 8), "in-1.w": (5,)}, scalars={"N-M": 40, "steps": -1}
)
PORTS = ["x", "in-1.w", "steps"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3", 9),
        ("10 - N - M", 5),
        ("N-M", 1),
        ("-N * -M", 6),
        ("rank(x) * x.shape[1] + x.shape[-2]", 19),
        ("in-1.w.shape[0]-rank(in-1.w)", 4),
        ("steps-1", -2),
        ("y.shape[0] + 1", None),
    ],
)
def test_a_term_has_the_value_that_python_gives_it(text, value):
    assert evaluate(parse_term(text, PORTS), CALL) == value


def test_a_hyphen_belongs_to_the_name_of_a_port():
    assert evaluate(parse_term("N-M-1", ["N-M"]), CALL) == 39


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("N == 3 or N == 4 and M == 9", True),
        ("(N == 3 or N == 4) and M == 9", False),
        ("not N == 3 or M == 2", True),
        ("not (N == 3 or M == 2)", False),
        ("1 < N < 3", False),
        ("M < N <= 3 != 4", True),
        ("rank(y) == 1", None),
        ("not rank(y) == 1 and N == 3", None),
        ("rank(y) == 1 and steps >= 0", False),
        ("rank(y) == 1 or steps < 0", True),
    ],
)
def test_a_condition_is_decided_as_soon_as_the_known_values_allow(text, answer):
    assert holds(parse_condition(text, PORTS), CALL) is answer


def test_a_syntax_error_gives_the_column_and_the_repair():
    with pytest.raises(ExpressionError, match=r'"=" at column 3\. Compare with "=="'):
        parse_condition("N = 4")
