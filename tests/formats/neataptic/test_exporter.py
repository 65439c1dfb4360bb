"""ONNX models written as their JSON compute the same, or are refused by name."""

import json
from pathlib import Path

import numpy as np
import pytest

from assay.errors import ConversionError
from assay.formats.neataptic.exporter import write_neataptic
from assay.formats.onnx_file import OnnxModel
from tests.fleets import X, model
from tests.formats.neataptic.networks import LAYOUTS, Network, assert_computes, outputs_of, repaired, windows

RANDOM = np.random.default_rng(3)
W, B, K = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in [(3, 3), 3, (3, 2, 2, 2)])
FLAT = "(float[N,3] x) => (float[N,3] y)"
IMAGE = "(float[N,2,4,4] x) => (float[N,C,H,V] y)"


def written(proto, **options):
    result = write_neataptic(OnnxModel(Path("model.onnx"), proto), **options)
    return json.loads(result.data), result.changes


@pytest.mark.parametrize("float16", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize("batch", [True, False], ids=["batch", "rank 1"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_their_own_networks_come_back(layout, batch, float16):
    network = LAYOUTS[layout](batch=batch, float16=float16)
    source = network.document()
    document, _ = written(repaired(source).model, float16=float16)
    assert_computes(repaired(document).model, network)
    assert document["graph"]["inputs"] == source["graph"]["inputs"]
    assert [one["name"] for one in document["graph"]["initializer"]] == [
        one["name"] for one in network.weights
    ]
    metadata = {one["key"]: one["value"] for one in document["metadata_props"]}
    assert {key: json.loads(metadata[key]) for key in network.metadata} == network.metadata


@pytest.mark.parametrize("float16", [False, True])
def test_the_graph_is_spelt_as_their_exporter_spells_it(float16):
    network = Network(3, float16=float16).dense(4).mixed("Relu", "Gelu")
    document, changes = written(repaired(network.document()).model, float16=float16)
    network.nodes.sort(key=lambda node: node["op_type"] != "Cast")
    for tensor in network.weights:
        tensor["float_data"] = np.float32(tensor["float_data"]).tolist()
    assert (document["graph"], changes) == (network.document()["graph"], ())
    assert document["opset_import"] == [{"version": 20, "domain": ""}]
    assert {"key": "layer_sizes", "value": "[4]"} in document["metadata_props"]
    assert (
        {"key": "effective_precision_mode", "value": "storage-fp16"} in document["metadata_props"]
    ) == float16


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("p = MatMul(x, w) s = Add(b, p) y = Relu(s)", np.maximum(X @ W + B, 0)),
        ("y = Gemm<alpha = 0.5, beta = 2.0>(x, w, b)", X @ W / 2 + 2 * B),
        ("t = Transpose(w) h = MatMul(x, t) y = Gemm<transB = 1>(h, w)", X @ W.T @ W.T),
        ("c = Constant<value = float {2.0}>() y = Gemm(x, w, c)", X @ W + 2),
    ],
)
def test_other_spellings_of_a_dense_layer(body, expected):
    document, changes = written(model(f"{FLAT} {{ {body} }}", w=W, b=B))
    np.testing.assert_allclose(outputs_of(repaired(document).model, {"input": X}), expected, atol=1e-5)
    assert changes == ("renamed 'x' to 'input'", "renamed 'y' to 'output'")


def test_an_image_becomes_a_flat_input():
    body = "c = Conv<pads = [1, 0, 0, 1]>(x, k, b) y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)"
    document, changes = written(model(f"{IMAGE} {{ {body} }}", k=K, b=B))
    images = RANDOM.uniform(-1, 1, (2, 2, 4, 4)).astype(np.float32)
    maps = np.einsum("nchwij,ocij->nohw", windows(images, (2, 2), (1, 1), (1, 0, 0, 1), 0), K)
    expected = (maps + B[:, None, None]).reshape(2, 3, 2, 2, 2, 2).max(axis=(3, 5)).reshape(2, 12)
    found = outputs_of(repaired(document).model, {"input": images.reshape(2, 32)})
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "gave 'input' the shape [N, 32]" in changes
    assert changes[-1].startswith("kept a pool")


def test_float16_storage_rounds_each_weight_to_the_nearest():
    weights = np.array([[1, -2, 65504], [2**-24, 1 + 2**-11, 1 + 3 * 2**-11], [0, 0, 0]], np.float32)
    document, _ = written(model(f"{FLAT} {{ y = Gemm<transB = 1>(x, w) }}", w=weights), float16=True)
    assert document["graph"]["initializer"][0]["int32_data"][:6] == [
        0x3C00,
        0xC000,
        0x7BFF,
        1,
        0x3C00,
        0x3C02,
    ]


@pytest.mark.parametrize(("value", "cause"), [(1e5, "too large for float16"), (np.nan, "NaN")])
def test_a_weight_that_cannot_be_stored_is_refused(value, cause):
    with pytest.raises(ConversionError, match=cause):
        written(model(f"{FLAT} {{ y = MatMul(x, w) }}", w=np.full_like(W, value)), float16=True)


@pytest.mark.parametrize(
    ("ports", "body", "cause"),
    [
        (FLAT, "h = MatMul(x, w) y = Softmax(h)", "Softmax node 'y'"),
        (FLAT, "h = MatMul(x, w) y = Gelu(h)", "only the tanh approximation"),
        (FLAT, "h = MatMul(x, w) y = Selu<alpha = 2.0>(h)", "constants of its own"),
        (FLAT, "h = MatMul(x, w) y = Add(h, x)", "skip connection"),
        (FLAT, "h = MatMul(x, w) g = MatMul(h, w) y = Add(h, g)", "skip connection"),
        (FLAT, "h = MatMul(x, w) y = Add(h, w)", "broadcasts"),
        (FLAT, "h = MatMul(x, w) y = Concat<axis = 0>(h, h)", "neurons of one dense layer"),
        (FLAT, "t = Transpose(x) y = MatMul(x, t)", "not a stored float weight"),
        (FLAT, "y = Identity(x)", "no dense or convolution layer"),
        (FLAT, "y = Relu(h) h = MatMul(x, w)", "comes before its inputs"),
        ("(float[N,2,3] x) => (float[N,2,3] y)", "y = MatMul(x, w)", "each row of the batch"),
        ("(float[N,T] x) => (float[N,3] y)", "y = MatMul(x, w)", "no fixed shape"),
        ("(int64[N,3] x) => (int64[N,3] y)", "y = Neg(x)", "not a float32 tensor"),
        ("(float[N,3] x, float[N,3] s) => (float[N,3] y)", "y = MatMul(x, w)", "Each input must feed"),
        (
            "(float[N,3] x, float[N,3] s) => (float[N,3] y)",
            "a = MatMul(x, w) r = MatMul(s, w) y = Add(a, r)",
            "only self-connections",
        ),
        (IMAGE, "y = Conv<dilations = [2, 2]>(x, k)", "sets dilations"),
        (IMAGE, 'y = Conv<auto_pad = "SAME_UPPER">(x, k)', "sets auto_pad"),
        (IMAGE, "c = Conv(x, k) y = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(c)", "sets ceil_mode"),
    ],
)
def test_what_their_format_cannot_hold_is_refused(ports, body, cause):
    with pytest.raises(ConversionError, match=cause):
        written(model(f"{ports} {{ {body} }}", w=W, k=K))
