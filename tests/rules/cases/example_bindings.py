"""EXAMPLES: the keys of an example, its extents and its counts."""

from tests.rules.black_boxes import (
    LOCAL,
    NONE,
    add_example,
    decoder,
    dim,
    join,
    main_of,
    port,
    step,
    steps,
    steps_of,
    stored_file,
)
from tests.rules.builders import function, graph_of, graph_request, steps_request, unknown
from tests.rules.catalog import breaks, keeps

ONE = "/examples/one"
INPUTS, STATE = "EXAMPLES.INPUT_BINDING_INVALID", "EXAMPLES.STATE_BINDING_INVALID"
WEIGHT, DUPLICATE = "EXAMPLES.WEIGHT_SOURCE_INVALID", "EXAMPLES.WEIGHT_BINDING_DUPLICATE"
RANGE, RELATION = "EXAMPLES.DIMENSION_RANGE_INVALID", "EXAMPLES.DIMENSION_RELATION_INVALID"
TERM, VALUE = "EXAMPLES.COUNT_TERM_INVALID", "EXAMPLES.COUNT_VALUE_MISMATCH"
MEASURED = "EXAMPLES.DIMENSION_COUNT_MISMATCH"


def entries(names, source=NONE):
    return {name: {"source": source} for name in names.split()}


@breaks(
    INPUTS, times=1, each=[("inputs", ""), ("inputs", "x past"), ("inputs", "x ghost"), ("inputs", "x w")]
)
@breaks(STATE, each=[("state", ""), ("state", "kv"), ("state", "cache spare")])
@breaks("EXAMPLES.OUTPUT_BINDING_INVALID", at=f"{ONE}/outputs/x", each=[("outputs", "x")])
@keeps(INPUTS, STATE, "EXAMPLES.OUTPUT_BINDING_INVALID", each=[("outputs", "grown")])
def example_binds(part, names):
    request = decoder()
    main_of(request)["weights"] = {"w": {"type": "float[1]"}}
    add_example(request, **{part: entries(names)})
    return request


@breaks(STATE, at=f"{ONE}/state/cache", each=["cache"])
@keeps(STATE, each=[""])
def entrypoint_only_writes_the_slot(names):
    request = decoder()
    del main_of(request)["state"]["kv"]["read"]
    add_example(request, state=entries(names))
    return request


@breaks(
    WEIGHT,
    times=1,
    each=[
        "ghost",
        "w0",
        "/weights/ghost",
        "/weights/spare",
        "/functions/layer/weights/w",
        "/functions/main/weights/w",
    ],
)
@breaks(DUPLICATE, times=1, each=["own /functions/main/weights/own"])
@keeps(
    WEIGHT,
    DUPLICATE,
    each=["own * /weights/* /weights/w0 /weights/w1", "/functions/main/weights/own /weights/deep"],
)
def weight_keys(names):
    request = steps_request()
    request["weights"] |= {name: {"type": "float[4,4]"} for name in ("spare", "deep")}
    request["functions"]["block"] = function(
        {"x": "float[2,4]"}, {}, steps({}, inner=step("layer", {"w": "deep"}, x="x"))
    )
    steps_of(request)["third"] = step("block", x="x")
    main_of(request)["weights"] = {"own": {"type": "float[1]"}}
    add_example(request, weights=entries(names, LOCAL))
    return request


@breaks(WEIGHT, at=f"{ONE}/weights/*/source/key")
def group_names_a_key():
    request = graph_request()
    main_of(request)["weights"]["w"]["private"] = False
    add_example(request, weights=entries("*", stored_file(request, "all", "sample") | {"key": "w"}))
    return request


def between(low, high):
    return {"min": low, "max": high}


@breaks("EXAMPLES.DIMENSION_NOT_FOUND", times=1, each=[{"Z": 1}, {"U": 1}])
@breaks(
    RANGE,
    times=1,
    each=[{"A": 0}, {"A": 9}, {"B": 3}, {"A": between(5, 4)}, {"A": between(4, 9)}, {"B": between(3, 3)}],
)
@breaks(
    RELATION,
    times=1,
    each=[
        {"A": 2, "B": 2, "C": 5},
        {"A": 8, "B": 8},
        {"C": 2},
        {"A": 1, "C": 4},
        {"A": between(6, 8), "C": between(3, 7)},
    ],
)
@keeps(
    "EXAMPLES.DIMENSION_NOT_FOUND",
    RANGE,
    RELATION,
    each=[{"A": 8, "B": 4, "C": 12}, {"B": between(3, 5)}, {"C": 3}, {"A": between(1, 8), "B": 8}],
)
def example_extents(dimensions):
    request = join()
    main_of(request)["inputs"]["open"] = port("float[U]")
    add_example(request, dimensions=dimensions)
    return request


@breaks(RELATION, times=1)
def two_sums_exclude_each_other():
    request = example_extents({"C": 12, "D": 3})
    main_of(request)["dimensions"]["D"] = dim(0, 99, sum="A B")
    return request


@breaks(
    TERM,
    times=1,
    each=[
        {text: 1}
        for text in ("Z", "a", "z.shape[0]", "a.shape[1]", "a.shape[0", "A == 1", "1", "rank(gap)", "gap")
    ],
)
@breaks(VALUE, times=1, each=[{"rank(a)": 2}, {"grid.shape[0]": 4}, {"b.shape[0]": 2}, {"n": 10}])
@breaks(
    MEASURED,
    times=1,
    each=[
        {"A": 9},
        {"B": 2},
        {"a.shape[0]": 7},
        {"A": 2, "a.shape[0]": 3},
        {"A": 2, "C": 7},
        {"A": 5},
        {"U": 1, "grid.shape[1]": 2},
    ],
)
@keeps(
    TERM,
    VALUE,
    MEASURED,
    each=[{"A": 2, "B": 4, "y.shape[0]": 6, "rank(a)": 1, "n": 9, "grid.shape[2]": 77, "A * B": 8}],
)
def example_counts(counts):
    request = join() | {"knowledge": {"gap": unknown()}}
    main_of(request)["inputs"] |= {
        "n": port("int64[]", maximum=9),
        "grid": port("float[3,U,?]"),
        "gap": port({"unknown": "gap"}),
    }
    add_example(request, dimensions={"A": between(1, 6), "B": 4}, constraints=["A != 5"], counts=counts)
    return request


@keeps(TERM, VALUE, each=[({"h.shape[1]": 4}, True), ({"h.shape[1]": 99}, False)])
@breaks(VALUE, each=[({"h.shape[1]": 5}, True)])
@breaks(TERM, each=[({"h.shape[2]": 1}, True), ({"h": 1}, False)])
def count_of_a_graph_value(counts, typed):
    request = graph_request()
    if not typed:
        graph_of(request)["values"] = []
    add_example(request, counts=counts)
    return request
