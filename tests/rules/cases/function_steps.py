"""FUNCTIONS: the wiring of steps, and the values that pass between them."""

from tests.rules.black_boxes import add_constant, dim, main_of, passing, port, ref, step, steps, steps_of
from tests.rules.builders import add_extension, function, request_with, steps_request, unknown
from tests.rules.catalog import breaks, keeps

BODY = "/functions/main/body"
STEPS = f"{BODY}/steps"
MISMATCH, UNPROVED = "FUNCTIONS.STEP_TYPE_MISMATCH", "FUNCTIONS.STEP_TYPE_UNPROVED"
POLICY = "FUNCTIONS.VALUE_POLICY_MISMATCH"


@keeps(
    "FUNCTIONS.INPUT_BINDING_INVALID",
    "FUNCTIONS.OUTPUT_BINDING_INVALID",
    "FUNCTIONS.INPUT_NOT_FOUND",
    "FUNCTIONS.STEP_NOT_FOUND",
    "FUNCTIONS.OUTPUT_NOT_FOUND",
    "FUNCTIONS.STEP_CYCLE",
    "FUNCTIONS.CALL_CYCLE",
)
def one_function_called_twice_with_a_redundant_after():
    request = steps_request()
    steps_of(request)["second"]["after"] = ["first"]
    return request


@breaks("FUNCTIONS.INPUT_BINDING_INVALID", times=1, each={"none": "", "extra": "x mask", "misspelt": "xx"})
def step_binds_other_inputs(names):
    request = steps_request()
    steps_of(request)["first"]["inputs"] = dict.fromkeys(names.split(), ref("x"))
    return request


@breaks("FUNCTIONS.OUTPUT_BINDING_INVALID", times=1, each={"none": "", "extra": "y more"})
def body_binds_other_outputs(names):
    request = steps_request()
    main_of(request)["body"]["outputs"] = dict.fromkeys(names.split(), ref("second.y"))
    return request


@breaks("FUNCTIONS.INPUT_NOT_FOUND", at=f"{STEPS}/second/inputs/x/input", each=["image"])
@breaks("FUNCTIONS.STEP_NOT_FOUND", at=f"{STEPS}/second/inputs/x/step", says='mean "first"', each=["frist.y"])
@breaks("FUNCTIONS.OUTPUT_NOT_FOUND", at=f"{STEPS}/second/inputs/x/output", each=["first.z", "first.x"])
@breaks("FUNCTIONS.STEP_CYCLE", at=f"{STEPS}/second", each=["second.y"])
def step_reads(source):
    request = steps_request()
    steps_of(request)["second"]["inputs"]["x"] = ref(source)
    return request


@breaks("FUNCTIONS.INPUT_NOT_FOUND", at=f"{BODY}/outputs/y/input", each=["y"])
@breaks("FUNCTIONS.STEP_NOT_FOUND", at=f"{BODY}/outputs/y/step", each=["third.y"])
@breaks("FUNCTIONS.OUTPUT_NOT_FOUND", at=f"{BODY}/outputs/y/output", each=["first.z"])
@keeps(MISMATCH, each=["x"])
def body_returns(source):
    request = steps_request()
    main_of(request)["body"]["outputs"]["y"] = ref(source)
    return request


@breaks("FUNCTIONS.STEP_NOT_FOUND", at=f"{STEPS}/first/after/0", each=["ghost"])
@breaks("FUNCTIONS.STEP_CYCLE", times=1, each=["first", "second"])
def first_step_waits_for(name):
    request = steps_request()
    steps_of(request)["first"]["after"] = [name]
    return request


@breaks("FUNCTIONS.CALL_CYCLE", times=1, at=f"{STEPS}/only/call", each=[1, 2, 1500])
def functions_call_in_a_ring(length):
    names = ["main", *(f"f{index}" for index in range(1, length))]
    bodies = (steps({}, only=step(callee)) for callee in [*names[1:], "main"])
    return request_with({name: function({}, {}, body) for name, body in zip(names, bodies, strict=True)})


@breaks("SCHEMA.REFERENCE_NOT_FOUND", also="FUNCTIONS.INPUT_NOT_FOUND")
def unknown_callee_hides_no_other_fault():
    request = steps_request()
    steps_of(request)["first"]["call"] = "ghost"
    steps_of(request)["second"]["inputs"]["x"] = ref("image")
    return request


# Types

K = {"K": dim(2, 32, 2)}


@breaks(
    MISMATCH,
    at=f"{STEPS}/only/inputs/x",
    times=1,
    each={
        "element": ("float16[4]", "float[4]"),
        "rank": ("float[1,4]", "float[4]"),
        "number": ("float[5]", "float[4]"),
        "number above range": ("float[34]", "float[K]", {}, K),
        "number off multiple": ("float[3]", "float[K]", {}, K),
        "range above": ("float[N]", "float[K]", {"N": dim(2, 34, 2)}, K),
        "range below": ("float[N]", "float[K]", {"N": dim(0, 8, 2)}, K),
        "range off multiple": ("float[N]", "float[K]", {"N": dim(2, 8)}, K),
        "same name, other range": ("float[K]", "float[K]", {"K": dim(2, 64, 2)}, K),
        "symbol into number": ("float[N]", "float[4]", {"N": dim(1, 4)}),
        "two symbols into one": ("float[N,M]", "float[K,K]"),
        "two numbers into one symbol": ("float[2,4]", "float[K,K]", {}, K),
        "a doubt beside a fault": ("float[?,5]", "float[4,4]"),
    },
)
@breaks(
    UNPROVED,
    times=1,
    each={
        "unnamed into number": ("float[?]", "float[4]"),
        "unnamed into range": ("float[?]", "float[K]", {}, K),
        "undeclared into range": ("float[N]", "float[K]", {}, K),
        "two unnamed into one": ("float[?,?]", "float[K,K]"),
    },
)
@keeps(
    MISMATCH,
    UNPROVED,
    each={
        "narrower": ("float[N]", "float[K]", {"N": dim(1, 33, 4)}, K),
        "number": ("float[32,32]", "float[K,K]", {}, K),
        "named number": ("float[N]", "float[4]", {"N": dim(4, 4)}),
        "into anything": ("float[N,?,3]", "float[?,K,?]"),
        "equal sums": (
            "float[C,D]",
            "float[K,K]",
            {"A": dim(1, 4), "C": dim(2, 8, sum="A A"), "D": dim(2, 8, sum="A A")},
        ),
    },
)
def input_passed_to_a_step(*arguments):
    return passing(*arguments)


@keeps(MISMATCH, UNPROVED)
def constraint_shows_two_symbols_equal():
    request = passing("float[N,M]", "float[K,K]")
    main_of(request)["constraints"] = ["N == M"]
    return request


@breaks(UNPROVED, says="unknown")
def type_is_unknown():
    return passing({"type": {"unknown": "gap"}}, "float[4]") | {"knowledge": {"gap": unknown()}}


@keeps(MISMATCH, UNPROVED, each={"same": {}})
@breaks(UNPROVED, each={"other payload": {"size": 2}})
@breaks(MISMATCH, each={"tensor": None})
def extension_type(payload):
    request = passing("float[4]", "float[4]")
    main_of(request)["inputs"]["x"]["type"] = stated = add_extension(request, "type")
    if payload is not None:
        request["functions"]["callee"]["inputs"]["x"]["type"] = stated | {"payload": payload}
    return request


@breaks(MISMATCH, each=["float[5]"])
@keeps(MISMATCH, POLICY, each=["float[4]"])
def constant_passed_to_a_step(stated):
    request = passing("float[4]", port("float[K]", private=False), {}, K)
    add_constant(request, stated)
    steps_of(request)["only"]["inputs"]["x"] = ref("=zero")
    return request


def two_steps(callee, first, second, dimensions):
    """main(x: float[N]) returns what the steps "a" and "b" make of x."""
    body = steps({"p": "a.y", "q": "b.y"}, a=step("callee", x="x"), b=step("callee", x="x"))
    outputs = {"p": f"float[{first}]", "q": f"float[{second}]"}
    main = function({"x": "float[N]"}, outputs, body, dimensions={"N": dim(1, 8), **dimensions})
    return request_with({"main": main, "callee": callee})


@keeps(
    MISMATCH,
    UNPROVED,
    each={"a symbol each": ("P", "Q", {"P": dim(0, 8), "Q": dim(0, 99)}), "open": ("?", "Q", {})},
)
@breaks(
    MISMATCH,
    times=1,
    at=f"{BODY}/outputs/q",
    each={
        "one symbol for both": ("Q", "Q", {"Q": dim(0, 8)}),
        "narrower range": ("P", "Q", {"Q": dim(1, 8)}),
        "an input's symbol": ("P", "N", {}),
        "a number": ("P", "4", {}),
    },
)
def steps_bring_in_new_extents(*outputs):
    return two_steps(function({"x": "float[K]"}, {"y": "float[M]"}, dimensions={"M": dim(0, 8)}), *outputs)


@keeps(
    MISMATCH,
    UNPROVED,
    each={"sum left out": ("P", "Q", {}), "sum restated": ("P", "Q", {"Q": dim(2, 16, sum="N N")})},
)
@breaks(MISMATCH, says="already stands for", each={"one symbol for both": ("Q", "Q", {})})
@breaks(UNPROVED, each={"another sum": ("P", "Q", {"Q": dim(2, 16, sum="N N N")})})
def steps_return_a_sum(*outputs):
    dimensions = {"K": dim(1, 8), "M": dim(2, 16, sum="K K")}
    return two_steps(function({"x": "float[K]"}, {"y": "float[M]"}, dimensions=dimensions), *outputs)


@keeps(MISMATCH, UNPROVED, each=[("N", "N", {})])
@breaks(MISMATCH, times=1, each=[("N", "8", {})])
def steps_return_the_callers_extent(*outputs):
    return two_steps(function({"x": "float[K]"}, {"y": "float[K]"}), *outputs)


@keeps(MISMATCH, UNPROVED, each=["float[2,3,5]", "float[N,3,5]"])
@breaks(MISMATCH, says="A + B", each=["float[2,3,6]", "float[N,3,9]"])
def inputs_against_the_callees_sum(stated):
    called = {"A": dim(1, 9), "B": dim(1, 9), "C": dim(1, 9, sum="A B")}
    return passing(stated, "float[A,B,C]", {"N": dim(1, 4)}, called)


@breaks(MISMATCH, times=1)
def one_wrong_type_does_not_spread_down_a_chain():
    request = two_steps(function({"x": "float[K]"}, {"y": "float[K]"}), "N", "N", {})
    steps_of(request)["b"]["inputs"]["x"] = ref("a.y")
    main_of(request)["inputs"]["x"]["type"] = "int8[N]"
    return request


# Privacy and domains


@breaks(
    POLICY,
    at=f"{STEPS}/only/inputs/x",
    each={
        "private into public": (port("float[4]"), port("float[4]", private=False)),
        "finite": (port("float[4]", minimum=0), port("float[4]", finite=True)),
        "minimum": (port("float[4]", minimum=-1), port("float[4]", minimum=0)),
        "maximum": (port("int8[4]"), port("int8[4]", maximum=126)),
        "distinct": (port("int8[4]", distinct=3), port("int8[4]", distinct=2)),
        "NaN": (port("float8e4m3fn[4]"), port("float8e4m3fn[4]", finite=True)),
    },
)
@keeps(
    POLICY,
    each={
        "public into private": (port("float[4]", private=False), port("float[4]")),
        "narrower": (
            port("float[4]", minimum=0, maximum=1, distinct=2),
            port("float[4]", minimum=0, finite=True),
        ),
        "by the element type": (port("uint8[4]"), port("uint8[4]", minimum=0, maximum=255, finite=True)),
        "by whole numbers": (port("int8[4]", minimum=0.5), port("int8[4]", minimum=1)),
    },
)
def input_with_terms(source, receiver):
    return passing(source, receiver)


@breaks(POLICY, says="constant")
def constant_into_a_private_port():
    request = constant_passed_to_a_step("float[4]")
    request["functions"]["callee"]["inputs"]["x"]["private"] = True
    return request
