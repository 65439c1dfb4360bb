"""WEIGHTS and VALUES: slots, ports, ties and value domains."""

from tests.rules.black_boxes import decoder, dim, main_of, port, single, step, steps, steps_of
from tests.rules.builders import function, request_with, steps_request
from tests.rules.catalog import breaks, keeps

FIRST = "/functions/main/body/steps/first/weights"
CONTRACT, TIED = "WEIGHTS.PORT_CONTRACT_MISMATCH", "WEIGHTS.TIED_CONTRACT_MISMATCH"
DIMENSION, DOMAIN = "WEIGHTS.PORT_DIMENSION_INVALID", "VALUES.DOMAIN_INVALID"
SQUARE = "float[4,4]"


@breaks("WEIGHTS.PORT_BINDING_INVALID", times=1, each=[{}, {"w": "w0", "bias": "w0"}])
@breaks("WEIGHTS.PORT_NOT_FOUND", at=f"{FIRST}/w/port", each=[{"w": {"port": "w0"}}, {"w": {"port": "x"}}])
@keeps(
    "WEIGHTS.PORT_BINDING_INVALID",
    "WEIGHTS.PORT_NOT_FOUND",
    each=[{"w": "w1"}, {"w": {"port": "w"}}, {"*": {"lift": "first"}}],
)
def step_binds(weights):
    request = steps_request()
    main_of(request)["weights"] = {"w": {"type": SQUARE}}
    steps_of(request)["first"]["weights"] = weights
    return request


UNMET = {
    "element": ({"type": "double[4,4]"}, {}),
    "shape": ({"type": "float[4,5]"}, {}),
    "private": ({}, {"private": False}),
    "prepared source": ({"supplied": "prepared_locally"}, {}),
    "prepared port": ({}, {"supplied": "prepared_locally"}),
    "per call": ({"lives": "per_call"}, {}),
    "domain": ({"domain": {"minimum": -2}}, {"domain": {"minimum": -1}}),
    "range": ({}, {"type": "float[K,4]"}),
    "one symbol": ({"type": "float[1,2]"}, {"type": "float[K,K]"}),
}
MET = {
    "public": ({"private": False}, {}),
    "per session": ({}, {"lives": "per_call"}),
    "domain": ({"domain": {"minimum": 0, "maximum": 1}}, {"domain": {"finite": True}}),
    "range": ({"type": "float[3,3]"}, {"type": "float[K,K]"}),
}


def bound_to(binding, receiver):
    callee = function({}, {}, weights={"w": {"type": SQUARE} | receiver}, dimensions={"K": dim(1, 3)})
    return request_with(
        {"main": function({}, {}, steps({}, first=step("callee", binding))), "callee": callee}
    )


@breaks(CONTRACT, at=f"{FIRST}/w", times=1, each=UNMET)
@keeps(CONTRACT, each=MET)
def slot_into_a_port(source, receiver):
    return bound_to({"w": "slot"}, receiver) | {"weights": {"slot": {"type": SQUARE} | source}}


@breaks(CONTRACT, at=f"{FIRST}/*", times=1, each=UNMET)
@keeps(CONTRACT, each=MET)
def declared_port_lifted_into_a_port(source, receiver):
    request = bound_to({"*": {"lift": ""}}, receiver)
    main_of(request)["weights"] = {"w": {"type": SQUARE} | source}
    return request


@breaks(
    "WEIGHTS.LIFT_INVALID",
    at=f"{FIRST}/*",
    each={"symbolic type": ("first", "float[K]"), "long name": ("p" * 127, SQUARE)},
)
@keeps("WEIGHTS.LIFT_INVALID", each={"no prefix": ("", SQUARE), "longest name": ("p" * 126, SQUARE)})
def lifted_port(prefix, stated):
    return bound_to({"*": {"lift": prefix}}, {"type": stated})


@keeps(DIMENSION, each=["float[K,3]", "float[]"])
@breaks(DIMENSION, at="/functions/main/weights/w/type", each=["float[N]", "float[?]"])
def port_extents(stated):
    return single({"x": "float[N]"}, weights={"w": stated}, dimensions={"K": dim(1, 3)})


@breaks(DIMENSION, at="/weights/w0/type", each=["float[K,4]", "float[?,4]"])
def slot_extents(stated):
    request = steps_request()
    request["weights"]["w0"]["type"] = stated
    return request


@breaks(
    "WEIGHTS.REFERENCE_NOT_FOUND",
    at="/tied_weights/0/second",
    each=["/weights/ghost", "/functions/ghost/weights/w", "/functions/main/weights/w", "w1"],
)
@breaks(TIED, says="itself", each=["/weights/w0"])
@keeps("WEIGHTS.REFERENCE_NOT_FOUND", TIED, each=["/weights/w1", "/functions/layer/weights/w"])
def slot_tied_to(name):
    return steps_request() | {"tied_weights": [{"first": "/weights/w0", "second": name}]}


@breaks(
    TIED,
    at="/tied_weights/0",
    each=[
        {"type": "double[4,4]"},
        {"type": "float[16]"},
        {"type": "float[K,4]"},
        {"private": False},
        {"supplied": "prepared_locally"},
        {"lives": "per_call"},
        {"domain": {"maximum": -1}},
        {"domain": {"distinct": 3}},
    ],
)
@keeps(TIED, each=[{"domain": {"maximum": 1}}, {"type": "float[L,4]"}])
def tied_port_states(terms):
    dimensions = {"K": dim(1, 3), "L": dim(1, 4)}
    request = single({}, weights={"w": {"type": SQUARE} | terms}, dimensions=dimensions)
    tie = {"first": "/weights/slot", "second": "/functions/main/weights/w"}
    return request | {"weights": {"slot": port(SQUARE, minimum=0, distinct=2)}, "tied_weights": [tie]}


@breaks(
    DOMAIN,
    at="/functions/main/inputs/x/domain",
    each={
        "backwards": port("float[4]", minimum=1, maximum=0),
        "no whole number": port("int32[4]", minimum=0.2, maximum=0.8),
        "beyond the type": port("uint8[4]", maximum=-1),
        "beyond finite": port("float16[4]", minimum=1e6, finite=True),
        "no order": port("string[4]", minimum=0),
        "distinct above the bounds": port("int8[4]", minimum=0, maximum=1, distinct=3),
        "distinct above the type": port("bool[4]", distinct=3),
        "distinct on one float": port("float[4]", minimum=1, maximum=1, distinct=2),
        "distinct above the shape": port("float[4]", distinct=5),
        "distinct above the range": port("float[N,2]", distinct=7),
        "no distinct value": port("float[N]", distinct=0),
    },
)
@keeps(
    DOMAIN,
    each={
        "one value": port("int8[4]", minimum=0.5, maximum=1.5, distinct=1),
        "wider than the type": port("uint8[4]", minimum=-5, maximum=1000),
        "all distinct": port("float[N,2]", distinct=6),
        "open shape": port("float[?]", distinct=10**6),
        "empty": port("float[0]", distinct=0),
    },
)
def input_domain(declared):
    return single({"x": declared}, dimensions={"N": dim(1, 3)})


@breaks(DOMAIN, at="/weights/*/domain", times=1)
def shared_domain_is_one_fault():
    weights = {"*": {"domain": {"minimum": 1, "maximum": 0}}, "a": {"type": SQUARE}, "b": {"type": SQUARE}}
    return single({}) | {"weights": weights}


@breaks(DOMAIN, at="/functions/callee/weights/w/domain", times=1)
def lifted_domain_is_one_fault():
    return bound_to({"*": {"lift": "first"}}, {"domain": {"distinct": 17}})


@breaks(DOMAIN, at="/state/cache/domain", times=1, each=[{"minimum": 1, "maximum": 0}, {"distinct": 17}])
def state_domain(domain):
    request = decoder()
    request["state"]["cache"]["domain"] = domain
    return request


@breaks(TIED, at="/tied_weights/1", times=1, each=[0])
@keeps(TIED, each=[1])
def tied_through_a_third_weight_with_maximum(maximum):
    slots = {"a": port(SQUARE, minimum=1), "b": port(SQUARE), "c": port(SQUARE, maximum=maximum)}
    ties = [{"first": f"/weights/{name}", "second": "/weights/b"} for name in "ac"]
    return single({}) | {"weights": slots, "tied_weights": ties}
