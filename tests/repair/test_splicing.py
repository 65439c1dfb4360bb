import numpy as np
import onnx
import pytest
from onnx import version_converter

from assay.fidelity.repair.work import divided, write_choice
from assay.fidelity.side_by_side import Call
from assay.formats.values import Example
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.target import Target
from tests.repair.cases import output_of, sqnr_db
from tests.variants.networks import NETWORKS, ROWS, W, converted, network, variant


def split(folder, baseline, candidate, inputs):
    models = {}
    for role, proto in {"baseline": baseline, "candidate": candidate}.items():
        onnx.save(proto, folder / f"{role}.onnx")
        models[role] = OnnxFile(folder / f"{role}.onnx", Target())
    return divided(models, Call("x", models["baseline"].described(Example("x", inputs)), "baseline"))


def restoring(folder, found, names=None):
    """The file in which those nodes are restored, or all that have few bits."""
    parts = enumerate(found.division.parts)
    chosen = (at for at, one in parts if (one.is_narrow if names is None else set(one.nodes) & set(names)))
    write_choice(found, frozenset(chosen), path := folder / "spliced.onnx")
    onnx.checker.check_model(path)
    return path


def operators_in(model):
    return sorted(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("convolutional", "QDQ by channel"),
        ("convolutional", "operators"),
        ("convolutional", "dynamic"),
        ("attention", "float16"),
        ("attention", "operators"),
        ("attention", "4 bits with tables"),
        ("dense", "4 bits as QDQ"),
        ("dense", "NF4"),
        ("branched", "dynamic"),
        ("looped", "float16"),
        ("recurrent", "dynamic"),
    ],
)
def test_no_part_gives_the_candidate_and_all_give_the_baseline(tmp_path, name, form):
    baseline, candidate, inputs = network(name), variant(name, form), NETWORKS[name][1]
    found = split(tmp_path, baseline, candidate, inputs)
    for names, expected in (((), candidate), (None, baseline)):
        path = restoring(tmp_path, found, names)
        assert operators_in(onnx.load(path)) == operators_in(expected)
        np.testing.assert_array_equal(output_of(path, inputs), output_of(expected, inputs))


@pytest.mark.parametrize("form", ["QDQ", "operators"])
def test_restored_neighbours_have_no_rounding_between_them_and_the_others_keep_theirs(tmp_path, form):
    found = split(tmp_path, network(), variant("dense", form), {"x": ROWS})
    model = onnx.load(restoring(tmp_path, found, ["second", "bias1"]))
    nodes = {node.name: node for node in model.graph.node}
    assert nodes["bias1"].input[0] == nodes["second"].output[0]
    (reader,) = (node for node in model.graph.node if nodes["bias1"].output[0] in node.input)
    (source,) = (node for node in model.graph.node if nodes["second"].input[0] in node.output)
    assert (source.op_type, reader.op_type) == ("DequantizeLinear", "QuantizeLinear")
    assert "w1_quantized" not in {one.name for one in model.graph.initializer}


def test_nodes_of_an_older_opset_are_converted(tmp_path):
    baseline = network(
        "(float[N,32] x) => (float[N,32] y) { [first] a = MatMul(x, w0)  [mean] m = ReduceMean<axes=[1]>(a)"
        "[centre] c = Sub(a, m)  [second] y = MatMul(c, w1) }"
    )
    candidate = converted("float16", version_converter.convert_version(baseline, 21))
    found = split(tmp_path, baseline, candidate, {"x": ROWS})
    assert found.division.nodes_of(frozenset(range(4))) == ("first", "mean", "centre", "second")
    assert sqnr_db(restoring(tmp_path, found), baseline) > 100


def test_a_scale_that_was_moved_between_layers_is_never_cut(tmp_path):
    scale = np.float32(2.0) ** (np.arange(32) % 5)
    moved = network(w0=W["w0"] * scale, b0=W["b0"] * scale, w1=W["w1"] / scale[:, None])
    found = split(tmp_path, network(), converted("dynamic by channel", moved), {"x": ROWS})
    assert ("first", "bias0", "relu", "second") in [part.nodes for part in found.division.parts]
    for name in ("first", "second", "third"):
        assert sqnr_db(restoring(tmp_path, found, [name]), network()) > 15


def test_renamed_nodes_and_ports_are_followed(tmp_path):
    candidate, names = variant("dense", "QDQ"), {"": ""}
    graph = candidate.graph
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for values in (node.input, node.output):
            values[:] = [names.setdefault(name, f"v{len(names)}") for name in values]
    for one in (*graph.initializer, *graph.value_info, *graph.input, *graph.output):
        one.name = names.get(one.name, one.name)
    path = restoring(tmp_path, split(tmp_path, network(), candidate, {"x": ROWS}))
    assert [one.name for one in onnx.load(path).graph.output] == [names["y"]]
    np.testing.assert_array_equal(output_of(path, {names["x"]: ROWS}), output_of(network(), {"x": ROWS}))


def test_a_quantizer_that_stands_before_a_reshape_goes_with_the_layer_after_it(tmp_path):
    text = "(float[N,32] x) => (float[N,32] y) { [first] a = MatMul(x, w0) %s [second] y = MatMul(f, %s) }"
    baseline = network(text % ("[flat] f = Flatten(a)", "w1"))
    quantizers = """step = Constant<value_float=0.05>()  zero = Constant<value=int8 {0}>()
        q = QuantizeLinear(a, step, zero)  d = DequantizeLinear(q, step, zero)  [flat] f = Flatten(d)
        codes = QuantizeLinear(w1, step, zero)  weight = DequantizeLinear(codes, step, zero)"""
    found = split(tmp_path, baseline, network(text % (quantizers, "weight")), {"x": ROWS})
    assert [part.nodes for part in found.division.parts if part.is_narrow] == [("second",)]
    assert operators_in(onnx.load(restoring(tmp_path, found, ["second"]))) == operators_in(baseline)
