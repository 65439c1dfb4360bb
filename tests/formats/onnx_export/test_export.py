import io
import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import save, save_file

from assay.errors import ConversionError, MissingValueError, StorageError
from assay.formats.onnx_export import export_onnx, model_file
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.hashing import digest_bytes
from tests.formats.conversion_models import (
    constant,
    convert,
    graph_of,
    model,
    node,
    run,
    sparse,
    tensor,
    value,
)

X = np.array([1, 2], np.float32)
W = np.array([10, 20], np.float32)


def written(source=None, objects=None, format="bytes/application/octet-stream", key="gain"):
    """A bundle as a person would write it: y = x * gain + [0.5, 0.25]."""
    bias = {"name": "b", "type": "float[2]", "bytes": 8, "external": None, "values": [0.5, 0.25]}
    graph = {
        "kind": "runlocal.graph",
        "protocol_version": "3.0",
        "operator_system": {"kind": "onnx", "opsets": [{"domain": "", "version": 18}]},
        "producer": {"name": "editor", "version": "1"},
        "graph": {
            "name": "",
            "inputs": [{"name": "layer/w", "type": "float[2]"}, {"name": "x", "type": "float[N]"}],
            "outputs": [{"name": "y", "type": "float[N]"}],
            "initializers": [bias],
            "values": [],
            "nodes": [
                {
                    "name": "",
                    "operator": "times",
                    "inputs": ["x", "layer/w"],
                    "outputs": ["t"],
                    "attributes": {},
                },
                {"name": "", "operator": "plus", "inputs": ["t", "b"], "outputs": ["y"], "attributes": {}},
            ],
        },
        "functions": [],
    }
    operator = {"kind": "onnx", "domain": "", "opset": 18, "semantics": "onnx", "uses": 1}
    files = {
        name: {"role": "sample", "format": format, "size_bytes": len(data), "digest": digest_bytes(data)}
        for name, data in (objects or {}).items()
    }
    example = {"entrypoint": "run", "inputs": {"x": {"source": {"kind": "none"}}}}
    request = {
        "kind": "runlocal.workload",
        "protocol_version": "5.1",
        "name": "scale",
        "version": "r1",
        "previous": None,
        "source": {"name": "scale", "version": "1", "coverage": {"kind": "complete"}},
        "files": files | {"g.json": {"role": "model", "format": "json", "content": graph}},
        "functions": {
            "f": {
                "inputs": {"x": {"type": "float[N]"}},
                "outputs": {"y": "float[N]"},
                "weights": {"*": {"private": False}, "gain": {"type": "float[2]"}},
                "body": {"kind": "graph", "graph": "g.json", "weights": {"gain": {"graph_input": "layer/w"}}},
            }
        },
        "entrypoints": {"run": {"function": "f"}},
        "operators": {"times": operator | {"op_type": "Mul"}, "plus": operator | {"op_type": "Add"}},
        "examples": {"a": example, "b": example | {"weights": {key: {"source": source or {"kind": "none"}}}}},
    }
    return Bundle(request, objects or {})


def exported(bundle, folder, **options):
    export_onnx(bundle, folder / "out.onnx", **options)
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return run(folder / "out.onnx", x=X)


def saved_by(write, *arrays, **named):
    write(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


FILE = {"kind": "file", "file": "w"}
SAFETENSORS = "bytes/application/x-safetensors"


def with_raw_weight():
    return written(FILE, {"w": W.tobytes()})


@pytest.mark.parametrize(
    "bundle",
    [
        with_raw_weight(),
        written(FILE, {"w": saved_by(np.save, W.astype(">f4"))}),
        written(FILE, {"w": tensor("any", W).SerializeToString()}, "onnx/TensorProto@1.24.0"),
        written(FILE | {"key": "k"}, {"w": saved_by(np.savez_compressed, k=W)}),
        written(FILE | {"key": "k"}, {"w": save({"k": W})}, SAFETENSORS, "/functions/f/weights/gain"),
        written(FILE, {"w": save({"gain": W})}, SAFETENSORS, "*"),
    ],
)
def test_a_written_bundle_exports_with_weights_from_any_file(bundle, tmp_path):
    assert exported(bundle, tmp_path) == [[10.5, 40.25]]


def test_a_local_weight_and_a_named_example(tmp_path):
    request = written({"kind": "local", "binding": "tuned"}).request
    request["examples"]["a"]["weights"] = {"*": {"source": {"kind": "local", "binding": "base"}}}
    save_file({"gain": W}, tmp_path / "base.safetensors")
    np.save(tmp_path / "tuned.npy", -W)
    assert exported(Bundle(request, {}, tmp_path), tmp_path) == [[10.5, 40.25]]
    assert exported(Bundle(request, {}, tmp_path), tmp_path, example="b") == [[-9.5, -39.75]]


def test_a_generated_weight_needs_a_generator(tmp_path):
    bundle = written({"kind": "generated", "generator": "fixed", "version": "1", "seed": 0, "value": 3})
    with pytest.raises(MissingValueError, match="gain is generated"):
        exported(bundle, tmp_path)
    result = exported(
        bundle, tmp_path, generate=lambda source, shape, dtype, _: np.full(shape, source.value, dtype)
    )
    assert result == [[3.5, 6.25]]


def test_a_constant_supplies_a_weight_and_a_slice_an_initializer(tmp_path):
    bundle = written({"kind": "constant", "constant": "c"}, {"w": W.tobytes(), "d": b"pad" + X.tobytes()})
    request = bundle.request
    request["constants"] = {"c": {"type": "float[2]", "source": FILE}}
    request["functions"]["f"]["body"]["external_data"] = [{"location": "../any key", "file": "d"}]
    part = {"location": "../any key", "offset": 3, "length": 8, "encoding": "little_endian"}
    bias_of(request).update(values=None, external=part)
    assert exported(bundle, tmp_path) == [[11, 42]]


def graph_in(request):
    return request["files"]["g.json"]["content"]


def bias_of(request):
    return graph_in(request)["graph"]["initializers"][0]


def second_function(request):
    request["functions"]["g"] = request["functions"]["f"]
    request["entrypoints"]["other"] = {"function": "g"}


SCHEME = {
    "kind": "onnx_affine",
    "domain": "",
    "opset": 18,
    "quantize_schema_version": 13,
    "dequantize_schema_version": 13,
    "code_type": "uint8",
    "granularity": {"kind": "per_tensor"},
}
DYNAMIC = {"kind": "dynamic", "rule": "onnx_dynamic_quantize_linear", "schema_version": 11}
SLICE = {"location": "nowhere", "offset": 0, "length": 8, "encoding": "little_endian"}

REFUSALS = {
    "kind black_box": lambda r: r["functions"]["f"].update(
        body={"kind": "black_box", "binding": "b", "version": "v"}
    ),
    "Torch operators": lambda r: graph_in(r).update(operator_system={"kind": "torch", "environment": "e"}),
    "quantization overlay": lambda r: r["functions"]["f"].update(
        quantization={"values": {"t": {"scheme": SCHEME, "parameters": DYNAMIC}}}
    ),
    "entrypoints of one function": second_function,
    "no ONNX operator 'plus'": lambda r: r["operators"].pop("plus"),
    "has 1 values, and needs 2": lambda r: bias_of(r).update(values=[1]),
    "no int8": lambda r: bias_of(r).update(type="int8[2]", values=[1, 128]),
    "no int64": lambda r: bias_of(r).update(type="int64[2]"),
    "no string": lambda r: bias_of(r).update(type="string[2]"),
    "shape of numbers": lambda r: bias_of(r).update(type="float[N]"),
    "either values or": lambda r: bias_of(r).update(values=None),
    "does not list": lambda r: bias_of(r).update(values=None, external=SLICE),
    "no ONNX type": lambda r: graph_in(r)["graph"]["outputs"][0].update(
        type={"proto": "seq(" * 99 + ")" * 99}
    ),
    "bound to no input": lambda r: r["functions"]["f"]["body"].pop("weights"),
    "do not fit the type": lambda r: r["functions"]["f"]["weights"]["gain"].update(type="float[3]"),
    "objects/w is truncated": lambda r: r["files"]["w"].update(format=SAFETENSORS),
    "cannot be exported": lambda r: r.pop("entrypoints"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bundle_that_is_no_onnx_model_says_why_and_writes_nothing(cause, tmp_path):
    bundle = with_raw_weight()
    REFUSALS[cause](bundle.request)
    with pytest.raises(ConversionError, match=cause):
        export_onnx(bundle, tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == []


def stored_elsewhere():
    request = with_raw_weight().request
    request["files"]["w"]["location"] = {"kind": "stored"}
    return Bundle(request)


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [
        (written(), "No example supplies the weight gain"),
        (written({"kind": "local", "binding": "w"}), "no private/w.npy"),
        (written(FILE, {"w": save({"other": W})}, SAFETENSORS, "*"), "no tensor 'gain'"),
        (stored_elsewhere(), "not at hand"),
    ],
)
def test_a_missing_weight_is_named(bundle, cause, tmp_path):
    with pytest.raises(MissingValueError, match=cause):
        export_onnx(bundle, tmp_path / "out.onnx")


def test_a_weight_of_another_type_is_refused(tmp_path):
    with pytest.raises(ConversionError, match=r"gain is float\[2\], and its source holds double\[1,2\]"):
        exported(written(FILE, {"w": saved_by(np.save, np.ones((1, 2)))}), tmp_path)


def test_a_target_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(StorageError, match="cannot be written"):
        export_onnx(with_raw_weight(), tmp_path)


@pytest.fixture
def imported(tmp_path):
    nodes = [constant("c", [1, 1]), node("Sum", ["x", "w", "s", "c"], ["y"], doc_string="adds")]
    proto = model(nodes, [tensor("w", [3, 4])], sparse_initializer=[sparse("s", [5], [1], [2])])
    proto.metadata_props.add(key="licence", value="MIT")
    conversion = convert(proto, tmp_path)
    conversion.write(tmp_path / "bundle")
    return read_bundle(tmp_path / "bundle"), graph_of(conversion)


def with_graph(bundle, graph):
    request = json.loads(json.dumps(bundle.request))
    request["files"]["graph.json"] = {"role": "model", "format": "json", "content": graph}
    return Bundle(request, {}, bundle.private)


def test_new_weights_go_into_the_old_places(imported, tmp_path):
    bundle, _ = imported
    save_file(
        {"w": W, "s": np.array([100, 0], np.float32), "c.value": -X}, bundle.private / "weights.safetensors"
    )
    export_onnx(bundle, tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", x=X) == [[110, 20]]
    assert onnx.load(tmp_path / "out.onnx").graph.node[1].doc_string == "adds"


@pytest.mark.parametrize(("inputs", "expected"), [(["x", "w", "s"], [4, 11]), (["x", "c.value"], [2, 3])])
def test_an_edited_graph_wins_over_the_outline_and_keeps_the_metadata(imported, inputs, expected, tmp_path):
    bundle, graph = imported
    graph["graph"]["nodes"][1]["inputs"] = inputs
    export_onnx(with_graph(bundle, graph), tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", x=X) == [expected]
    assert onnx.load(tmp_path / "out.onnx").metadata_props[0].value == "MIT"


@pytest.mark.parametrize("content", [b"", b"\xff\xff"])
def test_a_corrupt_outline_is_not_passed_over(imported, content, tmp_path):
    bundle, _ = imported
    (bundle.private / "outline.pb").write_bytes(content)
    with pytest.raises(ConversionError, match=r"outline\.pb is corrupt"):
        export_onnx(bundle, tmp_path / "out.onnx")


def test_a_model_over_the_limit_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 5000)
    ramp = np.arange(1000, dtype=np.float32)
    nodes = [constant("c", ramp), node("Sum", ["x", "w", "c"], ["y"])]
    proto = model(nodes, [tensor("w", 2 * ramp)], inputs=[value("x", [1])], outputs=[value("y", [1000])])
    convert(proto, tmp_path).write(tmp_path / "bundle")
    export_onnx(read_bundle(tmp_path / "bundle"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    assert (tmp_path / "out.onnx.data").stat().st_size == 4096 + 4000
    assert run(tmp_path / "out.onnx", x=X[:1]) == [(3 * ramp + 1).tolist()]
