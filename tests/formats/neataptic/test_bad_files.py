"""Every consistency check and limit, and what a damaged file is taken for."""

import json
from contextlib import suppress

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given, settings
from hypothesis import strategies as st

from assay.errors import InvalidModelError, UnsupportedModelError
from assay.formats.neataptic.importer import read_neataptic
from assay.formats.neataptic.recognition import HEAD_BYTES, Content, recognise
from assay.protocol.limits import MAX_DOCUMENT_BYTES
from tests.fleets import X, model, write
from tests.formats.neataptic.networks import LAYOUTS, Network, repaired


def pooled():
    return Network(20).conv((1, 4, 5), 2, (2, 2)).pool("MaxPool", (1, 1)).dense(2)


def put(root, path, value):
    *steps, last = [int(step) if step.isdigit() else step for step in path.split("/")]
    for step in steps:
        root = root[step]
    root[last] = value


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("conv2d_specs/0/outHeight", 4, "states an output of 4x4, and .* give 3x4"),
        ("conv2d_specs/0/inChannels", 2, "takes 2x4x5 = 40 values, and 'input' gives 20"),
        ("conv2d_specs/0/outChannels", 3, r"needs 'ConvW0' to have the dims \[3, 1, 2, 2\]"),
        ("conv2d_specs/0/kernelWidth", 3, r"has kernel_shape \[2, 2\], and conv2d_specs states \[2, 3\]"),
        ("conv2d_specs/0/padLeft", 1, r"has pads \[0, 0, 0, 0\], and conv2d_specs states \[0, 1, 0, 0\]"),
        ("conv2d_specs/0/strideWidth", 0, "conv2d_specs is not usable: .*strideWidth"),
        ("conv2d_specs", [], "no entry in conv2d_specs for the Conv node 'conv_l1'"),
        ("conv2d_specs", {}, "conv2d_specs is not usable"),
        ("conv2d_layers", [1, 2], "conv2d_layers and conv2d_specs disagree about layer 2"),
        ("pool2d_specs/0/type", "AveragePool", "states AveragePool for the MaxPool node"),
        ("pool2d_specs/0/strideHeight", 2, r"has strides \[1, 1\], and pool2d_specs states \[2, 1\]"),
        ("pool2d_specs/0/afterLayerIndex", 2, "no entry in pool2d_specs"),
    ],
)
def test_a_mapping_must_agree_with_the_graph(path, value, cause):
    network = pooled()
    put(network.metadata, path, value)
    with pytest.raises(InvalidModelError, match=cause):
        repaired(network.document())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layerIndex": 2}, "maps layer 2, which has no such node"),
        ({"inWidth": 9}, "two mappings for layer 1"),
    ],
)
def test_a_second_mapping_needs_a_node_of_its_own(change, cause):
    network = pooled()
    network.metadata["conv2d_specs"].append(network.metadata["conv2d_specs"][0] | change)
    with pytest.raises(InvalidModelError, match=cause):
        repaired(network.document())


@pytest.mark.parametrize(
    ("network", "kernel", "cause"),
    [
        (lambda: Network(25).conv((1, 5, 5), 1, (2, 2)), (2, 2), "takes 16 values, and the pool .* gives 9"),
        (lambda: Network(9).conv((1, 3, 3), 1, (2, 2)), (3, 1), "3x1, which is larger than its input of 2x2"),
        (lambda: Network(3).dense(4), (1, 1), "follows a dense layer"),
    ],
)
def test_a_pool_that_cannot_run_is_named(network, kernel, cause):
    with pytest.raises(InvalidModelError, match=cause):
        repaired(network().pool("MaxPool", kernel, applied=False).dense(2).document())


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("initializer/1/float_data", [1.0], r"'ConvB0' has 1 values in float_data, and its dims \[2\]"),
        ("initializer/1/float_data", [1.0, None], "'ConvB0' holds null"),
        ("initializer/1/float_data", [1.0, "2"], "'ConvB0' has an entry in float_data that is not a number"),
        ("initializer/1/int32_data", [1, 2], "has 2 values in int32_data"),
        ("initializer/1/dims", [-2], r"graph.initializer\[1\].dims\[0\]"),
        ("initializer/1/dims", [10**6, 10**6], "the limit is 25,000,000"),
        ("initializer/1/dims", [1, 2], r"needs 'ConvB0' to have the dims \[2\]"),
        ("initializer/3/dims", [2, 1], "has 2 neurons, and its bias 'B1'"),
        ("initializer/2/dims", [48], "no matrix"),
        ("initializer/2/dims", [4, 12], "takes 12 values"),
        ("initializer/1/name", "ConvW0", "defines 'ConvW0' more than once"),
        ("initializer/1/name", "other", "'conv_l1' reads 'ConvB0', which is not there"),
        ("node/0/input/0", "Layer_2", "depends on its own result"),
        ("node/2/input/0", "Conv_1", r"ends in 2 results \('Layer_1', 'Layer_2'\)"),
        ("node/1/op_type", "Logistic", "unknown op_type 'Logistic'"),
        ("node/3/input", ["Pool_1"], "lacks an input"),
        ("node/3/attributes/0", {"name": "alpha", "type": "FLOAT", "i": 1}, "'alpha' of the Gemm node"),
        ("node/3/attributes/0/name", "gamma", "gamma"),
        ("node", None, "expected array, got null at graph.node"),
        ("inputs/0/type/tensor_type/elem_type", 7, "'input' must be float32"),
        ("inputs/0/type/tensor_type/shape/dim", [{"dim_value": 20}], "same batch axis"),
        ("outputs/0/type/tensor_type/shape/dim/1/dim_value", 3, "declared with 3 values.* gives 2"),
    ],
)
def test_a_broken_graph_is_invalid(path, value, cause):
    document = pooled().document()
    put(document["graph"], path, value)
    with pytest.raises(InvalidModelError, match=cause):
        repaired(document)


@pytest.mark.parametrize("word", [-1, 65536, 0.5])
def test_a_float16_word_has_16_bits(word):
    network = LAYOUTS["dense"](float16=True)
    network.weights[0]["int32_data"][0] = word
    with pytest.raises(InvalidModelError, match="not an integer from 0 to 65535"):
        repaired(network.document())


def test_a_stated_opset_must_have_the_operators():
    document = Network(2).dense(2, "Gelu").document() | {"opset_import": [{"version": 18, "domain": ""}]}
    with pytest.raises(InvalidModelError, match="opset 18, which lacks the Gelu node"):
        repaired(document)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("graph/node/1/op_type", "LSTM", "depends on the LSTM node"),
        ("graph/node/1/domain", "vendor", "does not read"),
        ("graph/initializer/0/data_type", 11, "data_type 11"),
        ("opset_import", [{"version": 99, "domain": ""}], "opset 99"),
    ],
)
def test_what_their_exporter_never_writes_is_unsupported(path, value, cause):
    document = pooled().document()
    put(document, path, value)
    with pytest.raises(UnsupportedModelError, match=cause):
        repaired(document)


def test_onnx_in_protobufs_json_is_told_apart(tmp_path):
    path = write(tmp_path / "model.json", MessageToJson(model(w=X)))
    with pytest.raises(UnsupportedModelError, match="protobuf's JSON form"):
        read_neataptic(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pooled().text()[:700], "is truncated"),
        (pooled().text().replace('"float_data": [', '"float_data": [NaN, ', 1), "stops being JSON at byte"),
        (pooled().text().encode().replace(b"conv_l1", b"\xff"), "not UTF-8"),
        ('{"extra": ' + "[" * 100_000, "too deeply"),
    ],
    ids=range(6),
)
def test_a_damaged_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(InvalidModelError, match=cause):
        read_neataptic(write(tmp_path / "model.json", content))


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with write(tmp_path / "model.json", pooled().text()).open("r+b") as file:
        file.truncate(MAX_DOCUMENT_BYTES + 1)
    with pytest.raises(InvalidModelError, match="256 MiB"):
        read_neataptic(tmp_path / "model.json")


def places(value, path=""):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        if not (path.endswith("_data/") and key):
            yield f"{path}{key}"
            yield from places(member, f"{path}{key}/")


ODD_VALUES = [None, 0, 1, -1, 3, 2**70, 1e300, "", "input", "output", "W1", "Reshape", "Concat", [], [""], {}]


@settings(max_examples=500)
@given(st.sampled_from(list(LAYOUTS)), st.booleans(), st.data())
def test_no_change_to_a_file_gives_a_traceback(layout, plain, data):
    document = LAYOUTS[layout](batch=plain, float16=not plain).document()
    put(document, data.draw(st.sampled_from(list(places(document)))), data.draw(st.sampled_from(ODD_VALUES)))
    with suppress(InvalidModelError, UnsupportedModelError):
        assert repaired(document).model.graph.output


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_model_cut_anywhere_is_never_taken_for_other_json(sort_keys):
    header = {"doc_string": "A {graph}", "ir_version": 9}
    text = json.dumps(header | Network(2).dense(1).document(), sort_keys=sort_keys).encode()
    contents = [recognise(text[:size]) for size in range(len(text) + 1)]
    assert Content.OTHER not in contents
    assert set(contents[120:]) == {Content.MODEL}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_large_model_is_known_by_its_head(encoding, sort_keys):
    document = {"author": "me"} if not sort_keys else {}
    text = json.dumps(document | Network(100).dense(100).document(), sort_keys=sort_keys, indent=1)
    assert recognise(text.encode(encoding)[:HEAD_BYTES]) is Content.MODEL


@pytest.mark.parametrize(
    "content",
    [
        {},
        [],
        [{"graph": {"node": [], "initializer": []}}],
        {"hidden_size": 8, "initializer_range": 0.02},
        {"graph": {"node": 3, "initializer": "xavier"}},
        {"graph": {"nodes": list(range(30_000))}},
        {"graph": {"inputs": ["a", "b"], "outputs": ["c"]}},
        {"note": json.dumps(Network(2).dense(1).document())},
        {"model": {"vocab": {"graph": 1, "node": 2, "initializer": 3} | {f"t{n}": n for n in range(9000)}}},
        {"graph": 0, "node": 1, "initializer": 2} | {f"t{n}": n for n in range(9000)},
        None,
        "text",
        0.93,
    ],
    ids=range(13),
)
def test_other_json_is_not_a_model(content):
    assert recognise(json.dumps(content).encode()[:HEAD_BYTES]) is Content.OTHER
