"""Their files become valid ONNX that computes what numpy does, and each repair is listed."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

from assay.formats.neataptic.importer import read_neataptic
from tests.formats.neataptic.networks import GEMM, LAYOUTS, Network, assert_computes, outputs_of, repaired


def imported(network, document=None):
    result = repaired(document or network.document())
    assert_computes(result.model, network)
    return "; ".join(result.repairs)


@pytest.mark.parametrize("float16", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize("batch", [True, False], ids=["batch", "rank 1"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_network_computes_what_numpy_does(layout, batch, float16):
    imported(LAYOUTS[layout](batch=batch, float16=float16))


def test_each_repair_is_listed():
    network = Network(9, batch=False).conv((1, 3, 3), 1, (2, 2)).mixed("Relu", "Gelu")
    network.nodes.reverse()
    assert imported(network).split("; ") == [
        "named the graph 'neataptic'",
        "sorted the nodes, since some came before their inputs",
        "supplied IR version 9 and opset 20",
        "added a batch axis to 'input', and removed it from the output",
        "reshaped the input of 'conv_l1' to channels, rows and columns",
        "flattened 'Layer_1'",
        "moved the axis of 'concat_l2' from 0 to 1",
        "connected the output to 'Layer_2', since no node produced it",
    ]


def test_a_stated_header_and_every_metadata_value_are_kept():
    properties = [{"key": "rnn_pattern_fallback", "value": value} for value in ("one", "two", "one")]
    header = {"ir_version": 8, "opset_import": [{"version": 13, "domain": ""}], "producer_name": "mine"}
    result = repaired(LAYOUTS["dense"]().document() | header | {"metadata_props": properties, "later": {}})
    model = result.model
    assert (model.ir_version, model.opset_import[0].version, model.producer_name) == (8, 13, "mine")
    assert {one.key: one.value for one in model.metadata_props} == {
        "rnn_pattern_fallback": "one",
        "rnn_pattern_fallback.2": "two",
    }
    assert [repair.split()[0] for repair in result.repairs] == ["named", "made", "connected"]


def test_side_branches_go_with_their_own_weights_only():
    network = LAYOUTS["dense"](float16=True)
    network.node("LSTM", "lstm_l1", ["input", network.weight("LSTM_W0", 8, 3)[0]], "Layer_1_lstm_hidden")
    network.node("GRU", "gru_l1", ["input", network.tensor("GRU_W0", 1, "float_data", [None])], "gru_hidden")
    network.node("Transpose", "attention_l2_transpose", ["Layer_1"], "AttentionQ_2")
    network.node("Gemm", "attention_l2_output", ["AttentionQ_2", "W1_fp32"], "AttentionShadow_2", **GEMM)
    repairs = imported(network)
    assert "'lstm_l1', 'gru_l1', 'attention_l2_transpose', 'attention_l2_output';" in repairs
    assert "dropped weights that nothing reads: 'LSTM_W0', 'GRU_W0';" in repairs


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("join", ["Add", "Concat"])
def test_a_skip_joins_a_convolution_and_the_input(join, batch):
    network = Network(4, batch=batch).conv((1, 2, 2), 4, (2, 2))
    parts = [network.values.reshape(-1, 4), network.inputs["input"]]
    axis = {"axis": int(batch)} if join == "Concat" else {}
    network.last = network.node(join, "skip", [network.last, "input"], "Joined", **axis)
    network.values = np.hstack(parts) if axis else sum(parts)
    imported(network.dense(2))


def test_a_reshape_for_one_row_takes_any_batch():
    network = Network(6).dense(4)
    shape = network.tensor("shape", 7, "int64_data", [1, 1, 2, 2])
    network.last = network.node("Reshape", "reshape_l2", [network.last, shape], "Image")
    assert "let 'reshape_l2' take any batch size" in imported(network.conv((1, 2, 2), 2, (2, 1)))


def test_a_last_pool_corrects_the_declared_width():
    network = Network(25).conv((1, 5, 5), 1, (2, 2)).pool("MaxPool", (2, 2), (2, 2))
    document = network.document()
    document["graph"]["outputs"] = [network.port("output", 16)]
    assert "changed the output's width from 16 to 4" in imported(network, document)


@pytest.mark.parametrize("batch", [True, False])
def test_a_node_may_produce_the_output_already(batch):
    network = LAYOUTS["convolution last"](batch=batch)
    network.nodes[-1]["output"] = ["output"]
    assert "connected" not in imported(network)


def test_an_attribute_needs_no_type_and_a_float_no_point():
    network = LAYOUTS["dense"]()
    network.nodes[0]["attributes"] = [{"name": "alpha", "type": "FLOAT", "f": 1}, {"name": "transB", "i": 1}]
    imported(network)


@pytest.mark.parametrize("batch", [True, False])
def test_static_quantization_computes_in_integers(batch):
    network, codes = Network(4, batch=batch), np.array([[3], [-7], [20], [-1]])
    scale = network.tensor("scale", 1, "float_data", 1 / 64)
    zero = network.tensor("zero", 3, "int32_data", 0)
    weights = network.tensor("QuantDenseWeight_l1", 3, "int32_data", codes)
    network.node("QuantizeLinear", "quantize", ["input", scale, zero], "q")
    network.node("QLinearMatMul", "product", ["q", scale, zero, weights, scale, zero, scale, zero], "p")
    network.node("DequantizeLinear", "dequantize", ["p", scale, zero], "Layer_1")
    network.values = np.round(np.round(network.values * 64) @ codes / 64) / 64
    imported(network)


def test_a_quantized_convolution_takes_its_image_from_the_mapping():
    network = Network(6).conv((1, 2, 3), 1, (2, 2))
    window, kernel = network.nodes[0]["attributes"], np.array([[[[64, 0], [0, 0]]]])
    network.nodes.clear()
    pair = [network.tensor("scale", 1, "float_data", 1 / 64), network.tensor("zero", 3, "int32_data", 0)]
    weights, bias = (
        network.tensor("kernel", 3, "int32_data", kernel),
        network.tensor("b", 6, "int32_data", [0]),
    )
    network.node("QuantizeLinear", "quantize", ["input", *pair], "q")
    network.node("QLinearConv", "qlinear_conv_l1", ["q", *pair, weights, *pair, *pair, bias], "c")
    network.nodes[-1]["attributes"] = window
    network.node("DequantizeLinear", "dequantize", ["c", *pair], "Layer_1")
    network.values = np.round(network.inputs["input"][:, :2] * 64) / 64
    assert "'ConvW0', 'ConvB0'" in imported(network)


def test_float16_words_are_bits_and_stay_float16():
    network = Network(1, float16=True).dense(4, None)
    network.weights[0]["int32_data"] = [0x3C00, 0xC000, 0x0001, 0x7BFF]
    network.weights[1]["int32_data"] = [0, 0, 0, 0]
    model = repaired(network.document()).model
    assert numpy_helper.to_array(model.graph.initializer[0]).dtype == np.float16
    assert outputs_of(model, {"input": np.ones((1, 1), np.float32)}).tolist() == [[1, -2, 2**-24, 65504]]


def test_the_bytes_do_not_depend_on_how_the_json_is_spelt(tmp_path):
    document = LAYOUTS["pools"](batch=False).document()
    spellings = [json.dumps(document).encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
    spellings.append(json.dumps(document, indent=2, sort_keys=True).encode())
    for number, spelling in enumerate(spellings):
        (tmp_path / f"{number}.json").write_bytes(spelling)
    assert len({read_neataptic(path).data() for path in tmp_path.iterdir()}) == 1
