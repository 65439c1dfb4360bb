import json
import shutil
from dataclasses import asdict

import numpy as np
import onnx
import pytest

import assay
import assay.graph
from assay.cli import main
from tests.fleets import save, write
from tests.formats.neataptic.networks import Network
from tests.graph.test_lineage import DECODER
from tests.runtime.inputs.made_up.trials import TREE, model, weights


@pytest.fixture
def inspect(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PREFECT_LOGGING_LEVEL", "WARNING")

    def run(*arguments):
        return main(["inspect", *map(str, arguments)]), *capsys.readouterr()

    return run


def saved(tmp_path, proto):
    save(tmp_path / "source", proto)
    return tmp_path / "source" / "model.onnx"


def test_a_person_sees_each_part(tmp_path, inspect):
    code, out, _ = inspect(saved(tmp_path, model(DECODER, w=weights(4, 4))), "--growing", "past")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0
    assert {
        "cache float[b,past,4]",
        "y float inferred [b,s,4]",
        "MatMul 3, Add 1, Concat 1, Relu 1, Transpose 1",
        "Weights: 1 tensor, 16 elements, 64 bytes",
        "derived past + s axis 1 of keys",
        "requires past + s broadcasts with total",
        "CUDA graph: 2 of 7 nodes capturable, with past, total growing",
        "growing dimension 5 nodes first Concat(keys) (past)",
    } <= set(lines)


def test_the_json_is_the_public_result_and_a_bundle_gives_the_same(tmp_path, inspect):
    path = saved(tmp_path, model(DECODER, w=weights(4, 4)))
    assay.import_model(path, tmp_path / "bundle")
    expected = json.loads(json.dumps(asdict(assay.inspect(path, growing=["past", "b"]))))
    assert expected["weights"] == [{"name": "w", "type": "float[4,4]", "elements": 16, "size": 64}]
    for source in (path, tmp_path / "bundle"):
        _, out, _ = inspect(source, "--json", "--growing", "past", "--growing", "b")
        assert json.loads(out) == expected | {"model": str(source)}
    shutil.rmtree(tmp_path / "bundle" / "private")
    code, _, error = inspect(tmp_path / "bundle")
    assert (code, "weights" in error) == (2, True)


def test_a_neataptic_file_is_shown_as_repaired(tmp_path):
    network = Network(3)
    network.dense(2)
    write(tmp_path / "network.json", network.text().encode())
    found = assay.inspect(tmp_path / "network.json")
    assert {one.op_type for one in found.operators} == {"Gemm", "Tanh", "Identity"}
    assert sum(one.elements for one in found.weights) == 3 * 2 + 2


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(x, order)",
        f"o = Constant<value_ints = {[47110] * 17}>() y = Gather(x, o)",
        "s = Shape(x) m = Mul(s, factor) z = ConstantOfShape(m) f = Cast<to = 1>(factor) y = Add(z, f)",
        "o = ConstantOfShape<value = int64[1] {47110}>(pair) y = Gather(x, o)",
        f"y = {TREE.replace('featureids = [1,', 'featureids = [47110,')}(x)",
    ],
    ids=["initializer", "constant", "shared with data", "fill", "attribute"],
)
def test_no_private_value_shows_even_through_a_shape(tmp_path, inspect, body):
    stored = {"order": np.full(17, 47110), "factor": 47110, "pair": [2]}
    proto = model(f"(float[n,k] x) => (float[] y) {{ {body} }}", **stored)
    assert "4711" in str(assay.graph.infer_lineage(proto))
    proto.doc_string = "4711"
    onnx.helper.set_model_props(proto, {"note": "4711"})
    for flags in ([], ["--json"]):
        code, out, _ = inspect(path := saved(tmp_path, proto), *flags)
        assert (code, "4711" in out.replace(str(path), "")) == (0, False)


def test_pads_that_are_also_measured_still_give_a_shape(tmp_path):
    proto = model(
        "(float[n] x) => (float[] y, int64 s) { u = Unsqueeze(pads, axes) s = Size(u) y = Pad(x, pads) }",
        pads=[1, 2],
        axes=[0],
    )
    shapes = assay.inspect(saved(tmp_path, proto)).lineage.shapes
    assert (shapes["u"], shapes["y"]) == ((1, 2), ("n + 3",))


def test_odd_names_neither_steer_the_terminal_nor_break_the_json(tmp_path, inspect):
    proto = model("(float[QQQ] WWW) => (float[] y) { y = Neg(WWW) }")
    data = proto.SerializeToString().replace(b"QQQ", b"\x1b[m").replace(b"WWW", b"\xff\xfe\xfd")
    write(path := tmp_path / "model.onnx", data)
    code, out, _ = inspect(path)
    assert (code, "\x1b" in out) == (0, False)
    assert len(json.loads(inspect(path, "--json")[1])["inputs"]) == 1


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("absent.onnx", [], "does not exist"),
        ("source", [], "Name a model's file, such as"),
        ("cut.onnx", [], "truncated"),
        ("source/model.onnx", ["--growing", "Past"], "Did you mean 'past'?"),
    ],
)
def test_bad_input_exits_2_with_the_cause(tmp_path, inspect, name, flags, message):
    write(tmp_path / "cut.onnx", saved(tmp_path, model(DECODER, w=weights(4, 4))).read_bytes()[:100])
    code, out, error = inspect(tmp_path / name, *flags)
    assert (code, out, message in error, error.count("\n")) == (2, "", True, 1)
