"""FUNCTIONS: state pairs and their slots."""

from tests.rules.black_boxes import (
    add_constant,
    add_example,
    decoder,
    dim,
    main_of,
    port,
    single,
    state_slot,
    step,
    steps,
)
from tests.rules.builders import function, request_with, unknown
from tests.rules.catalog import breaks, keeps

PAIR, BINDING = "FUNCTIONS.STATE_PAIR_INVALID", "FUNCTIONS.STATE_BINDING_INVALID"
DOMAIN, INITIAL = "FUNCTIONS.STATE_DOMAIN_MISMATCH", "FUNCTIONS.STATE_INITIAL_TYPE_MISMATCH"
ALIAS, REUSED = "FUNCTIONS.ALIAS_PAIR_INVALID", "FUNCTIONS.STATE_READ_REUSED"
POLICY = "FUNCTIONS.VALUE_POLICY_MISMATCH"


@keeps(PAIR, BINDING, DOMAIN, each=[{"read": "past", "write": "grown"}, {"read": "past"}])
@breaks(PAIR, times=1, each=[{"read": None}, {"read": "grown"}, {"read": "past", "write": "past"}])
def pair_names(pair):
    request = decoder()
    add_example(request)
    main_of(request)["state"]["kv"] = pair
    return request


@breaks(PAIR, says='"kv"', each=[{"read": "past"}, {"write": "grown"}])
def second_pair_takes_a_port(pair):
    request = decoder()
    main_of(request)["state"]["more"] = pair
    request["entrypoints"]["run"]["state"]["more"] = "other"
    request["state"]["other"] = state_slot()
    return request


@breaks(BINDING, times=1, each=[{}, {"kv": "cache", "ghost": "cache"}, {"kvs": "cache"}])
def entrypoint_binds(slots):
    request = decoder()
    add_example(request)
    request["entrypoints"]["run"]["state"] = slots
    return request


def three_states(pairs=(), default="disjoint", slots="a b c"):
    types = dict.fromkeys("abc", "float[4]")
    request = single(types, types, state={name: {"read": name, "write": name} for name in types})
    listed = [
        {"first": text[0], "second": text[1], "relation": text[2:].strip() or "disjoint"} for text in pairs
    ]
    main_of(request)["body"]["effects"] = {"aliasing": {"default": default, "pairs": listed}}
    request["entrypoints"]["run"]["state"] = dict(zip(types, slots.split(), strict=True))
    request["state"] = {name: state_slot() for name in types}
    return request


@keeps(ALIAS, each=["ab ac bc"])
@breaks(ALIAS, times=1, each=["ba", "aa", "az", "ab ab", "ac ab", "bc ab"])
def alias_pairs(text):
    return three_states(text.split())


@breaks(
    BINDING,
    times=1,
    says="disjoint",
    each={"by default": ([], "disjoint"), "by a pair": (["ab"], "may_overlap")},
)
@keeps(BINDING, each={"by default": ([], "may_overlap"), "by a pair": (["ab may_overlap"], "disjoint")})
def two_states_share_a_slot(pairs, default):
    return three_states(pairs, default, "a a c")


@keeps(BINDING)
def states_of_unknown_aliasing_share_a_slot():
    request = three_states(slots="a a c") | {"knowledge": {"gap": unknown()}}
    main_of(request)["body"]["effects"]["aliasing"] = {"unknown": "gap"}
    return request


@breaks(BINDING, says="each write")
def pure_function_writes_one_slot_twice():
    request = three_states(slots="a a c")
    main_of(request)["body"] = steps({name: name for name in "abc"})
    return request


@breaks(
    DOMAIN,
    times=1,
    at="/functions/main/state/kv",
    each=["double[T1]", "float[T1,1]", "float[17]", "float[?]", "float[W]"],
)
@keeps(DOMAIN, each=["float[T]", "float[16]"])
def pair_writes(stated):
    request = decoder()
    main_of(request)["outputs"]["grown"] = stated
    main_of(request)["dimensions"]["W"] = dim(1, 17)
    return request


@breaks(DOMAIN, times=1)
def declared_range_counts_although_the_sum_is_narrower():
    request = decoder()
    main_of(request)["dimensions"]["T1"] = dim(1, 99, sum="S S")
    return request


@keeps(DOMAIN, each=[16])
@breaks(DOMAIN, at="/entrypoints/fill/state/kv", each=[17])
def another_entrypoint_fills_the_slot(most):
    request = decoder()
    pairs = {"kv": {"write": "y"}}
    request["functions"]["prefill"] = function(
        {}, {"y": "float[P]"}, dimensions={"P": dim(1, most)}, state=pairs
    )
    request["entrypoints"]["fill"] = {"function": "prefill", "state": {"kv": "cache"}}
    return request


@keeps(INITIAL, POLICY, each=["float[0]", "float[16]"])
@breaks(INITIAL, at="/state/cache/initial", each=["double[0]", "float[0,1]", "float[17]"])
def slot_starts_from(stated):
    request = decoder()
    request["state"]["cache"]["initial"] = add_constant(request, stated)
    return request


@breaks(INITIAL, says='"peek"')
def initial_constant_misfits_a_second_reader():
    request = slot_starts_from("float[0]")
    inputs = {"x": port("float[4]", private=False)}
    request["functions"]["peek"] = function(inputs, {}, state={"kv": {"read": "x"}})
    request["entrypoints"]["peek"] = {"function": "peek", "state": {"kv": "cache"}}
    del main_of(request)["state"]["kv"]["write"]
    return request


@breaks(POLICY, times=1, each={"both": (True, True), "the port": (False, True)})
def initial_constant_reaches_something_private(slot, reader):
    request = slot_starts_from("float[0]")
    request["state"]["cache"]["private"], main_of(request)["inputs"]["past"]["private"] = slot, reader
    return request


@breaks(
    POLICY, at="/entrypoints/run/state/kv", each=[({"private": True}, {}), ({}, {"domain": {"finite": True}})]
)
@keeps(POLICY, each=[({"domain": {"minimum": 0, "maximum": 1}}, {"domain": {"finite": True}})])
def slot_and_reader_state_terms(slot, reader):
    request = decoder()
    request["state"]["cache"] |= slot
    main_of(request)["inputs"]["past"] |= reader
    return request


@breaks(
    REUSED,
    times=1,
    each={
        "another step": ({}, step("bump", n="y", other="x")),
        "another state": ({}, step("bump", n="x", other="y")),
        "an output": ({"z": "x"}, step("bump", n="a.n", other="y")),
        "the same step": ({}, step("bump", n="a.n", other="a.n")),
        "a step's output": ({"z": "a.n"}, step("bump", n="a.n", other="y")),
    },
)
@keeps(REUSED, each={"handed on": ({"z": "b.n"}, step("bump", n="a.n", other="y"))})
def state_has_a_second_reader(outputs, second):
    value = port("float[4]", private=False)
    bump = function({"n": value, "other": value}, {"n": "float[4]"}, state={"n": {"read": "n", "write": "n"}})
    body = steps(outputs, a=step("bump", n="x", other="w"), b=second)
    main = function(dict.fromkeys("wxy", value), dict.fromkeys(outputs, "float[4]"), body)
    return request_with({"main": main, "bump": bump})


@keeps(REUSED)
def one_constant_starts_two_states():
    request = state_has_a_second_reader({}, step("bump", n="=zero", other="=zero"))
    add_constant(request, "float[4]")
    return request
