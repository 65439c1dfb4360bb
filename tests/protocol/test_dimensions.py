"""Dimensions solved from the shapes of one call, and the arithmetic of their ranges."""

import random

import pytest

from assay.errors import InvalidModelError
from assay.protocol.bundle import Bundle
from assay.protocol.dimensions import solve_dimensions
from assay.protocol.model.examples import DimensionRange
from assay.protocol.spans import Span
from assay.protocol.workload import load_workload
from tests.rules.black_boxes import dim, single


@pytest.fixture(scope="module")
def function():
    dimensions = {"A": dim(1, 8), "B": dim(2, 8, 2), "One": dim(1, 1), "C": dim(0, 20, sum="A B B")}
    dimensions["D"] = dim(0, 21, sum="C One")
    inputs = {"a": "float[A,4]", "b": "float[B,A]", "free": "float[U,?]"}
    request = single(inputs, {"y": "float[C]"}, dimensions=dimensions)
    return load_workload(Bundle(request)).request.functions["main"]


def test_sums_are_derived_from_the_shapes(function):
    solved = solve_dimensions(function, {"a": (3, 4), "b": (2, 3), "free": (9, 7)})
    assert solved == {"A": 3, "B": 2, "U": 9, "One": 1, "C": 7, "D": 8}


def test_the_one_open_member_of_a_sum_is_derived_from_its_total(function):
    assert solve_dimensions(function, {"a": (3, 4)}, stated={"D": 12})["B"] == 4


@pytest.mark.parametrize(
    ("given", "returned", "stated", "cause"),
    [
        ({"a": (3,)}, {}, {}, r"has the shape \[3\]"),
        ({"a": (3, 5)}, {}, {}, r"has the shape \[3, 5\]"),
        ({"a": (9, 4)}, {}, {}, "A is 9 .* must be 1 to 8"),
        ({"b": (3, 1)}, {}, {}, "in steps of 2"),
        ({"a": (3, 4), "b": (2, 4)}, {}, {}, 'A is 4 by the shape of "b", and 3 by the shape of "a"'),
        ({"a": (3, 4)}, {}, {"A": 4}, "4 by the example"),
        ({"a": (3, 4)}, {}, {"A": DimensionRange(4, 6)}, "must be 4 to 6"),
        ({"b": (8, 8)}, {}, {}, r"C is 24 by C = A \+ B \+ B"),
        ({"b": (2, 3)}, {"y": (8,)}, {}, "C is 7"),
        ({"a": (3, 4)}, {"y": (8,)}, {}, "C is 7"),
    ],
)
def test_shapes_that_no_call_can_have_are_refused(function, given, returned, stated, cause):
    with pytest.raises(InvalidModelError, match=cause):
        solve_dimensions(function, given, returned, stated)


def members(span):
    return set(range(span.low, span.high + 1, span.step or 1)) if span else set()


def test_spans_agree_with_the_sets_that_they_stand_for():
    chance = random.Random(1)
    for _ in range(500):
        a, b = (
            Span.between(
                low := chance.randint(-12, 12), low + chance.randint(0, 30), chance.randint(0, 6), low
            )
            for _ in "ab"
        )
        assert members(a & b) == members(a) & members(b)
        assert (a <= b) == (members(a) <= members(b))
        assert members(a + b) >= {x + y for x in members(a) for y in members(b)}
        assert members(a * b) >= {x * y for x in members(a) for y in members(b)}
