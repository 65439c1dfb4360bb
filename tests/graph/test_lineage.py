import numpy as np
import onnx
import onnx_ir as ir
import pytest

from assay import UsageError
from assay.graph import Constraint, classify_capture, infer_lineage
from tests.runtime.inputs.made_up.trials import made_up, model, outputs, weights

DECODER = """(float[b,s,4] x, float[b,past,4] cache, float[b,1,total] mask) => (float[] y) {
    q = MatMul(x, w)
    keys = Concat<axis = 1>(cache, q)
    turned = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(q, turned)
    masked = Add(scores, mask)
    mixed = MatMul(masked, keys)
    y = Relu(mixed)
}"""


def obstacles(proto, *growing):
    return [node.obstacle for node in classify_capture(proto, growing).nodes]


def test_a_decoder_derives_and_unifies_its_total_length():
    lineage = infer_lineage(proto := model(DECODER, w=weights(4, 4)))
    origins = {name: symbol.origin for name, symbol in lineage.symbols.items()}
    assert origins == dict.fromkeys(["b", "s", "past", "total"], "declared") | {"past + s": "derived"}
    assert lineage.derivations == (("past + s", "past"), ("past + s", "s"))
    assert lineage.unifications == (("past + s", "total"),)
    assert (lineage.symbols["past + s"].value, lineage.shapes["y"]) == ("keys", ("b", "s", 4))
    made = {name: value.shape for name, value in made_up(proto).items()}
    assert made["cache"][1] + made["x"][1] == made["mask"][2]


def test_growth_spreads_along_the_lineage_and_no_further():
    proto = model(DECODER, w=weights(4, 4))
    assert classify_capture(proto, ["past"]).growing == ("past", "total")
    assert obstacles(proto, "past") == [None, *["growing"] * 5, None]
    assert obstacles(proto) == [None] * 7
    # Nothing says which term of the sum makes it grow.
    assert infer_lineage(proto).varying("total") == {"total", "past + s", "past", "s"}
    assert "s" not in infer_lineage(proto).varying(["total", "past"])


def test_an_unknown_dimension_is_refused_with_the_nearest_name():
    with pytest.raises(UsageError, match=r"No input has a dimension 'totl'\. Did you mean 'total'"):
        classify_capture(model(DECODER, w=weights(4, 4)), ["totl"])


def test_unnamed_dimensions_and_formulas_are_declared():
    proto = model("(float[?,n] x, float[m] z) => (float[] y) { y = Neg(z) }")
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n + 1"
    assert list(infer_lineage(proto).symbols) == ["x[0]", "n", "n + 1"]
    assert (obstacles(proto, "n"), obstacles(proto, "x[0]")) == (["growing"], [None])


def test_a_data_dependent_extent_is_opaque_and_is_followed():
    proto = model("""(float[n] x) => (float[] y) {
        a = Neg(x) i = NonZero(x) f = Cast<to = 1>(i)
        c = Concat<axis = 1>(f, f) m = Mul(x, f) y = Neg(m) }""")
    lineage = infer_lineage(proto)
    assert (lineage.symbols["?1"].origin, lineage.symbols["?1"].value) == ("opaque", "i")
    assert lineage.shapes["c"] == (1, "2*?1")
    assert [lineage.is_opaque(name) for name in ("n", "2*?1")] == [False, True]
    # With n = 1, the product is as long as the data makes it.
    assert obstacles(proto) == [None, *["opaque"] * 5]


@pytest.mark.parametrize("pads", [[0, -9], [2**62, 2**62]])
def test_a_negative_or_overflowing_extent_is_opaque(pads):
    lineage = infer_lineage(model("(float[4] x) => (float[] y) { y = Pad(x, pads) }", pads=pads))
    assert (lineage.shapes["y"], lineage.symbols["?1"].origin) == (("?1",), "opaque")


@pytest.mark.parametrize(
    ("body", "bounds"),
    [
        ("y = MaxPool<kernel_shape = [5]>(x)", (5, None, None)),
        ("y = Reshape(x, thirds)", (3, None, 3)),
        ("y = MatMul(x, table)", (40, 40, None)),
        (
            "s = Shape<start = 2>(x) n = Squeeze(s) r = Range(zero, n, one) y = Gather(table, r)",
            (None, 40, None),
        ),
    ],
)
def test_bounds_are_what_the_runtime_accepts(body, bounds):
    stored = {"thirds": [3, -1], "table": weights(40, 2), "zero": 0, "one": 1}
    proto = model(f"(float[1,1,t] x) => (float[] y) {{ {body} }}", **stored)
    symbol = infer_lineage(proto).symbols["t"]
    assert (symbol.minimum, symbol.maximum, symbol.multiple_of) == bounds
    extent = symbol.maximum or symbol.minimum or symbol.multiple_of
    assert outputs(proto, {"x": np.ones((1, 1, extent), np.float32)})["y"].size


def test_a_constraint_on_several_symbols_is_listed():
    proto = model(
        "(float[a] x, float[b] z) => (float[] y) { c = Concat<axis = 0>(x, z) y = MatMul(c, w) }",
        w=weights(9),
    )
    assert infer_lineage(proto).constraints == (Constraint("a + b", "equals", 9),)


def test_nested_expressions_get_short_names():
    steps = " ".join(
        f"p{i} = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(p{i - 1})" for i in range(1, 31)
    )
    lineage = infer_lineage(model(f"(float[1,1,t] p0) => (float[] p30) {{ {steps} }}"))
    assert max(len(symbol.expression or "") for symbol in lineage.symbols.values()) < 200
    assert lineage.symbols[lineage.shapes["p30"][2]].sources == ("t",)


def test_an_ir_model_gives_its_external_constants_and_is_not_changed(tmp_path):
    proto = model("(float[n,6] x) => (float[] y) { y = Reshape(x, shape) }", shape=[-1, 2])
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    loaded = ir.load(tmp_path / "model.onnx")
    assert infer_lineage(loaded).shapes["y"] == ("3*n", 2)
    assert loaded.graph.outputs[0].shape is None
    assert infer_lineage(proto).shapes["y"] == ("?1", "?2")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = RandomNormalLike(x)", ["random"]),
        ("t = Cast<to = 8>(x) u = Identity(t) f = Cast<to = 1>(u) y = Neg(f)", ["host"] * 3 + [None]),
        ("s = SequenceConstruct(x) y = ConcatFromSequence<axis = 0>(s)", ["host"] * 2),
        ("u = local.Unheard(x) y = Neg(u)", ["unknown_shape"] * 2),
        ("s = Size(z) i = Sub(s, one) y = Gather(x, i)", ["growing"] * 3),
        (
            "l = Loop(one, , x) <body = b (int64 i, bool c, float[] p) => (bool c, float[] q) "
            "{ q = Neg(p) }> y = Neg(l)",
            ["control_flow", None],
        ),
        (
            "k, l = Loop(one, , x, x) <body = b (int64 i, bool c, float[] p, float[] r) => "
            "(bool c, float[] q, float[] p) { q = Concat<axis = 0>(p, p) }> y = Neg(l)",
            ["control_flow", "opaque"],
        ),
    ],
)
def test_what_a_replay_cannot_repeat_is_not_capturable(body, expected):
    assert obstacles(model(f"(float[8] x, float[n] z) => (float[] y) {{ {body} }}", one=1), "n") == expected


def test_each_call_of_a_function_is_judged_by_its_own_shapes():
    proto = model("""(float[8] x, float[n] z) => (float[] a, float[] b) { a = local.F(x) b = local.F(z) }
        <domain: "local", opset_import: ["": 21]> F (p) => (q) { q = Neg(p) }""")
    proto.graph.node[0].name = "first"
    verdicts = classify_capture(proto, ["n"]).nodes
    assert [(one.node, one.capturable, one.symbols) for one in verdicts] == [
        ("first/Neg", True, ()),
        ("F/Neg", False, ("n",)),
    ]


def test_a_scan_with_a_batch_axis_gives_no_wrong_shape():
    text = """(float[1,2] s, float[1,3,2] x) => (float[] y, float[] z) { y, z = Scan<num_scan_inputs = 1,
        body = b (float[2] p, float[2] e) => (float[2] q, float[2] r)
        { q = Add(p, e) r = Neg(q) }>("", s, x) }"""
    assert infer_lineage(model(text, opset=8)).shapes["z"] is None
