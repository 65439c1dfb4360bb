"""CONSTRAINTS: the language, its names, and the three verdicts."""

from tests.rules.black_boxes import add_example, dim, generated, join, main_of, passing, port
from tests.rules.builders import steps_request, unknown
from tests.rules.catalog import breaks, keeps

SYNTAX, REFERENCE = "CONSTRAINTS.SYNTAX_INVALID", "CONSTRAINTS.REFERENCE_INVALID"
VIOLATION, UNPROVED = "CONSTRAINTS.VIOLATION", "CONSTRAINTS.UNPROVED"
AT = "/functions/main/constraints/0"
WIDE = "(" + " + ".join(f"gap.shape[{axis}]" for axis in range(20)) + ")"


@breaks(
    SYNTAX,
    at=AT,
    each=[
        *("A <=", "A", " ", "A = 4", "A ** 2 > 1", "(A > 1", "A > 1)", "A > 1.5", "2A > 1", "A B > 1"),
        *("A and B", "not A", "(A > 1) + 1 > 0", "A > 1 and", "a.shape[A] > 0", "a[0] > 0", "rank() == 1"),
        *("rank(a, b) == 1", "len(a) > 0", "__import__(os)", "A <> 1", "! A > 1", "A > " + "9" * 41),
        *("(" * 500 + "A > 0" + ")" * 500, "not " * 500 + "A > 0", "A + " * 2000 + "A > 0"),
    ],
)
@breaks(
    REFERENCE,
    at=AT,
    times=1,
    each=[
        *("M > M", "rank(z) == 1", "z.shape[0] > 0", "a.shape[1] > 0", "a.shape[-2] > 0", "n.shape[0] > 0"),
        *("a > 0", "gain > 0", "y > 0", "rank(A) == 0", "value > 0", "a.size > 0"),
    ],
)
@breaks(
    VIOLATION,
    at=AT,
    each=[
        *(
            "rank(a) == 2",
            "A > 8",
            "B == 3",
            "2 * A == 7",
            "A > 4 and A < 3",
            "not A >= 1",
            "A != A",
            "1 > 2",
        ),
        *("C < A", "A + B > 12", "A * B == 11", "A < B and B < A", "small > 9", "a.shape[0] == 9", "U < 0"),
        *("U < V and V < U", "2 * U == 2 * V + 1", "1 + 2 * 3 == 9", "9 <= A <= 20", "fc-1.w.shape[1] == 2"),
    ],
)
@breaks(
    UNPROVED,
    at=AT,
    each=[
        *("n > 0", "A <= 7", "A == B", "U <= 4096", "A > 8 or B > 2", "gap > 0", "rank(gap) == 2"),
        *("open.shape[2] == 1", "U * V == 1000003 * 1000033 and U > 1 and V > 1", f"{WIDE} * {WIDE} < 0"),
    ],
)
@keeps(
    SYNTAX,
    REFERENCE,
    VIOLATION,
    UNPROVED,
    each=[
        *("A <= 8", "rank(a) == 1 and rank(n) == 0", "y.shape[0] == a.shape[0] + b.shape[-1]", "C - A >= 2"),
        *(
            "A + B <= 12",
            "B != 3",
            "not A > 8",
            "A > 8 and A < 1 or B > 0",
            "A-1>=0",
            "1 <= A <= 8",
            "-A < 0",
        ),
        *("1 + 2 * 3 == 7", "5 - 2 - 1 == 2", "(A + 1) * (A - 1) == A * A - 1", "U > V or U <= V", "U >= 0"),
        *("0 <= small <= 9", "fc-1.w.shape[1]-3 == 0", "open.shape[2] == open.shape[-1]", "A * B < 40"),
    ],
)
def function_demands(*texts):
    request = join() | {"knowledge": {"gap": unknown()}}
    main_of(request)["inputs"] |= {
        "small": port("uint8[]", maximum=9),
        "gain": port("float[]"),
        "open": port("float[U,V,?]"),
        "gap": port({"unknown": "gap"}),
    }
    main_of(request)["weights"] = {"fc-1.w": {"type": "float[2,3]"}}
    main_of(request)["constraints"] = list(texts)
    add_example(request)
    return request


@breaks(VIOLATION, at="/functions/main/constraints/1", says="before it", times=1)
def two_constraints_exclude_each_other():
    return function_demands("A > 4", "A < 3")


@keeps(VIOLATION, UNPROVED, each=["A * 2 == 8", "C == 4 + B", "B <= 6 and n > 0"])
@breaks(VIOLATION, at="/examples/one/constraints/0", each=["A > 4", "n < 0", "C == 5"])
@breaks(UNPROVED, at="/examples/one/constraints/0", each=["B == 2"])
@breaks(REFERENCE, at="/examples/one/constraints/0", each=["Z > 0"])
@breaks(SYNTAX, at="/examples/one/constraints/0", each=["A >"])
def example_demands(text):
    request = join()
    main_of(request)["inputs"]["n"] = port("int64[]", minimum=1)
    add_example(request, dimensions={"A": 4, "B": {"min": 2, "max": 6}}, constraints=[text])
    return request


@breaks(VIOLATION, at="/examples/one", each=[{"A": 8, "B": 4}, {"A": {"min": 7, "max": 8}, "B": 4}])
@keeps(VIOLATION, each=[{"A": 6, "B": 4}, {"A": 8}])
def example_extents_against_the_functions_constraint(dimensions):
    request = function_demands("A * B <= 24")
    add_example(request, dimensions=dimensions)
    return request


@breaks(
    VIOLATION, at="/examples/one/inputs/n/source", each=[generated("fixed", 0), generated("integer", -5, 0)]
)
@keeps(VIOLATION, each=[generated("fixed", 1), generated("integer", 0, 5)])
def generated_scalar(source):
    request = function_demands("n > 0")
    add_example(request)["inputs"]["n"] = {"source": source}
    return request


@breaks(VIOLATION, at="/functions/main/body/steps/only", each=["float[4]", "float[N]"])
@keeps(VIOLATION, each=["float[5]", "float[M]"])
def step_against_the_callees_constraint(stated):
    request = passing(stated, "float[K]", {"N": dim(1, 4), "M": dim(1, 5)})
    request["functions"]["callee"]["constraints"] = ["K > 4"]
    return request


@keeps(REFERENCE, VIOLATION, UNPROVED, each=["rank(value) == 2 and value.shape[0] == 4"])
@breaks(REFERENCE, at="/weights/w0/constraints/0", each=["rank(w0) == 2", "value > 0", "value.shape[2] == 1"])
@breaks(VIOLATION, at="/weights/w0/constraints/0", each=["value.shape[1] == 5"])
@breaks(SYNTAX, at="/weights/w0/constraints/0", each=["value"])
def slot_demands(text):
    request = steps_request()
    request["weights"]["w0"]["constraints"] = [text]
    return request
