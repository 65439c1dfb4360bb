import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import assay
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.generators import uniform
from tests.rules import builders as b
from tests.runtime.workloads.drafting import W, X, generated, layer

T = "float[2,4]"


def chain(**calls):
    """A steps body that passes x through the calls in turn. Each is a function, and its weight bindings."""
    steps, value = {}, {"input": "x"}
    for name, (function, weights) in calls.items():
        steps[name] = {"call": function, "inputs": {"x": value}, "weights": weights}
        value = {"step": name, "output": "y"}
    return {"kind": "steps", "steps": dict(reversed(steps.items())), "outputs": {"y": value}}


def tied(draft, **weights):
    request = b.steps_request() | {"tied_weights": [{"first": "/weights/w0", "second": "/weights/w1"}]}
    bundle = draft(request)
    bundle.example({"x": X}, weights={f"/weights/{key}": value(bundle) for key, value in weights.items()})
    return bundle.session().call("run", {"x": X})["y"]


def test_a_function_is_compiled_once_for_each_set_of_weights(draft, loads):
    bundle = draft(b.steps_request())
    bundle.main["body"] = chain(**{f"s{index}": ("layer", {"w": f"w{index % 2}"}) for index in range(5)})
    session = bundle.session(
        weights={"/weights/w0": W, "/weights/w1": W.T}, settings=assay.Settings(device="cpu")
    )
    for x in (X, -X):
        expected = layer(layer(layer(layer(layer(x), W.T)), W.T))
        assert_allclose(session.call("run", {"x": x})["y"], expected, rtol=1e-6)
    assert len(loads) == 2


def test_lifts_and_parent_ports_name_the_checkpoints_tensors(draft):
    request = b.steps_request()
    del request["weights"]
    block = chain(up=("layer", {"*": {"lift": "up"}}), down=("layer", {"w": {"port": "shared"}}))
    request["functions"]["block"] = b.function({"x": T}, {"y": T}, block, {"shared": "float[4,4]"})
    outer = {name: ("block", {"*": {"lift": name}, "shared": {"port": "shared"}}) for name in "ab"}
    request["functions"]["main"] = b.function({"x": T}, {"y": T}, chain(**outer), {"shared": "float[4,4]"})
    bundle = draft(request)
    checkpoint = bundle.checkpoint(**{"a.up.w": W, "b.up.w": W / 2, "shared": W + 1, "a.shared": W * 0})
    bundle.example({"x": X}, weights={"*": checkpoint})
    expected = layer(layer(layer(layer(X), W + 1), W / 2), W + 1)
    assert_allclose(bundle.session().call("run", {"x": X})["y"], expected, rtol=1e-6)


def test_a_constant_feeds_a_step(draft):
    bundle = draft(b.steps_request())
    bundle.constant("start", T, X)
    bundle.main["body"]["steps"]["first"]["inputs"]["x"] = {"constant": "start"}
    session = bundle.session(weights={"/weights/w0": W, "/weights/w1": W})
    assert_allclose(session.call("run", {"x": 0 * X})["y"], layer(layer(X)))


def test_a_callees_domain_holds_inside_a_step(draft):
    bundle = draft(b.steps_request())
    for function in bundle.request["functions"].values():
        function["inputs"]["x"]["domain"] = {"maximum": 5}
    with pytest.raises(assay.InvalidModelError, match=r"step second.*above the maximum 5"):
        bundle.session(weights={"/weights/w0": 9 * W, "/weights/w1": W}).call("run", {"x": X})


def test_a_slots_domain_is_enforced(draft):
    bundle = draft(b.steps_request())
    bundle.request["weights"]["w1"]["domain"] = {"minimum": 0}
    with pytest.raises(assay.InvalidModelError, match=r"slot 'w1'.*below the minimum"):
        bundle.session(weights={"/weights/w0": W, "/weights/w1": W}).call("run", {"x": X})


def test_a_slots_constraint_is_enforced_on_its_value(draft):
    request = b.steps_request()
    request["functions"]["layer"] = b.function({"x": T}, {"y": T}, weights={"w": "int64[]"})
    request |= {"files": {}, "operators": {}}
    request["weights"] = {name: {"type": "int64[]", "constraints": ["value != 3"]} for name in ("w0", "w1")}
    session = draft(request).session(weights={"/weights/w0": np.int64(3), "/weights/w1": np.int64(1)})
    with pytest.raises(assay.InvalidModelError, match="slot 'w0' breaks the constraint 'value != 3'"):
        session.call("run", {"x": X})


@pytest.mark.parametrize(
    "weights",
    [
        {"w1": lambda bundle: W},
        {"w0": lambda bundle: W, "w1": lambda bundle: W},
        {"*": lambda bundle: bundle.checkpoint(w0=W)},
        {"*": lambda bundle: generated("fixed", value=1), "w1": lambda bundle: W},
    ],
)
def test_either_of_two_tied_weights_supplies_both(draft, weights):
    assert_allclose(tied(draft, **weights), layer(layer(X)))


def test_a_generated_group_gives_tied_weights_one_value(draft):
    w = uniform((4, 4), np.float32, seed=derive_seed(7, "w0"), lower=0, upper=1)
    outcome = tied(draft, **{"*": lambda bundle: generated("uniform", 7, lower=0, upper=1)})
    assert_allclose(outcome, layer(layer(X, w), w), rtol=1e-5)


def test_tied_weights_with_different_values_are_refused(draft):
    with pytest.raises(assay.InvalidModelError, match="are tied, and their values differ"):
        tied(draft, w0=lambda bundle: W, w1=lambda bundle: -W)


def test_only_a_per_call_weight_may_change_between_calls(draft):
    bundle = draft()
    with pytest.raises(assay.UsageError, match="lives per_session"):
        bundle.session().call("run", {"x": X}, weights={"w": W})
    bundle.main["weights"]["w"]["lives"] = "per_call"
    session = bundle.session()
    for w in (W, -W, W):
        assert_allclose(session.call("run", {"x": X}, weights={"w": w})["y"], layer(X, w))


def with_black_box(draft):
    request = b.steps_request()
    request["functions"]["box"] = b.function({"x": T}, {"y": T}, weights={"w": "float[4,4]"})
    request["functions"]["main"]["body"]["steps"]["second"]["call"] = "box"
    return draft(request)


def test_a_black_box_or_a_missing_body_skips_only_the_examples_that_reach_it(draft):
    bundle = with_black_box(draft)
    request = bundle.request
    request["functions"]["later"] = b.function({}, {"y": T}, {"kind": "missing", "unknowns": ["gap"]})
    request["knowledge"] = {"gap": b.unknown("/functions/later/body")}
    request["entrypoints"] |= {"plain": {"function": "layer"}, "later": {"function": "later"}}
    bundle.example({"x": X}, weights={"/weights/*": generated("fixed", value=1)}, name="boxed")
    bundle.example({}, name="missing", entrypoint="later")
    bundle.example({"x": X}, {"y": layer(X)}, {"w": W}, name="plain", entrypoint="plain")
    results = bundle.nightly()
    assert [results[name].status for name in ("boxed", "missing", "plain")] == ["skipped", "skipped", "pass"]
    assert "'kernel'" in results["boxed"].message


def test_a_bound_black_box_gets_its_inputs_and_weights(draft):
    session = with_black_box(draft).session(weights={"/weights/w0": W, "/weights/w1": -W})
    session.bind("kernel", lambda inputs, weights: {"y": inputs["x"] @ weights["w"]})
    assert_allclose(session.call("run", {"x": X})["y"], layer(X) @ -W)
    session.bind("kernel", lambda inputs, weights: {"y": inputs["x"][0]})
    with pytest.raises(assay.AssayError, match=r"output 'y' is float\[4\], and its type is float\[2,4\]"):
        session.call("run", {"x": X})
    with pytest.raises(assay.UsageError, match="Did you mean 'kernel'"):
        session.bind("kernal", dict)


def test_after_orders_steps_that_share_no_value(draft):
    request = b.black_box_request()
    calls = {"a": ("one", ["c"]), "b": ("two", []), "c": ("three", ["b"])}
    steps = {
        name: {"call": call, "inputs": {"x": {"input": "x"}}, "after": after}
        for name, (call, after) in calls.items()
    }
    request["functions"]["main"]["body"] = {
        "kind": "steps",
        "steps": steps,
        "outputs": {"y": {"step": "b", "output": "y"}},
    }
    for name, _ in calls.values():
        request["functions"][name] = b.function(
            {"x": T}, {"y": T}, {"kind": "black_box", "binding": name, "version": "v1"}
        )
    session, order = draft(request).session(), []
    for name, _ in calls.values():
        session.bind(name, lambda inputs, weights, name=name: order.append(name) or {"y": inputs["x"]})
    assert_array_equal(session.call("run", {"x": X})["y"], X)
    assert order == ["two", "three", "one"]
