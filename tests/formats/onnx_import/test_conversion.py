import gc
import json
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from assay.errors import ConversionError, InvalidModelError, StorageError
from assay.formats.onnx_export import export_onnx, structural_difference
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import import conversion as conversion_module
from assay.formats.onnx_import import convert_onnx
from assay.formats.onnx_import.names import assign_ids, request_name
from assay.formats.private_values import PrivateValues
from assay.formats.tensor_files import Encoded, decode_value
from assay.formats.values import Example
from assay.protocol.bundle import read_bundle
from assay.rules.check import check_bundle
from tests.formats.conversion_models import (
    branch,
    choice,
    convert,
    function,
    graph_of,
    model,
    node,
    ports,
    publishable,
    round_trip,
    run,
    saved,
    sparse,
    tensor,
    value,
)

X = np.array([1, 2], np.float32)
ADD = node("Add", ["x", "w"], ["y"])
RELU = node("Relu", ["x"], ["y"])
ID = r"[A-Za-z][A-Za-z0-9_.-]{0,127}"


def linear():
    return model([ADD], [tensor("w", [3, 4])])


def large(elements=8192):
    shape = [elements]
    return model(
        [ADD], [tensor("w", range(elements))], inputs=[value("x", shape)], outputs=[value("y", shape)]
    )


def main_of(conversion):
    return conversion.bundle.request["functions"]["main"]


def test_a_model_without_samples_has_an_example_that_binds_its_weights(tmp_path):
    trip = round_trip(linear(), tmp_path)
    request = trip.bundle.request
    assert (request["name"], request["version"], request["previous"]) == ("m", "r1", None)
    assert request["examples"] == {
        "weights": {
            "entrypoint": "main",
            "inputs": {"x": {"source": {"kind": "none"}}},
            "weights": {"*": {"source": {"kind": "local", "binding": "weights"}}},
        }
    }
    assert load_file(trip.bundle.private / "weights.safetensors")["w"].tolist() == [3, 4]


def test_the_same_model_gives_the_same_bytes_from_any_folder(tmp_path):
    for place in ("one", "two"):
        convert(large(), tmp_path / place).write(tmp_path / place / "bundle")
    one, two = (
        {path.name: path.read_bytes() for path in (tmp_path / place / "bundle").rglob("*") if path.is_file()}
        for place in ("one", "two")
    )
    assert one == two
    assert sorted(one) == ["graph.json", "outline.pb", "weights.safetensors", "workload.json"]


def test_the_documents_do_not_depend_on_where_the_weights_lie(tmp_path):
    onnx.save(large(), tmp_path / "apart.onnx", save_as_external_data=True, location="apart.bin")
    apart = convert_onnx(open_model(tmp_path / "apart.onnx"), name="m")
    assert apart.bundle == convert(large(), tmp_path).bundle


def test_converting_and_comparing_read_no_large_weight(tmp_path, monkeypatch):
    source = saved(large(), tmp_path)
    monkeypatch.setattr(OnnxModel, "external_chunks", lambda *_: pytest.fail("a weight was read"))
    assert structural_difference(source, convert_onnx(source, name="m")) is None


def test_a_structural_constant_in_external_data_comes_inline(tmp_path):
    proto = model([node("Reshape", ["x", "k"], ["y"])], [tensor("k", [2], np.int64)])
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="d.bin")
    convert_onnx(open_model(tmp_path / "m.onnx"), name="m").write(tmp_path / "bundle")
    (tmp_path / "d.bin").unlink()
    export_onnx(read_bundle(tmp_path / "bundle"), tmp_path / "again.onnx")
    assert run(tmp_path / "again.onnx", x=X) == [[1, 2]]


SAMPLE = Example("test_data_set_0", {"x": X + 770}, {"y": X + 880}, {"y": "max_abs <= 0.5"})


def test_samples_are_public_files_with_their_tolerance(tmp_path):
    bundle = round_trip(linear(), tmp_path, examples=[SAMPLE]).conversion.bundle
    reference = bundle.request["examples"]["test_data_set_0"]["outputs"]["y"]
    name = reference["source"]["file"]
    assert reference["tolerance"] == "max_abs <= 0.5"
    assert decode_value(Encoded(bundle.request["files"][name]["format"], bundle.objects[name])).tolist() == [
        881,
        882,
    ]
    assert bundle.request["functions"]["main"]["inputs"]["x"]["private"] is False


def test_unpublished_samples_are_local_values(tmp_path):
    trip = round_trip(linear(), tmp_path, examples=[SAMPLE], publish_samples=False)
    example, local = trip.bundle.request["examples"]["test_data_set_0"], PrivateValues(trip.bundle.private)
    assert list(trip.bundle.objects) == ["graph.json"]
    assert "private" not in main_of(trip.conversion)["inputs"]["x"]
    assert local.find(example["inputs"]["x"]["source"]["binding"]).value().tolist() == [771, 772]
    assert local.find(example["outputs"]["y"]["source"]["binding"]).value().tolist() == [881, 882]


def test_sample_files_differ_in_more_than_letter_case(tmp_path):
    proto = model([node("Add", ["x", "X"], ["y"])], inputs=[value("x"), value("X")])
    examples = [Example(name, {"x": X, "X": X}) for name in ("a b", "a/b", "a_b")]
    bundle = round_trip(proto, tmp_path, examples=examples).bundle
    assert len(bundle.request["examples"]) == 3
    assert len({name.lower() for name in bundle.objects}) == 7


def test_a_sample_for_no_input_is_refused(tmp_path):
    with pytest.raises(ConversionError, match="'z', which is no input"):
        convert(linear(), tmp_path, examples=[Example("e", {"z": X})])


def test_published_weights_need_no_private_folder(tmp_path):
    conversion = round_trip(linear(), tmp_path, publish_weights=True).conversion
    assert main_of(conversion)["weights"]["w"]["private"] is False
    export_onnx(conversion.bundle, tmp_path / "public.onnx")
    assert run(tmp_path / "public.onnx", x=X) == [[4, 6]]


def test_large_published_weights_lie_in_a_file_that_goes_with_the_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion_module, "_MAX_WEIGHTS_IN_MEMORY", 100)
    bundle = convert(large(), tmp_path, publish_weights=True).bundle
    gc.collect()
    path = bundle.objects["weights.safetensors"]
    assert load_file(path)["w"][-1] == 8191
    del bundle
    gc.collect()
    assert not path.parent.exists()


def test_old_initializers_among_the_inputs_are_no_data_ports(tmp_path):
    inputs = [value("w", ["n"]), value("k", [1], TensorProto.INT64), value("x")]
    nodes = [node("Add", ["x", "w"], ["t"]), node("Reshape", ["t", "k"], ["y"])]
    proto = model(nodes, [tensor("k", [2], np.int64), tensor("w", [3, 4])], inputs=inputs, ir=3, opset=8)
    trip = round_trip(proto, tmp_path)
    assert (list(main_of(trip.conversion)["inputs"]), ports(trip.conversion)) == (["x"], {"w": "float[2]"})
    assert (trip.bare.ir_version, trip.bare.graph.input) == (3, proto.graph.input)
    assert trip.run_document(x=X) == [[4, 6]]


def test_a_sample_may_replace_a_default_which_export_keeps(tmp_path):
    proto = model([ADD], [tensor("w", [3, 4])], inputs=[value("x"), value("w")])
    trip = round_trip(proto, tmp_path, examples=[Example("e", {"x": X, "w": X + 990})])
    binding = trip.bundle.request["examples"]["e"]["weights"]["w"]["source"]["binding"]
    assert PrivateValues(trip.bundle.private).find(binding).value().tolist() == [991, 992]
    assert (X + 990).tobytes() not in publishable(trip.conversion)
    assert run(trip.bare, x=X) == [[4, 6]]


def test_the_long_name_of_the_default_domain_is_the_default_domain(tmp_path):
    proto = model([node("Constant", [], ["w"], value_float=2.0, domain="ai.onnx"), ADD])
    proto.opset_import.add(domain="ai.onnx", version=20)
    trip = round_trip(proto, tmp_path)
    operators = trip.bundle.request["operators"].values()
    assert {(entry["domain"], entry["opset"], entry["semantics"]) for entry in operators} == {
        ("", 20, "onnx")
    }
    assert trip.run_document(x=X) == [[3, 4]]


@pytest.mark.parametrize(
    ("domain", "op_type", "opset"),
    [
        ("com.microsoft", "Gelu", 21),
        ("", "SimplifiedLayerNormalization", 21),
        ("", "LayerNormalization", 11),
        ("", "Relu", 999),
        ("a vendor", "Box/Filter", 21),
    ],
)
def test_an_operator_that_onnx_does_not_define_is_an_explicit_unknown(domain, op_type, opset, tmp_path):
    proto = model(
        [node(op_type, ["x"], ["y"], domain=domain)], domains=[domain] if domain else [], opset=opset
    )
    request = round_trip(proto, tmp_path).bundle.request
    (operator,) = request["operators"].values()
    assert op_type in request["knowledge"][operator["semantics"]["unknown"]]["question"]


def test_nodes_out_of_order_are_sorted_with_a_warning(tmp_path):
    proto = choice(branch([node("Neg", ["t"], ["r"])]), branch([node("Abs", ["t"], ["r"])]))
    proto.graph.node.extend([node("Add", ["x", "w"], ["t"]), node("Constant", [], ["w"], value_float=2.0)])
    trip = round_trip(proto, tmp_path)
    assert [made.op_type for made in trip.bare.graph.node] == ["Constant", "Add", "If"]
    assert "topological order" in trip.conversion.warnings[0]


def test_a_cycle_is_left_for_the_check_to_report(tmp_path):
    proto = model([node("Add", ["x", "t"], ["y"]), node("Relu", ["y"], ["t"])])
    assert [found.code for found in check_bundle(convert(proto, tmp_path).bundle).findings] == ["GRAPH.CYCLE"]


def test_stale_and_repeated_value_types_do_not_spoil_the_bundle(tmp_path):
    stated = [value("t", [7]), value("t", [2]), value("y", ["n"]), value("w", [9]), value("gone")]
    nodes = [node("Add", ["x", "w"], ["t"]), node("Relu", ["t"], ["y"])]
    proto = model(nodes, [tensor("w", [1, 2])], outputs=[value("y"), value("w", ["n"])], value_info=stated)
    trip = round_trip(proto, tmp_path)
    assert graph_of(trip.conversion)["graph"]["values"] == [{"name": "t", "type": "float[2]"}]
    assert trip.bare.graph.output == proto.graph.output


def test_a_function_may_lean_on_the_opsets_of_the_model(tmp_path):
    called = function("F", ["a"], [node("Relu", ["a"], ["out"])])
    del called.opset_import[:]
    proto = model([node("F", ["x"], ["y"], domain="local")], functions=[called], domains=["local"])
    assert round_trip(proto, tmp_path).run_document(x=-X) == [[0, 0]]


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n", None])
UNRANKED = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SCALAR = helper.make_tensor_type_proto(TensorProto.FLOAT, [])


@pytest.mark.parametrize("publish_samples", [True, False])
@pytest.mark.parametrize(
    ("declared", "spelled", "sample"),
    [
        (UNRANKED, {"elem": "float"}, X),
        (onnx.TypeProto(), {"proto": "?"}, X.astype(ml_dtypes.bfloat16)),
        (helper.make_sequence_type_proto(UNRANKED), {"proto": "seq(tensor(float))"}, [X, X]),
        (helper.make_optional_type_proto(FLOATS), {"proto": "optional(float[n,?])"}, None),
        (
            helper.make_map_type_proto(TensorProto.STRING, SCALAR),
            {"proto": "map(string,float[])"},
            {"a": X[0, ...]},
        ),
        (
            helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2]),
            {"proto": "sparse_tensor(float[2])"},
            X,
        ),
        (onnx.TypeProto(opaque_type={"domain": "a.b", "name": "C"}), {"proto": "opaque(a.b,C)"}, X),
    ],
)
def test_any_type_may_stand_at_the_boundary(declared, spelled, sample, publish_samples, tmp_path):
    x, y = (onnx.ValueInfoProto(name=name, type=declared if declared.ByteSize() else None) for name in "xy")
    proto = model([node("Op", ["x"], ["y"], domain="vendor")], inputs=[x], outputs=[y], domains=["vendor"])
    examples = [Example("e", {"x": sample}, {"y": sample})]
    trip = round_trip(proto, tmp_path, examples=examples, publish_samples=publish_samples)
    assert graph_of(trip.conversion)["graph"]["inputs"] == [{"name": "x", "type": spelled}]
    assert (trip.bare.graph.input[:], trip.bare.graph.output[:]) == ([x], [y])


def test_dimensions_stay_apart_and_come_back(tmp_path):
    shape = [
        "batch size",
        "batch_size",
        "batch-size",
        "n + 1",
        "?",
        "3",
        "größe",
        "x" * 200,
        -1,
        -1,
        "negative_0",
    ]
    proto = model([RELU], inputs=[value("x", [*shape, 0, None])], outputs=[value("y", shape[::-1])])
    trip = round_trip(proto, tmp_path)
    extents = main_of(trip.conversion)["inputs"]["x"]["type"][6:-1].split(",")
    assert len(set(extents)) == len(extents)
    assert (extents[1], extents[-2:]) == ("batch_size", ["0", "?"])
    assert (trip.bare.graph.input, trip.bare.graph.output) == (proto.graph.input, proto.graph.output)


def test_names_that_would_tidy_to_one_id_stay_apart(tmp_path):
    names = ["a/b", "a:b", "a_b", "a_b_2", "0", "*", "é", "ü", "n" * 300, "m" + "n" * 300]
    weights = [tensor(f"{name}!", [index, 0]) for index, name in enumerate(names)]
    added = node("Sum", [*names, *(weight.name for weight in weights)], ["out/0"])
    trip = round_trip(
        model([added], weights, inputs=list(map(value, names)), outputs=[value("out/0")]), tmp_path
    )
    main = main_of(trip.conversion)
    assert len({*main["inputs"], *main["weights"]}) == 20
    assert "a_b" not in main["body"]["inputs"]
    assert trip.run_document(**dict.fromkeys(names, X)) == [[55, 20]]


def test_text_that_is_not_utf8_comes_back(tmp_path):
    made = node(
        "Op", ["in@1", "w@2"], ["bytes:y"], "node@3", domain="vendor", mode=b"\xfe\0", tags=["bytes:%41"]
    )
    inputs, outputs = [value("in@1", ["dim@4"])], [value("bytes:y")]
    proto = model([made], [tensor("w@2", [1])], inputs=inputs, outputs=outputs, domains=["vendor"])
    proto = onnx.ModelProto.FromString(re.sub(rb"@([1-4])", b"\xe9\\1", proto.SerializeToString()))
    trip = round_trip(proto, tmp_path, examples=[Example("e", {b"in\xe91": X}, {"bytes:y": X})])
    assert trip.bare.graph == proto.graph


@given(
    st.lists(st.text(st.characters(), max_size=150) | st.text("aA_/.-0", max_size=4), unique=True, max_size=6)
)
def test_different_texts_give_different_ids(texts):
    texts = list({*texts, *map(request_name, texts)})
    for ids in (list(map(request_name, texts)), list(assign_ids(texts, "input").values())):
        assert len(set(ids)) == len(texts)
        assert all(re.fullmatch(ID, name) for name in ids)


def test_the_name_of_a_request_is_stored_data():
    assert request_name("model.onnx") == "model.onnx"
    # The first 24 digits that sha256sum gives for the path.
    assert request_name("search/model.onnx") == "search_model.onnx-ae5404a09908c1f46aa0e783"


def with_weight(**fields):
    return model([ADD], [TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [2]} | fields)])


def with_attribute(*attributes):
    proto = model([RELU])
    proto.graph.node[0].attribute.extend(attributes)
    return proto


SHORT_SLICE = [{"key": "location", "value": "model.onnx"}, {"key": "length", "value": "4"}]


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (with_weight(raw_data=b"1234"), "has 4 bytes, and its shape .2. needs 8"),
        (with_weight(raw_data=bytes(20000)), "has 20,000 bytes"),
        (with_weight(float_data=[1]), "has 1 numbers"),
        (with_weight(data_location=TensorProto.EXTERNAL, external_data=SHORT_SLICE), "has 4 bytes"),
        (with_weight(dims=[-2]), "impossible shape"),
        (with_weight(dims=[2**40, 2**40]), "impossible shape"),
        (with_weight(data_type=TensorProto.FLOAT6E2M3), "float6e2m3, which the protocol does not have"),
        (with_weight(data_type=99), "number 99"),
        (with_weight(name=""), "has no name"),
        (
            model([ADD], [tensor("w", [1])], sparse_initializer=[sparse("w", [2], [0], [1])]),
            "Two initializers are called 'w'",
        ),
        (model([node("Op", ["x"], ["y"], domain="vendor")]), "vendor, and the model imports no opset"),
        (model([RELU], opset=-1), "impossible opset"),
        (with_attribute(onnx.AttributeProto(name="a")), "no type and no value"),
        (with_attribute(*[helper.make_attribute("a", 1)] * 2), "the name of another"),
    ],
)
def test_a_model_that_cannot_be_stated_says_why(proto, cause, tmp_path):
    with pytest.raises(ConversionError, match=cause):
        convert(proto, tmp_path)


def test_a_model_cut_short_before_writing_leaves_no_bundle(tmp_path):
    conversion = convert(large(), tmp_path)
    (tmp_path / "model.onnx").write_bytes(bytes(100))
    with pytest.raises(InvalidModelError, match="ends inside the tensor 'w'"):
        conversion.write(tmp_path / "bundle")
    assert [path for path in (tmp_path / "bundle").rglob("*") if path.is_file()] == []


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(StorageError, match="cannot be written"):
        convert(linear(), tmp_path).write(tmp_path / "model.onnx")


def test_the_documents_fit_the_published_schemas(shared, tmp_path):
    import jsonschema_rs

    sequence = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)
    nodes = [node("Op", ["x", "w"], ["y"], domain="vendor", table=tensor("", [-0.0]))]
    proto = model(
        nodes, [tensor("w", [1])], inputs=[value("x", None)], outputs=[sequence], domains=["vendor"]
    )
    conversion = convert(proto, tmp_path, examples=[SAMPLE])
    for name, document in (("workload", conversion.bundle.request), ("graph", graph_of(conversion))):
        schema = json.loads((shared / "spec" / f"{name}.schema.json").read_text())
        assert [error.message for error in jsonschema_rs.iter_errors(schema, document)] == []


def test_an_initializer_that_hides_an_outer_value_gets_a_warning(tmp_path):
    reading = branch([node("Add", ["x", "w"], ["r"])])
    nested = node("If", ["c"], ["r"], then_branch=reading, else_branch=branch([], [tensor("r", [0, 0])]))
    nested.output[0] = "picked"
    hiding = branch([nested], [tensor("w", [10, 20])], output="picked")
    trip = round_trip(choice(hiding, reading, [node("Neg", ["x"], ["w"])]), tmp_path)
    assert "has the name of an outer value: 'w'" in trip.conversion.warnings[0]
    assert trip.run_document(x=X, c=np.array(True)) == [[11, 22]]
    assert trip.run_document(x=X, c=np.array(False)) == [[0, 0]]
