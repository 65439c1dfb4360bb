import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import assay
from assay.formats.onnx_export import model_file
from tests import fleets
from tests.rules import builders as b
from tests.runtime.workloads.drafting import NONE, W, X, layer, unary


def test_ports_reach_the_graph_under_their_other_names(draft):
    main = b.graph(
        dict.fromkeys("abw", "float[2]"),
        dict.fromkeys("pq", "float[2]"),
        [b.node("Sub", "a b", "p"), b.node("Mul", "a w", "q")],
    )
    bundle = draft(b.request_for(b.document(main), weights=["w"]))
    bundle.main["weights"] = {"gain": bundle.main["weights"]["w"]}
    bundle.main["body"] |= {
        "inputs": {"a": "b", "b": "a"},
        "outputs": {"p": "q", "q": "p"},
        "weights": {"gain": {"graph_input": "w"}},
    }
    first, second, gain = np.float32([[1, 2], [30, 50], [2, 3]])
    outputs = bundle.session(weights={"gain": gain}).call("run", {"a": first, "b": second})
    assert_array_equal(outputs["q"], second - first)
    assert_array_equal(outputs["p"], second * gain)


def test_external_slices_and_sparse_initializers_act_as_tensors(draft):
    nodes = [b.node("Add", "x e", "h", "same"), b.node("Add", "h s", "y", "same")]
    external = b.external_tensor("e", "float[4]", "../key", 3, 16)
    main = b.graph({"x": "float[4]"}, {"y": "float[4]", "s": "float[4]"}, nodes, [external])
    parts = {"values": b.tensor("s", "float[1]", [9]), "indices": b.tensor("", "int64[1]", [2]), "shape": [4]}
    bundle = draft(b.request_for(b.document(main | {"sparse_initializers": [parts]})))
    file = bundle.file(b"pad" + X[1].tobytes(), "bytes/application/octet-stream", "model")["source"]["file"]
    bundle.main["body"]["external_data"] = [{"location": "../key", "file": file}]
    outputs = bundle.session().call("run", {"x": X[0]})
    assert_array_equal(outputs["s"], [0, 0, 9, 0])
    assert_array_equal(outputs["y"], X[0] + X[1] + [0, 0, 9, 0])


def test_a_function_calls_the_overload_that_it_names(draft):
    functions = [
        b.local_function("F", "a", "r", [b.node(operator, "a", "r")], overload=operator)
        for operator in ("Neg", "Abs")
    ]
    functions.append(b.local_function("G", "a", "r", [b.node("F.Abs", "a", "t"), b.node("F.Neg", "t", "r")]))
    request = b.request_for(
        b.document(b.graph({"x": "float[4]"}, {"y": "float[4]"}, [b.node("G", "x", "y")]), functions)
    )
    local = request["operators"].pop("F")
    request["operators"] |= {f"F.{name}": local | {"overload": name, "uses": 1} for name in ("Neg", "Abs")}
    assert_array_equal(draft(request).session().call("run", {"x": X[0]})["y"], -abs(X[0]))


def test_a_model_too_large_for_one_message_runs_from_external_data(draft, monkeypatch):
    main = b.graph(
        {"x": "float[64,64]", "w": "float[64,64]"}, {"y": "float[64,64]"}, [b.node("Add", "x w", "y")]
    )
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 4096)
    square = np.arange(4096, dtype=np.float32).reshape(64, 64)
    session = draft(b.request_for(b.document(main), weights=["w"])).session(weights={"w": square})
    assert_array_equal(session.call("run", {"x": square})["y"], 2 * square)


def test_a_weight_gives_a_dimension_its_extent(draft):
    main = b.graph(
        {"x": "float[2,4]", "w": "float[4,K]"}, {"y": "float[2,K]"}, [b.node("MatMul", "x w", "y")]
    )
    bundle = draft(b.request_for(b.document(main), weights=["w"]))
    bundle.main["dimensions"] = {"K": {"min": 1, "max": 3}}
    assert_allclose(bundle.session(weights={"w": W[:, :3]}).call("run", {"x": X})["y"], X @ W[:, :3])
    with pytest.raises(assay.InvalidModelError, match="dimension K is 4"):
        bundle.session(weights={"w": W}).call("run", {"x": X})


@pytest.mark.parametrize(
    ("terms", "x", "cause"),
    [
        ({}, np.float64([1]), r"input 'x' of main is double\[1\], and its type is float\[N\]"),
        ({}, np.float32([[1]]), r"is float\[1,1\], and its type is float\[N\]"),
        (
            {"domain": {"maximum": 1}},
            np.float32([0, 77.5]),
            r"'x' of main, a float\[2\].*above the maximum 1",
        ),
        ({"domain": {"minimum": 78}}, np.float32([77.5]), "below the minimum 78"),
        ({"domain": {"minimum": 0}}, np.float32([77.5, np.nan]), "has NaN"),
        ({"domain": {"finite": True}}, np.float32([77.5, np.inf]), "NaN or infinity"),
        ({"domain": {"distinct": 2}}, np.float32([77.5, 77.5]), "exactly 2 distinct"),
        ({"dimensions": {"N": {"min": 2, "max": 8, "multiple_of": 2}}}, np.zeros(3, np.float32), "N is 3"),
        ({"constraints": ["N * 2 <= 4"]}, np.zeros(3, np.float32), "breaks the constraint .* N = 3"),
    ],
)
def test_a_call_outside_the_contract_is_refused_without_quoting_an_element(draft, terms, x, cause):
    bundle = draft(unary())
    (bundle.main["inputs"]["x"] if "domain" in terms else bundle.main).update(terms)
    with pytest.raises(assay.InvalidModelError, match=cause) as refusal:
        bundle.session().call("run", {"x": x})
    assert "77" not in str(refusal.value)


def test_a_bound_holds_for_the_float_nearest_to_it(draft):
    bundle = draft(unary())
    bundle.main["inputs"]["x"]["domain"] = {"maximum": 0.1}
    assert bundle.session().call("run", {"x": np.float32([0.1])})["y"] == np.float32(0.1)


def test_an_output_must_have_the_shape_that_the_function_states(draft):
    main = b.graph(
        {"x": "float[N]"}, {"y": "float[N]"}, [b.node("Concat", "x x", "y", axis=b.attribute("int", 0))]
    )
    bundle = draft(b.request_for(b.document(main)))
    bundle.example({"x": X[0]})
    outcome = bundle.run()
    assert outcome.status == "error"
    assert "N is 8" in outcome.message


def test_each_example_is_judged_alone(draft):
    bundle = draft()
    for name, inputs, reference in [
        ("right", X, layer(X)),
        ("wrong", X, layer(X) + 1),
        ("absent", NONE, X),
        ("flat", X, layer(X).ravel()),
    ]:
        bundle.example({"x": inputs}, {"y": reference}, {"w": W}, name=name)
    del bundle.example({"x": X}, {"y": layer(X) + 1}, {"w": W}, name="loose")["outputs"]["y"]["tolerance"]
    bundle.example({"x": X.astype(np.float64)}, weights={"w": W}, name="double")
    statuses = {name: example.status for name, example in bundle.nightly().items()}
    assert statuses == {
        "right": "pass",
        "wrong": "fail",
        "absent": "skipped",
        "flat": "fail",
        "loose": "measured",
        "double": "invalid",
    }


def test_a_bundle_with_no_example_does_not_pass(draft):
    assert draft().run().status == "skipped"


@pytest.mark.parametrize(
    ("text", "samples", "status"),
    [
        (fleets.DOUBLE, {"x": fleets.X, "y": 2 * fleets.X}, "pass"),
        (fleets.DOUBLE, {"x": fleets.X, "y": 3 * fleets.X}, "fail"),
        ("(float[N,3] x) => (float[N,3] y) { y = Concat<axis = 0>(x, x) }", {"x": fleets.X}, "pass"),
        (
            "(float[N,3] x) => (float[N,3] y) { y = RandomNormalLike(x) }",
            {"x": fleets.X, "y": fleets.X},
            "inconclusive",
        ),
        ("(float[N,3] x) => (float[N,3] y) { z = Sub(x, x) y = Div(z, z) }", {}, "inconclusive"),
    ],
)
def test_an_imported_bundle_has_the_verdict_of_its_file(tmp_path, text, samples, status):
    model = fleets.save(tmp_path / "model", fleets.model(text), **samples)
    bundle = assay.import_model(model, tmp_path / "bundle").bundle
    assert (assay.run(model).status, assay.run(bundle).status) == (status, status)
