"""Defaults, "*" entries and lifts."""

from assay.protocol.bundle import Bundle
from assay.protocol.workload import load_workload
from tests.rules.builders import black_box_request, function, request_with

ROW = "float[2]"
ANY_VALUE = {"finite": False, "minimum": None, "maximum": None, "distinct": None}
TERMS = {
    "private": True,
    "domain": ANY_VALUE,
    "access": "read",
    "supplied": "at_runtime",
    "lives": "per_session",
}


def elaborated(request):
    return load_workload(Bundle(request)).elaborated()


def calling(callee, bindings, weights=None):
    body = {
        "kind": "steps",
        "steps": {"s": {"call": callee, "inputs": {}, "weights": bindings}},
        "outputs": {},
    }
    return function({}, {}, body, weights)


def test_defaults_are_filled_and_absent_fields_stay_absent():
    request = elaborated(black_box_request())
    main = request["functions"]["main"]
    assert main["inputs"] == {"x": {"type": "float[2,4]", "private": True, "domain": ANY_VALUE}}
    assert main["body"]["effects"] == {
        "side_effects": "declared",
        "aliasing": {"default": "disjoint", "pairs": []},
    }
    assert (request["links"], request["baseline"]) == ({}, None)
    assert "note" not in request


def test_an_entry_takes_the_shared_terms_that_it_does_not_state():
    ports = {
        "*": {"private": False, "domain": {"finite": True}},
        "plain": {"type": ROW},
        "own": {"type": ROW, "private": True, "domain": {"minimum": 0}},
    }
    request = elaborated(request_with({"main": function({}, {}, weights=ports)}, weights=ports))
    expected = {
        "plain": TERMS | {"type": ROW, "private": False, "domain": ANY_VALUE | {"finite": True}},
        "own": TERMS | {"type": ROW, "domain": ANY_VALUE | {"minimum": 0}},
    }
    assert request["functions"]["main"]["weights"] == expected
    assert request["weights"] == {name: port | {"constraints": []} for name, port in expected.items()}


def test_a_lift_passes_ports_up_through_every_level_with_the_callee_terms():
    functions = {
        "main": calling("block", {"*": {"lift": "model"}}, {"*": {"lives": "per_call"}}),
        "block": calling("leaf", {"*": {"lift": ""}}),
        "leaf": function({}, {}, weights={"*": {"private": False}, "w": ROW}),
    }
    main = elaborated(request_with(functions))["functions"]["main"]
    assert main["weights"] == {"model.w": TERMS | {"type": ROW, "private": False}}
    assert main["body"]["steps"]["s"]["weights"] == {"w": {"port": "model.w"}}


def test_a_lift_leaves_bound_and_declared_ports_alone():
    functions = {
        "main": calling("leaf", {"*": {"lift": "p"}, "a": "slot"}, {"p.b": {"type": ROW, "private": False}}),
        "leaf": function({}, {}, weights={"a": ROW, "b": ROW}),
    }
    main = elaborated(request_with(functions, weights={"slot": {"type": ROW}}))["functions"]["main"]
    assert main["weights"] == {"p.b": TERMS | {"type": ROW, "private": False}}
    assert main["body"]["steps"]["s"]["weights"] == {"a": "slot", "b": {"port": "p.b"}}


def test_the_weight_groups_of_an_example_remain():
    group = {"source": {"kind": "local", "binding": "checkpoint"}}
    request = black_box_request()
    request["examples"]["e"] = {
        "entrypoint": "run",
        "inputs": {},
        "weights": {"*": group, "/weights/*": group},
    }
    assert list(elaborated(request)["examples"]["e"]["weights"]) == ["*", "/weights/*"]
