"""What ONNX Runtime's tools make of a healthy model passes, with its figure."""

import numpy as np
import onnx
import onnxruntime
import pytest

from assay.fidelity.rounding.measure import Trial, measure_rounding
from assay.fidelity.rounding.records import Recording
from assay.formats.onnx_file import open_model
from assay.formats.values import Example
from assay.runtime.target import Target
from tests.fleets import model, save
from tests.variants.networks import (
    FORMS,
    NETWORKS,
    PADDED,
    ROWS,
    W,
    compared,
    converted,
    edited,
    network,
    variant,
    weights_of,
)

pytestmark = pytest.mark.usefixtures("in_process")

STATIC = ("QDQ", "QDQ by channel", "operators", "operators by channel")
CASES = [
    *(("dense", form) for form in FORMS),
    *(("convolutional", form) for form in ("float16", "dynamic", *STATIC)),
    *(("attention", form) for form in ("float16", "dynamic", "4 bits with tables")),
    *((name, form) for name in ("branched", "looped") for form in ("dynamic", "4 bits")),
    ("recurrent", "dynamic"),
]


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize(("name", "form"), CASES)
def test_an_honest_variant_passes(tmp_path, name, form, has_samples):
    result = compared(tmp_path, network(name), variant(name, form), has_samples and NETWORKS[name][1])
    assert (result.status, result.warnings) == ("pass", ()), result.message
    assert " dB, with " in result.message
    assert [row.passed for row in result.metrics if row.metric == "layer_excess_db"] == [True]


@pytest.mark.parametrize(("name", "form"), [one for one in CASES if one[1] != "float16 ports"])
def test_the_float_form_of_each_operator_computes_what_its_kernel_does(tmp_path, name, form):
    path, inputs = save(tmp_path, variant(name, form)), NETWORKS[name][1]
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    recording = Recording(open_model(path), Target(), tmp_path)
    (known,) = recording.run({key: recording.given(key, one) for key, one in inputs.items()}).values()
    if form in STATIC:  # Its ranges stand in for the Relu, and here nothing is clipped to a range.
        linear = network(name, ("= Relu(", "= Identity(")).SerializeToString()
        (expected,) = onnxruntime.InferenceSession(linear).run(None, inputs)
    limit = 0.005 if form in ("4 bits", "NF4", "FP4", "4 bits with tables") else 0.1
    assert np.linalg.norm(known.value - expected) < limit * np.linalg.norm(expected)


@pytest.mark.parametrize(("side", "status"), [(1, "pass"), (-1, "fail")])
def test_a_fused_attention_that_takes_lengths_is_held_to_left_padding_only_by_samples(tmp_path, side, status):
    def fused(mask):
        text = f"""(int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)
            => (float[batch,sequence,32] y) <int64[1] axis = {{1}}> {{
            e = Gather(table, input_ids)  raw = Cast<to=6>(attention_mask)
            lengths = ReduceSum<keepdims=0>(raw, axis)
            y = com.microsoft.Attention<num_heads=2>(e, qkv, biases, {mask})
        }}"""
        weights = {"qkv": np.hstack([W["w0"], W["w1"], W["w2"]]), "biases": np.tile(W["b0"], 3)}
        return model(text, opset=17, imports=', "com.microsoft" : 1', table=W["table"], **weights)

    samples = {name: one[:, ::side] for name, one in PADDED.items()}
    result = compared(tmp_path, fused("raw"), fused("lengths"), samples)
    assert result.status == status, result.message
    assert "needs its padding on the right" in result.warnings[0]


@pytest.mark.parametrize(
    ("size", "first"), [(500, "m0 = MatMul(x"), (0.002, "m0 = MatMul(x"), (0.002, "n = Neg(x) m0 = MatMul(n")]
)
def test_a_variant_that_was_calibrated_far_from_the_made_up_inputs_is_no_alarm(tmp_path, size, first):
    def scaled():
        return network("dense", ("[first] m0 = MatMul(x", first), w0=W["w0"] / size)

    result = compared(tmp_path, scaled(), FORMS["QDQ"](scaled(), {"x": np.float32(ROWS * size)}))
    assert result.status == ("measured" if "Neg" in first else "pass"), result.message
    assert "Neg" in first or (not result.warnings and float(result.message.split()[6]) > 20)


def test_a_variant_that_the_optimizer_saved_with_its_channels_last_passes(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    onnxruntime.InferenceSession(variant("convolutional", "QDQ by channel").SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert any(one.name == "channels_last" and one.i for node in saved.graph.node for one in node.attribute)
    result = compared(tmp_path / "pair", network("convolutional"), saved)
    assert result.status == "pass", result.message


def test_a_scale_that_was_moved_between_layers_is_no_fault(tmp_path):
    """As SmoothQuant and cross-layer equalization do."""
    factors = np.random.default_rng(0).uniform(0.25, 4, 32)
    moved = {"w0": W["w0"] * factors, "b0": W["b0"] * factors, "w1": W["w1"] / factors[:, None]}
    for form in ("QDQ by channel", "dynamic by channel", "float16"):
        result = compared(tmp_path, network(), converted(form, network(**moved)), {"x": ROWS})
        assert result.status == "pass", result.message


def test_a_scale_that_was_moved_only_half_way_fails(tmp_path):
    factors = np.random.default_rng(0).uniform(0.25, 4, 32)
    moved = network(w0=W["w0"] * factors, b0=W["b0"] * factors)
    result = compared(tmp_path, network(), converted("QDQ by channel", moved), {"x": ROWS})
    assert result.status == "fail"
    assert "'bias0'" in result.message


def test_a_corrected_bias_is_no_fault(tmp_path):
    quantized = variant("dense", "dynamic")
    codes, scale, zero = (
        weights_of(quantized)[f"w1_{part}"] for part in ("quantized", "scale", "zero_point")
    )
    error = (codes.astype(np.float32) - zero) * scale - W["w1"]
    shift = np.maximum(ROWS @ W["w0"] + W["b0"], 0).mean(axis=0) @ error
    result = compared(tmp_path, network(), edited(quantized, "b1", lambda bias: bias - shift), {"x": ROWS})
    assert result.status == "pass", result.message


@pytest.mark.parametrize("has_samples", [True, False])
def test_weights_that_were_changed_to_mend_each_other_are_no_fault(tmp_path, has_samples):
    """As GPTQ does: each row's rounding error is spread over the later rows, by their correlation."""
    inputs = np.maximum(ROWS @ W["w0"] + W["b0"], 0)
    curvature = inputs.T @ inputs
    spread = np.linalg.cholesky(np.linalg.inv(curvature + 0.01 * curvature.diagonal().mean() * np.eye(32))).T
    quantized = variant("dense", "dynamic")
    scale, zero = (weights_of(quantized)[f"w1_{part}"] for part in ("scale", "zero_point"))
    weight, codes = W["w1"].astype(np.float64), np.zeros((32, 32))
    for row in range(32):
        codes[row] = np.clip(np.rint(weight[row] / scale) + zero, 0, 255)
        error = (weight[row] - (codes[row] - zero) * scale) / spread[row, row]
        weight[row:] -= np.outer(spread[row, row:], error)
    assert (codes != weights_of(quantized)["w1_quantized"]).mean() > 0.1
    changed = edited(quantized, "w1_quantized", lambda _: codes)
    result = compared(tmp_path, network(), changed, has_samples and {"x": ROWS})
    assert result.status == "pass", result.message


def test_values_that_wait_on_disk_give_the_same_figures(tmp_path, monkeypatch):
    name, form = CASES[0]
    models = [
        open_model(save(tmp_path / side, one))
        for side, one in (("a", network(name)), ("b", variant(name, form)))
    ]
    example = Example("sample", NETWORKS[name][1])
    trials = [Trial(example, example, {one.name: one.name for one in models[0].proto.graph.output})]
    in_memory = measure_rounding(*models, trials, Target())
    monkeypatch.setattr("assay.fidelity.rounding.records._BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("assay.fidelity.rounding.records._WORTH_MAPPING", 0)
    assert (measure_rounding(*models, trials, Target()), in_memory.layers > 0) == (in_memory, True)
