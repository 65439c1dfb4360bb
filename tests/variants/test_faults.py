"""A fault in a variant fails with default settings, and the message leads to its place and its cause."""

import numpy as np
import onnx
import pytest

from benchmarks.variant_planting import kinds_for, plant
from tests.variants.networks import (
    NETWORKS,
    ROWS,
    W,
    compared,
    converted,
    edited,
    half,
    network,
    variant,
    weights_of,
)

pytestmark = pytest.mark.usefixtures("in_process")

SAMPLES = {"x": ROWS}
CAUSES = {
    "a wrong scale": ("w1_scale", lambda scale: scale * 2),
    "a wrong zero point": ("w1_zero_point", lambda zero: zero + 20),
    "transposed": ("w1_quantized", np.transpose),
    "saturated": ("w1_quantized", lambda codes: np.clip(codes, 105, 150)),
    "is lost": ("b1", np.zeros_like),
}
DETECTOR = """(float[N,32] x) => (float[N,36] y) <float side = {640}> {
    [boxes] b = MatMul(x, corners)  [inside] i = Sigmoid(b)  [pixels] p = Mul(i, side)
    [classes] c = MatMul(x, w0)     [scores] s = Sigmoid(c)  [join] y = Concat<axis=1>(p, s)
}"""
NORMALIZED = """(float[N,32] x) => (float[N,32] y) {
    [first] h = MatMul(x, w0)  [square] q = Mul(h, h)  [mean] m = ReduceMean<axes=[1]>(q)
    [root] r = Sqrt(m)         [divide] y = Div(h, r)
}"""


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("dense", "float16"),
        ("dense", "4 bits"),
        ("dense", "QDQ by channel"),
        ("convolutional", "dynamic"),
        ("convolutional", "operators by channel"),
        ("attention", "float16"),
    ],
)
def test_each_kind_of_planted_fault_is_caught_and_named(tmp_path, name, form):
    kinds, missed = kinds_for(variant(name, form).graph), {}
    for number, kind in enumerate(kinds):
        planted = plant((faulty := variant(name, form)).graph, kind, number)
        has_samples = number % 2 or kind == "activation_clipped"
        result = compared(tmp_path / kind, network(name), faulty, has_samples and NETWORKS[name][1])
        if result.status != "fail" or not any(f"'{one}'" in result.message for one in planted.names):
            missed[kind, planted.place] = result.message
    assert len(kinds) >= 4
    assert not missed


@pytest.mark.parametrize("cause", CAUSES)
def test_the_message_has_the_cause(tmp_path, cause):
    result = compared(tmp_path, network(), edited(variant("dense", "dynamic"), *CAUSES[cause]))
    assert result.status == "fail"
    assert cause in result.message
    assert any(row.passed is False and row.metric.endswith("excess_db") for row in result.metrics)


def test_another_attribute_is_named(tmp_path):
    result = compared(tmp_path, network(), half(network("dense", ("alpha=0.3", "alpha=0.1"))))
    assert result.status == "fail"
    assert "'leaky'" in result.message
    assert "'alpha'" in result.message


@pytest.mark.parametrize(("name", "node"), [("branched", "rare"), ("looped", "inner")])
def test_a_fault_inside_a_subgraph_is_named(tmp_path, name, node):
    faulty = converted("dynamic", network(name, w1=W["w1"].T), name)
    result = compared(tmp_path, network(name), faulty, NETWORKS[name][1])
    assert result.status == "fail"
    assert f"'{node}" in result.message


def test_a_row_that_no_example_reads_is_found_by_its_weight(tmp_path):
    table = W["table"].copy()
    table[150] = 0
    faulty = half(network("attention", table=table))
    result = compared(tmp_path, network("attention"), faulty, NETWORKS["attention"][1])
    assert result.status == "fail"
    assert "'table' is zero in 1 of its channels" in result.message


@pytest.mark.parametrize("has_samples", [True, False])
def test_a_fault_that_only_padding_reaches_is_found(tmp_path, has_samples):
    faulty = converted("4 bits", network("attention", ("-3.4e38", "-2")), "attention")
    unpadded = {name: one[:1] for name, one in NETWORKS["attention"][1].items()}
    result = compared(tmp_path, network("attention"), faulty, has_samples and unpadded)
    assert result.status == "fail"
    assert "'fill'" in result.message


def test_a_fault_is_found_when_every_name_has_changed(tmp_path):
    faulty, names = converted("dynamic", network(w1=W["w1"].T)), {"x": "x", "y": "y"}
    for one in (*faulty.graph.initializer, *faulty.graph.value_info):
        one.name = names.setdefault(one.name, f"v{len(names)}")
    for node in faulty.graph.node:
        node.name = ""
        for listed in (node.input, node.output):
            listed[:] = [names.setdefault(name, f"v{len(names)}") for name in listed]
    result = compared(tmp_path, network(), faulty)
    assert result.status == "fail"
    assert f"{names['w1_quantized']!r} is transposed" in result.message


@pytest.mark.parametrize("after", ["BatchNormalization(raw, gain, b2, b0, gain)", "Mul(raw, factors)"])
def test_a_convolution_with_the_next_node_folded_into_it(tmp_path, after):
    weights = {"factors": W["gain"].reshape(-1, 1, 1) * 2}
    unfolded = (
        "c1 = Conv<pads=[1,1,1,1]>(r0, k1, b1)",
        f"raw = Conv<pads=[1,1,1,1]>(r0, k1, b1) c1 = {after}",
    )
    baseline = network("convolutional", unfolded, **weights)
    factor = 2 * W["gain"] if "Mul" in after else W["gain"] / np.sqrt(W["gain"] + 1e-5)
    bias = W["b1"] * factor if "Mul" in after else (W["b1"] - W["b0"]) * factor + W["b2"]
    kernel = W["k1"] * factor.reshape(-1, 1, 1, 1)
    results = [
        compared(tmp_path, baseline, converted("dynamic", network("convolutional", k1=one, b1=bias)))
        for one in (kernel, kernel.swapaxes(2, 3))
    ]
    assert [one.status for one in results] == ["pass", "fail"]
    assert "'block" in results[1].message


def test_an_input_scale_that_the_later_ranges_contradict_fails_with_no_samples(tmp_path):
    result = compared(tmp_path, network(), edited(variant("dense", "QDQ"), "x_scale", lambda one: one * 400))
    assert result.status == "fail"
    assert "'x_QuantizeLinear' has so coarse a scale" in result.message


def test_a_weight_that_its_own_step_rounds_away_fails(tmp_path):
    faulty = edited(variant("dense", "dynamic"), "w1_scale", lambda scale: scale * 400)
    zero = weights_of(faulty)["w1_zero_point"]
    result = compared(tmp_path, network(), edited(faulty, "w1_quantized", lambda codes: 0 * codes + zero))
    assert result.status == "fail"
    assert "'w1_quantized' has so large a scale" in result.message


@pytest.mark.parametrize("factor", [128, 1e6])
def test_an_activation_that_a_coarse_step_erases_fails(tmp_path, factor):
    faulty = edited(variant("dense", "QDQ"), "m1_scale", lambda scale: scale * factor)
    result = compared(tmp_path, network(), faulty, SAMPLES)
    assert result.status == "fail"
    assert "erases the activation 'm1'" in result.message


def ending_in(nodes, port="float[N,32] y"):
    return network(
        "dense", ("y = Add(m2, b2)", f"z = Add(m2, b2) {nodes}"), ("float[N,32] y", port), b2=W["b2"] * 30
    )


@pytest.mark.parametrize(
    ("nodes", "port", "scale"),
    [("y = Softmax(z)", "float[N,32] y", "y_scale"), ("y = ArgMax<axis=1>(z)", "int64[N,1] y", "z_scale")],
)
def test_a_range_that_cuts_off_a_classifiers_answer_fails(tmp_path, nodes, port, scale):
    honest = converted("operators" if "ArgMax" in nodes else "QDQ", ending_in(nodes, port))
    assert compared(tmp_path, ending_in(nodes, port), honest, SAMPLES).status == "pass"
    result = compared(tmp_path, ending_in(nodes, port), edited(honest, scale, lambda one: one / 16), SAMPLES)
    assert result.status == "fail"
    assert "clipped" in result.message


def test_a_variant_that_is_far_off_does_not_pass_for_want_of_samples(tmp_path):
    baseline = ending_in("y = Softmax(z)")
    faulty = edited(converted("QDQ", ending_in("y = Softmax(z)")), "z_scale", lambda one: one / 2)
    result = compared(tmp_path, baseline, faulty)
    assert result.status == "measured", result.message
    assert "Add samples" in result.message


def test_a_moved_threshold_fails(tmp_path):
    baseline, moved = (
        ending_in(f"t = Constant<value_float={level}>() [cut] y = Greater(z, t)", "bool[N,32] y")
        for level in (0.0, 2.0)
    )
    result = compared(tmp_path, baseline, converted("dynamic", moved), SAMPLES)
    assert result.status == "fail"
    assert "'cut'" in result.message


def test_a_lost_node_is_named(tmp_path):
    faulty = converted("QDQ", ending_in("[last] y = Softmax(z)"))
    next(node for node in faulty.graph.node if node.name == "last").op_type = "Identity"
    assert "'last' (Softmax)" in compared(tmp_path, ending_in("[last] y = Softmax(z)"), faulty).message
    result = compared(tmp_path, network(), half(network("dense", ("MatMul(r1", "MatMul(a1"))))
    assert "'leaky' (LeakyRelu) before it" in result.message


def test_a_range_that_clips_the_samples_fails(tmp_path):
    result = compared(tmp_path, network(), variant("dense", "QDQ"), {"x": ROWS * 12})
    assert result.status == "fail"
    assert "clipped" in result.message


@pytest.mark.parametrize("samples", [SAMPLES, None])
def test_scores_that_round_to_zero_beside_boxes_have_collapsed(tmp_path, samples):
    detector = {"corners": W["w1"][:, :4]}
    result = compared(
        tmp_path, network(DETECTOR, **detector), converted("QDQ", network(DETECTOR, **detector)), samples
    )
    assert min(row.value for row in result.metrics if row.metric == "cosine") > 0.99
    assert result.status == "fail"
    assert "32 of the 36 channels of the output 'y' have collapsed" in result.message


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (("y = Add(m2, b2)", "y = Sub(m2, m2)"), "fail", "'bias2'"),
        (("y = Add(m2, b2)", "y = Log(m2)"), "fail", "NaN"),
        (("y = Add(m2, b2)", "y = Concat<axis=0>(m2, m2)"), "fail", "float[128,32]"),
        (("y = Add(m2, b2)", "n = Constant<value_ints=[7,32]>() y = Reshape(m2, n)"), "error", "Reshape"),
    ],
)
def test_an_output_that_is_spoiled_whole(tmp_path, change, status, words):
    result = compared(tmp_path, network(), half(network("dense", change)), SAMPLES)
    assert result.status == status
    assert words in result.message


def test_a_variant_that_refuses_an_extent_of_its_baseline_is_an_error(tmp_path):
    fixed = ("y = Add(m2, b2)", "n = Constant<value_ints=[64,32]>() f = Reshape(m2, n) y = Add(f, b2)")
    result = compared(tmp_path, network(), half(network("dense", fixed)), SAMPLES)
    assert result.status == "error"
    assert "the baseline runs on it" in result.message


def test_an_overflow_that_the_cpu_hides_is_found_and_its_cure_passes(tmp_path):
    large = {"w0": W["w0"] * 300}
    result = compared(tmp_path, network(NORMALIZED, **large), half(network(NORMALIZED, **large)), SAMPLES)
    assert min(row.value for row in result.metrics if row.metric == "sqnr_db") > 50
    assert result.status == "fail"
    assert "'square' (Mul) overflows" in result.message
    cured = half(network(NORMALIZED, **large), node_block_list=["square", "mean", "root"])
    _skip_casts_between(cured)
    assert compared(tmp_path, network(NORMALIZED, **large), cured, SAMPLES).status == "pass"


def _skip_casts_between(proto):
    """The converter casts to float16 and back between two nodes that it was told to leave."""
    producers = {node.output[0]: node for node in proto.graph.node}
    for node in proto.graph.node:
        if node.name in ("mean", "root"):
            node.input[0] = producers[producers[node.input[0]].input[0]].input[0]
    onnx.checker.check_model(proto)


def test_a_limit_is_applied_as_well_and_excuses_no_wrong_layer(tmp_path):
    honest, faulty = variant("dense", "4 bits"), edited(variant("dense", "dynamic"), "b1", np.zeros_like)
    assert compared(tmp_path, network(), honest, SAMPLES, limit="cosine >= 0.9").status == "pass"
    assert compared(tmp_path, network(), honest, SAMPLES, limit="worst_row_cosine >= 0.999").status == "fail"
    assert compared(tmp_path, network(), faulty, SAMPLES, limit="cosine >= 0.9").status == "fail"


def test_a_limit_decides_for_a_variant_that_was_trained_further(tmp_path):
    draws = np.random.default_rng(1)
    trained = converted(
        "dynamic", network(**{k: one + draws.normal(0, 0.02, one.shape) for k, one in W.items()})
    )
    result = compared(tmp_path, network(), trained, SAMPLES)
    assert result.status == "fail"
    assert "trained further" in result.message
    assert compared(tmp_path, network(), trained, SAMPLES, limit="cosine >= 0.9").status == "pass"
