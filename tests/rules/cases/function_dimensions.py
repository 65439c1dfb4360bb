"""FUNCTIONS: the dimensions that a function declares."""

from tests.rules.black_boxes import add_example, dim, single
from tests.rules.catalog import breaks, keeps

AT = "/functions/main/dimensions"


def declaring(dimensions):
    """The example shows that a faulty dimension causes no finding there."""
    request = single({"x": "float[A]"}, dimensions=dimensions, constraints=["A >= 0"])
    add_example(request, dimensions={"A": dimensions["A"]["min"]})
    return request


@breaks(
    "FUNCTIONS.DIMENSION_RANGE_INVALID",
    at=f"{AT}/A",
    times=1,
    each={"backwards": dim(9, 8), "no multiple": dim(9, 15, 8), "fixed off its multiple": dim(3, 3, 2)},
)
def empty_range(dimension):
    return declaring({"A": dimension, "C": dim(0, 1, sum="A")})


@keeps("FUNCTIONS.DIMENSION_RANGE_INVALID", each=[dim(0, 0), dim(0, 7, 8), dim(16, 16, 8)])
def range_with_one_extent(dimension):
    return declaring({"A": dimension})


@breaks("FUNCTIONS.DIMENSION_NOT_FOUND", at=f"{AT}/C/equals/sum/1", times=1, says='"Z"')
def sum_repeats_an_undeclared_name():
    return declaring({"A": dim(1, 2), "C": dim(50, 60, sum="A Z Z")})


@breaks("FUNCTIONS.DIMENSION_NOT_FOUND")
def sum_names_a_symbol_that_only_a_port_has():
    return single({"x": "float[N]"}, dimensions={"C": dim(0, 9, sum="N")})


@breaks(
    "FUNCTIONS.DIMENSION_CYCLE",
    times=1,
    each={
        "itself": {"A": dim(1, 8, sum="A A")},
        "three": {"A": dim(1, 8, sum="B"), "B": dim(1, 8, sum="C"), "C": dim(20, 30, sum="A")},
    },
)
def sums_in_a_ring(dimensions):
    return declaring(dimensions)


@breaks(
    "FUNCTIONS.DIMENSION_RELATION_INVALID",
    at=f"{AT}/D",
    times=1,
    each={
        "above": {"D": dim(17, 30, sum="A B")},
        "below": {"D": dim(0, 1, sum="A B")},
        "repeats count": {"D": dim(1, 2, sum="A A A")},
        "odd against even": {"D": dim(7, 7, sum="A A")},
        "no multiple within reach": {"D": dim(1, 40, 20, sum="A B")},
        "through another sum": {"C": dim(0, 100, sum="A B"), "D": dim(50, 60, sum="C A")},
        "against another sum": {"C": dim(16, 16, sum="A B"), "D": dim(2, 3, sum="B A")},
    },
)
def sum_cannot_hold(totals):
    return single({}, dimensions={"A": dim(1, 8), "B": dim(1, 8), **totals})


@keeps("FUNCTIONS.DIMENSION_RELATION_INVALID", "FUNCTIONS.DIMENSION_CYCLE", "FUNCTIONS.DIMENSION_NOT_FOUND")
def sums_meet_at_one_extent_and_share_members():
    totals = {"D": dim(24, 99, sum="C A"), "C": dim(16, 40, sum="A B")}
    return single({}, dimensions=totals | {"A": dim(1, 8), "B": dim(1, 8)})


@keeps("FUNCTIONS.DIMENSION_RELATION_INVALID")
def long_chain_of_sums():
    chain = {f"D{index + 1}": dim(0, 2**40, sum=f"D{index} D{index}") for index in range(1500)}
    return single({}, dimensions={"D0": dim(0, 9), **chain})
