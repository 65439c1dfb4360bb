"""EXAMPLES: the sources of values, and what is measured on them."""

from tests.rules.black_boxes import (
    LOCAL,
    NONE,
    add_constant,
    add_example,
    decoder,
    dim,
    generated,
    main_of,
    port,
    single,
    stored_file,
)
from tests.rules.builders import SOME_DIGEST, steps_request, unknown
from tests.rules.catalog import breaks, keeps

X = "/examples/one/inputs/x"
FILE, PRIVATE = "EXAMPLES.SOURCE_FILE_INVALID", "EXAMPLES.SOURCE_PRIVATE"
TYPE, PIN = "EXAMPLES.SOURCE_TYPE_MISMATCH", "EXAMPLES.PIN_IDENTITY_REQUIRED"
GENERATOR, VALUE = "EXAMPLES.SOURCE_GENERATOR_INVALID", "EXAMPLES.SOURCE_VALUE_MISMATCH"
STATISTICS = "EXAMPLES.SOURCE_STATISTICS_INVALID"
KEYS = {
    "input": ("inputs", "x"),
    "state": ("state", "cache"),
    "weight": ("weights", "w"),
    "group": ("weights", "*"),
}


def supplying(part, key, make_binding, private=False):
    request = decoder()
    main_of(request)["weights"] = {"w": port("float[1]", private)}
    for declared in main_of(request)["inputs"].values():
        declared["private"] = private
    add_example(request).setdefault(part, {})[key] = make_binding(request)
    return request


def from_file(role):
    return lambda request: {"source": stored_file(request, "values", role)}


def one_input(declared, source=NONE, **more):
    request = single({"x": declared}, dimensions={"N": dim(1, 8)}) | {"knowledge": {"gap": unknown()}}
    add_example(request, dimensions={"N": 4})["inputs"]["x"] = {"source": source, **more}
    return request


@breaks(FILE, times=1, each=KEYS | {"reference": ("outputs", "grown")})
def model_file_supplies(part, key):
    return supplying(part, key, from_file("model"))


@keeps(FILE, PRIVATE, each=KEYS | {"reference": ("outputs", "grown")})
def sample_file_supplies_a_public(part, key):
    return supplying(part, key, from_file("sample"))


@breaks(PRIVATE, times=1, each=KEYS)
def sample_file_supplies_a_private(part, key):
    return supplying(part, key, from_file("sample"), private=True)


@keeps(PRIVATE, each=KEYS)
def generator_supplies_a_private(part, key):
    return supplying(part, key, lambda _: {"source": generated("fixed", 0)}, private=True)


@breaks(PRIVATE, says="constant")
def constant_supplies_a_private_input():
    return supplying(
        "inputs", "x", lambda request: {"source": add_constant(request, "float[1]")}, private=True
    )


@breaks(PRIVATE, says='"w" of "layer"', times=1, each=[(False, True)])
@breaks(PRIVATE, says='slot "w0"', times=1, each=[(True, True)])
@keeps(PRIVATE, each=[(False, False)])
def file_group_supplies_slots(slots_private, port_private):
    request = steps_request()
    request["weights"] |= {"*": {"private": slots_private}, "unused": port("float[1]")}
    request["functions"]["layer"]["weights"]["w"]["private"] = port_private
    add_example(request, weights={"/weights/*": from_file("sample")(request)})
    return request


@keeps(PRIVATE, GENERATOR)
def own_source_takes_a_weight_out_of_its_group():
    request = single({}, weights={"open": port("float[1]", private=False), "secret": port("int8[1]")})
    add_example(request, weights={"*": from_file("sample")(request), "secret": {"source": LOCAL}})
    return request


@breaks(TYPE, at=f"{X}/source", each=["double[4,2]", "float[4]", "float[4,3]", "float[5,2]"])
@keeps(TYPE, PRIVATE, PIN, each=["float[4,2]"])
def constant_supplies_an_input(stated):
    request = one_input(port("float[N,2]", private=False), holds="every_run")
    request["examples"]["one"]["inputs"]["x"]["source"] = add_constant(request, stated)
    return request


@breaks(TYPE, times=1)
def two_constants_give_a_symbol_two_extents():
    request = single(dict.fromkeys("ab", port("float[N]", private=False)))
    sources = {"a": add_constant(request, "float[2]", "two"), "b": add_constant(request, "float[3]", "three")}
    add_example(request, inputs={name: {"source": source} for name, source in sources.items()})
    return request


@breaks(PIN, at=f"{X}/holds", each=[NONE, LOCAL])
@keeps(PIN, each=[LOCAL | {"digest": SOME_DIGEST}, generated("fixed", 0)])
def pinned_input(source):
    return one_input("float[N]", source, holds="every_run")


@breaks(PIN, times=1, each=KEYS)
def pinned_without_a_digest(part, key):
    return supplying(part, key, lambda _: {"source": LOCAL, "holds": "every_run"})


@breaks(
    GENERATOR,
    at=f"{X}/source",
    times=1,
    each=[
        ("float", "uniform", 1, -1),
        ("float", "uniform", 1, 1),
        ("float16", "uniform", 0, 1e5),
        ("int64", "uniform", 0, 1),
        ("float8e4m3fn", "uniform", 0, 1),
        ("float", "integer", 0, 1),
        ("bool", "integer", 0, 1),
        ("int2", "integer", 0, 1),
        ("int8", "integer", 3, 2),
        ("uint8", "integer", -1, 5),
        ("int4", "integer", 0, 8),
        ("int64", "integer", 0, 2**32),
        ("int8", "fixed", 0.5),
        ("uint8", "fixed", 256),
        ("int64", "fixed", 2**53),
        ("float", "fixed", 1e39),
        ("string", "fixed", 0),
    ],
)
@keeps(
    GENERATOR,
    each=[
        ("float16", "uniform", -65504, 65504),
        ("int4", "integer", -8, 7),
        ("uint64", "integer", 1, 2**32),
        ("int8", "integer", 3, 3),
        ("int64", "fixed", 2**53 - 1),
        ("uint8", "fixed", 2.0),
        ("bfloat16", "fixed", 0.1),
    ],
)
def generator_for(element, *generator):
    return one_input(f"{element}[N]", generated(*generator))


@breaks(GENERATOR, says="not known")
def generator_for_an_unknown_type():
    return one_input(port({"unknown": "gap"}), generated("fixed", 0))


@breaks(GENERATOR, times=1, says='"b"')
def group_reaches_weights_of_another_type():
    request = single({}, weights={"a": "float[1]", "b": "int8[1]", "c": "int8[2]"})
    add_example(request, weights={"*": {"source": generated("uniform", 0, 1)}})
    return request


@breaks(
    STATISTICS,
    at=f"{X}/statistics",
    each=[
        ("float", {"minimum": 2, "maximum": 1}),
        ("int8", {"minimum": 0.5}),
        ("uint8", {"minimum": -1}),
        ("bool", {"maximum": 2}),
        ("float16", {"maximum": 1e6}),
        ("string", {"minimum": 0}),
        ("bool", {"distinct": 3}),
        ("int8", {"minimum": 0, "maximum": 2, "distinct": 4}),
        ("uint8", {"maximum": 1, "distinct": 3}),
        ("float", {"minimum": 1, "maximum": 1, "distinct": 2}),
        ("float", {"minimum": 0, "maximum": 1, "distinct": 1}),
        ("float", {"minimum": 0, "distinct": 0}),
        ("float", {"nonzero_fraction": 0.5, "distinct": 1}),
        ("float", {"minimum": 1, "nonzero_fraction": 0.5}),
        ("float", {"minimum": 0, "nonzero_fraction": 1}),
        ("float", {"maximum": 3, "nonzero_fraction": 0}),
        ("float", {"minimum": 0, "maximum": 0, "nonzero_fraction": 0.5}),
    ],
)
@keeps(
    STATISTICS,
    each=[
        ("uint8", {"minimum": 0, "maximum": 255, "distinct": 256, "nonzero_fraction": 0.9}),
        ("float", {"minimum": 0, "maximum": 0, "distinct": 1, "nonzero_fraction": 0}),
        ("float", {"minimum": -3.4028235e38, "maximum": 1, "nonzero_fraction": 1}),
        ("string", {"distinct": 10**12}),
    ],
)
def statistics_of(element, statistics):
    return one_input(f"{element}[N]", statistics=statistics)


@breaks(STATISTICS, times=1, each=KEYS | {"reference": ("outputs", "grown")})
def backwards_statistics_of(part, key):
    return supplying(part, key, lambda _: {"source": NONE, "statistics": {"minimum": 1, "maximum": 0}})


@keeps(STATISTICS, VALUE)
def group_statistics_suit_one_member():
    request = single({}, weights={"a": "float[1]", "b": port("uint8[1]", minimum=1)})
    add_example(request, weights={"*": {"source": LOCAL, "statistics": {"minimum": -0.5}}})
    return request


UNIT = port("float[N]", minimum=0, maximum=1)


@breaks(
    VALUE,
    times=1,
    each={
        "uniform below": (UNIT, generated("uniform", -0.1, 1), None),
        "uniform above": (UNIT, generated("uniform", 0, 1.1), None),
        "fixed": (UNIT, generated("fixed", 2), None),
        "too few values": (port("int8[N]", distinct=3), generated("integer", 0, 1), None),
        "one value": (port("float[N]", distinct=2), generated("fixed", 0), None),
        "too few elements": (port("float[N]", distinct=5), NONE, None),
        "measured below": (UNIT, LOCAL, {"minimum": -1}),
        "measured above": (UNIT, NONE, {"maximum": 2}),
        "measured wholly above": (UNIT, NONE, {"minimum": 2}),
        "measured zeros": (port("float[N]", minimum=1), NONE, {"nonzero_fraction": 0.5}),
    },
)
@keeps(
    VALUE,
    each={
        "at the bounds": (UNIT, generated("uniform", 0, 1), {"minimum": 0, "maximum": 1}),
        "just enough": (port("int8[N]", distinct=4), generated("integer", 0, 3), None),
        "distinct is not compared": (port("float[N]", distinct=4), NONE, {"distinct": 2}),
    },
)
def value_against_a_domain(declared, source, statistics):
    return one_input(declared, source, statistics=statistics)


@breaks(VALUE, at="/examples/one/state/cache/source")
def generated_state_leaves_the_slots_domain():
    request = supplying("state", "cache", lambda _: {"source": generated("fixed", -1)})
    request["state"]["cache"]["domain"] = {"minimum": 0}
    return request


@breaks(VALUE, times=1, at="/examples/one/weights/*/source")
def generated_group_leaves_a_members_domain():
    request = single(
        {}, weights={"a": "float[1]", "b": port("float[1]", minimum=0), "c": port("float[1]", minimum=0)}
    )
    add_example(request, weights={"*": {"source": generated("uniform", -1, 1)}})
    return request
