import struct

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

from assay.formats.onnx_import.request import GRAPH_FILE
from assay.rules.check import check_bundle
from tests.formats.conversion_models import (
    branch,
    choice,
    constant,
    convert,
    function,
    graph_of,
    model,
    node,
    ports,
    publishable,
    referring,
    round_trip,
    run,
    sparse,
    tensor,
    value,
)

SECRET = 1234.5625
X = np.array([1, 2], np.float32)
ADD = node("Add", ["x", "w"], ["y"])
INNER_ADD = node("Add", ["x", "w"], ["r"])
PASS_ON = branch([node("Identity", ["x"], ["r"])])


def assert_hidden(conversion, number=SECRET):
    public = publishable(conversion)
    assert struct.pack("<f", number) not in public
    assert str(number).encode() not in public


def in_function(w):
    inner = function("Inner", ["a", "unused"], [constant("w", [w, 1]), node("Add", ["a", "w"], ["out"])])
    outer = function("Outer", ["a"], [node("Inner", ["a"], ["out"], domain="local")])
    return model([node("Outer", ["x"], ["y"], domain="local")], functions=[outer, inner], domains=["local"])


def in_branch_of_function(w):
    pick = node(
        "If", ["c"], ["out"], then_branch=branch([INNER_ADD], [tensor("w", [w, 1])]), else_branch=PASS_ON
    )
    called = function("F", ["x"], [constant("c", True, bool), pick])
    return model([node("F", ["x"], ["y"], domain="local")], functions=[called], domains=["local"])


def as_fill(w):
    fill = node("ConstantOfShape", ["shape"], ["w"], value=tensor("", [w]))
    return model([node("Shape", ["x"], ["shape"]), fill, ADD])


HIDING_PLACES = {
    "initializer": lambda w: model([ADD], [tensor("w", [w, 1])]),
    "one element": lambda w: model([ADD], [tensor("w", [w])]),
    "scalar": lambda w: model([ADD], [tensor("w", w)]),
    "float_data": lambda w: model([ADD], [helper.make_tensor("w", TensorProto.FLOAT, [2], [w, 1])]),
    "unused": lambda w: model([node("Relu", ["x"], ["y"])], [tensor("w", w)]),
    "output": lambda w: model([], [tensor("y", [w, 1])]),
    "exponent": lambda w: model([node("Pow", ["x", "w"], ["y"])], [tensor("w", w)]),
    "sparse": lambda w: model([ADD], sparse_initializer=[sparse("w", [w], [1], [2])]),
    "Constant": lambda w: model([constant("w", [w, 1]), ADD]),
    "Constant as output": lambda w: model([constant("y", [w, 1])]),
    "value_float": lambda w: model([node("Constant", [], ["w"], value_float=w), ADD]),
    "value_floats": lambda w: model([node("Constant", [], ["w"], value_floats=[w, 1.0]), ADD]),
    "sparse_value": lambda w: model(
        [node("Constant", [], ["w"], sparse_value=sparse("", [w], [[1]], [2])), ADD]
    ),
    "fill": as_fill,
    "captured": lambda w: choice(branch([INNER_ADD]), PASS_ON, initializers=[tensor("w", [w, 1])]),
    "siblings of one name": lambda w: choice(
        branch([INNER_ADD], [tensor("w", [w, 1])]), branch([INNER_ADD], [tensor("w", [3, 4])])
    ),
    "hiding an outer name": lambda w: choice(
        branch([INNER_ADD], [tensor("w", [w, 1])]), PASS_ON, before=[node("Neg", ["x"], ["w"])]
    ),
    "output of a branch": lambda w: choice(branch([], [tensor("r", [w, 1])]), PASS_ON),
    "Constant in a branch": lambda w: choice(branch([constant("w", [w, 1]), INNER_ADD]), PASS_ON),
    "sparse in a branch": lambda w: choice(
        branch([INNER_ADD], sparse_initializer=[sparse("w", [w], [0], [2])]), PASS_ON
    ),
    "nested function": in_function,
    "branch of a function": in_branch_of_function,
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_weight_becomes_a_private_port_wherever_it_lies(place, tmp_path):
    proto = HIDING_PLACES[place](SECRET)
    trip = round_trip(proto, tmp_path)
    assert trip.conversion.withheld == frozenset()
    assert ports(trip.conversion)
    assert_hidden(trip.conversion)
    for flag in [{"c": np.array(True)}, {"c": np.array(False)}] if len(proto.graph.input) == 2 else [{}]:
        expected = run(proto, x=X, **flag)
        assert trip.run_document(x=X, **flag) == expected
        assert run(trip.bare, x=X, **flag) == expected


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_retraining_keeps_the_contract_digest(place, tmp_path):
    before, after = HIDING_PLACES[place](SECRET), HIDING_PLACES[place](0.25)
    after.model_version, after.producer_version, after.doc_string = 2, "9.9", "second epoch"
    digests = {check_bundle(convert(proto, tmp_path).bundle).contract_digest for proto in (before, after)}
    assert len(digests) == 1
    assert None not in digests


def test_quantization_codes_scales_and_zero_points_are_weights(tmp_path):
    stored = [tensor("codes", [3, -4], np.int8), tensor("scale", SECRET), tensor("zero", 7, np.int8)]
    proto = model([node("DequantizeLinear", ["codes", "scale", "zero"], ["w"]), ADD], stored)
    conversion = round_trip(proto, tmp_path).conversion
    assert ports(conversion) == {"codes": "int8[2]", "scale": "float[]", "zero": "int8[]"}
    assert graph_of(conversion)["graph"]["initializers"] == []


def integers(name, elements):
    return tensor(name, elements, np.int64)


IDS = [value("x", (2,), TensorProto.INT64)]
ANY = [helper.make_empty_tensor_value_info("y")]


@pytest.mark.parametrize(
    ("nodes", "private"),
    [
        ([node("Reshape", ["x", "k"], ["y"])], False),
        ([node("Gather", ["x", "k"], ["y"])], False),
        ([node("Unsqueeze", ["x", "k"], ["y"])], False),
        (
            [node("Shape", ["x"], ["s"]), node("Mul", ["s", "k"], ["t"]), node("Expand", ["x", "t"], ["y"])],
            False,
        ),
        ([node("Gather", ["k", "x"], ["y"])], True),
        ([node("Gather", ["k", "x"], ["rows"]), node("Gather", ["x", "rows"], ["y"])], True),
        ([node("Add", ["x", "k"], ["rows"]), node("Gather", ["x", "rows"], ["y"])], True),
        ([node("Reshape", ["x", "k"], ["t"]), node("Add", ["t", "k"], ["y"])], True),
        ([node("Identity", ["k"], ["y"])], True),
        ([node("Shape", ["k"], ["s"]), node("Reshape", ["x", "s"], ["y"])], True),
        ([node("Reshape", ["x", "k"], ["y"], domain="vendor")], True),
    ],
)
@pytest.mark.parametrize("held_by", ["initializer", "value", "value_ints"])
def test_an_integer_constant_is_public_only_if_all_that_it_feeds_is_structure(
    nodes, private, held_by, tmp_path
):
    first = {
        "value": [constant("k", [1], np.int64)],
        "value_ints": [node("Constant", [], ["k"], value_ints=[1])],
    }
    stored = [] if held_by in first else [integers("k", [1])]
    proto = model([*first.get(held_by, []), *nodes], stored, inputs=IDS, outputs=ANY, domains=["vendor"])
    assert list(ports(round_trip(proto, tmp_path).conversion).values()) == (["int64[1]"] if private else [])


def test_a_long_list_of_indices_is_a_weight(tmp_path):
    proto = model(
        [node("Gather", ["x", "k"], ["y"])], [integers("k", [1, 0] * 9)], outputs=[value("y", [18])]
    )
    assert ports(convert(proto, tmp_path)) == {"k": "int64[18]"}


def test_the_scales_of_a_resize_are_structure(tmp_path):
    proto = model([node("Resize", ["x", "", "k"], ["y"])], [tensor("k", [2])], outputs=[value("y", [4])])
    assert graph_of(convert(proto, tmp_path))["graph"]["initializers"][0]["values"] == [2]


def test_a_constant_is_judged_apart_from_its_namesake_in_a_sibling_branch(tmp_path):
    shaping = branch([node("Reshape", ["x", "k"], ["r"])], [integers("k", [2])])
    idle = branch([node("Identity", ["x"], ["r"])], [integers("k", [987654])])
    conversion = round_trip(choice(shaping, idle), tmp_path).conversion
    assert len(ports(conversion)) == 1
    assert b"987654" not in publishable(conversion)


def test_a_shape_that_a_branch_reads_as_data_is_a_weight(tmp_path):
    leaking = branch([node("Cast", ["k"], ["r"], to=TensorProto.FLOAT)])
    proto = choice(leaking, PASS_ON, [node("Reshape", ["x", "k"], ["t"])], [integers("k", [1, 2])])
    assert ports(convert(proto, tmp_path)) == {"k": "int64[2]"}


@pytest.mark.parametrize("held_by", ["initializer", "value_strings", "value_string"])
def test_a_vocabulary_is_a_weight(held_by, tmp_path):
    words = [b"swordfish\xff", b"nul\0"]
    nodes, stored = [node("Identity", ["words"], ["y"])], []
    if held_by == "initializer":
        stored = [TensorProto(name="words", data_type=TensorProto.STRING, dims=[2], string_data=words)]
    else:
        nodes.insert(
            0, node("Constant", [], ["words"], **{held_by: words if held_by[-1] == "s" else words[0]})
        )
    trip = round_trip(model(nodes, stored, outputs=ANY), tmp_path)
    assert b"swordfish" not in publishable(trip.conversion)
    assert words[0] in trip.bare.SerializeToString()


def vendor(**attributes):
    return model([node("Op", ["x"], ["y"], domain="vendor", **attributes)], domains=["vendor"])


def constant_by_reference(name, kind, **given):
    called = function(
        "F", ["x"], [referring(node("Constant", [], ["out"]), name, "w", kind)], attributes=["w"]
    )
    return model([node("F", ["x"], ["y"], domain="local", **given)], functions=[called], domains=["local"])


def function_with_default(default):
    body = [node("Relu", ["x"], ["out"])]
    called = function("F", ["x"], body, attribute_protos=[helper.make_attribute("w", default)])
    return model([node("F", ["x"], ["y"], domain="local")], functions=[called], domains=["local"])


IN_ATTRIBUTES = {
    "ml": model([node("Scaler", ["x"], ["y"], domain="ai.onnx.ml", scale=[SECRET])], domains=["ai.onnx.ml"]),
    "tensor": vendor(table=tensor("", [SECRET])),
    "long tensor": vendor(table=tensor("", [SECRET] * 1000)),
    "floats": vendor(table=[SECRET]),
    "float": vendor(gain=SECRET),
    "zero point": vendor(y_zero_point=3),
    "long ints": vendor(table=list(range(17))),
    "blob": vendor(engine=struct.pack("<f", SECRET) + b"\xff"),
    "passed tensor": constant_by_reference("value", AttributeProto.TENSOR, w=tensor("", [SECRET, 1])),
    "passed float": constant_by_reference("value_float", AttributeProto.FLOAT, w=SECRET),
    "default": function_with_default([SECRET]),
    "default graph": function_with_default(branch([constant("r", [SECRET, 1])])),
    "stopwords": model(
        [node("StringNormalizer", ["x"], ["y"], stopwords=[str(SECRET)])],
        inputs=[value("x", (2,), TensorProto.STRING)],
        outputs=ANY,
    ),
}


@pytest.mark.parametrize("place", IN_ATTRIBUTES)
def test_values_in_attributes_withhold_the_graph(place, tmp_path):
    conversion = round_trip(IN_ATTRIBUTES[place], tmp_path).conversion
    assert GRAPH_FILE in conversion.withheld
    assert any("kept out of the store" in warning for warning in conversion.warnings)
    assert_hidden(conversion)
    assert convert(IN_ATTRIBUTES[place], tmp_path, publish_weights=True).withheld == frozenset()


@pytest.mark.parametrize(
    "proto",
    [
        vendor(num_heads=8, mode="nearest", kernel=[3, 3], epsilon=1e-5),
        model([node("LeakyRelu", ["x"], ["y"], alpha=0.3)]),
        model(
            [node("QuickGelu", ["x"], ["y"], domain="com.microsoft", alpha=1.7)], domains=["com.microsoft"]
        ),
        as_fill(0.0),
    ],
)
def test_settings_withhold_nothing(proto, tmp_path):
    conversion = convert(proto, tmp_path)
    assert (conversion.withheld, ports(conversion)) == (frozenset(), {})


@pytest.mark.parametrize("publish_weights", [False, True])
def test_metadata_doc_strings_and_training_graphs_stay_private_and_come_back(publish_weights, tmp_path):
    proto = model([ADD], [tensor("w", [1, 2])])
    graph = proto.graph
    for part in (proto, graph, graph.node[0], graph.input[0], graph.initializer[0]):
        part.doc_string = "trained on swordfish"
        part.metadata_props.add(key="vocabulary", value="swordfish")
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "swordfish"
    proto.training_info.add().algorithm.initializer.append(tensor("moment", [SECRET]))
    conversion = round_trip(proto, tmp_path, publish_weights=publish_weights).conversion
    assert b"swordfish" not in publishable(conversion)
    assert_hidden(conversion)
