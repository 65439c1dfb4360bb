import math

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from assay.errors import AssayError
from assay.formats.external_data import byte_count
from assay.formats.onnx_export import export_onnx, structural_difference
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.onnx_import.value_types import ELEMENTS
from assay.onnx_walk import all_tensors
from assay.protocol.bundle import read_bundle
from tests.formats.conversion_models import (
    branch,
    choice,
    constant,
    function,
    model,
    node,
    referring,
    round_trip,
    run,
    sparse,
    tensor,
    value,
)

X = np.array([1, 2], np.float32)


def vendor(initializers=(), **attributes):
    inputs = ["x", *(initializer.name for initializer in initializers)]
    return model(
        [node("Op", inputs, ["y"], domain="vendor", **attributes)], initializers, domains=["vendor"], opset=25
    )


def filled(name, data_type, shape, pattern):
    """A tensor whose bits repeat a pattern."""
    made = TensorProto(name=name, data_type=data_type, dims=shape)
    if data_type == TensorProto.STRING:
        made.string_data.extend([pattern] * math.prod(shape))
        return made
    size = byte_count(made)
    data = (pattern * size)[:size]
    made.raw_data = bytes(byte & 1 for byte in data) if data_type == TensorProto.BOOL else data
    return made


@pytest.mark.parametrize("data_type", ELEMENTS, ids=ELEMENTS.values())
def test_every_element_type_comes_back_as_a_weight_and_as_an_attribute(data_type, tmp_path):
    cases = [
        ([], b"\1"),
        ([0, 3], b"\1"),
        ([3], b"\x01\x02"),
        ([4], b"\xff"),
        ([2, 2], b"\0\0\0\x80"),
        ([300], b"ab"),
    ]
    tensors = [filled(f"t{index}", data_type, *case) for index, case in enumerate(cases)]
    proto = vendor(tensors, tables=tensors)
    assert round_trip(proto, tmp_path).bare.graph == proto.graph


@pytest.mark.parametrize("data_type", ELEMENTS.keys() - {TensorProto.STRING})
def test_elements_in_typed_fields_keep_their_values(data_type, tmp_path):
    array = np.array([1, 1, 1, 0, -1]).astype(helper.tensor_dtype_to_np_dtype(data_type))
    proto = vendor([helper.make_tensor("w", data_type, [5], array)])
    again = round_trip(proto, tmp_path).bare.graph.initializer[0]
    assert (
        numpy_helper.to_array(again).tobytes() == numpy_helper.to_array(proto.graph.initializer[0]).tobytes()
    )


def test_every_kind_of_attribute_comes_back(tmp_path):
    inner = branch([node("Neg", ["x"], ["r"])])
    declared = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.INT8, ["a b", 3]))
    singles = {
        "int": -(2**63),
        "float": 0.1,
        "string": 'é"\n\0',
        "tensor": tensor("named", [2**64 - 1, 2**53], np.uint64),
        "sparse": sparse("s", [1.5], [[0, 1]], [2, 2]),
        "graph": inner,
        "type": declared,
    }
    lists = {f"{name}s": [single, single] for name, single in singles.items()}
    edges = {"edges": [-0.0, math.inf, -math.inf, math.nan, 1e-45, 3.4e38, 1e18], "big": [2**63 - 1, 2**53]}
    proto = vendor(**singles, **lists, **edges)
    proto.graph.node[0].attribute.add(name="without_members", type=AttributeProto.GRAPHS)
    assert round_trip(proto, tmp_path).bare.graph.SerializeToString() == proto.graph.SerializeToString()


def test_an_attribute_of_the_first_ir_version_has_no_stated_type(tmp_path):
    proto = model([node("LeakyRelu", ["x"], ["y"], alpha=0.5)], ir=1, opset=1)
    proto.graph.node[0].attribute[0].ClearField("type")
    del proto.opset_import[:]
    assert round_trip(proto, tmp_path).bare.graph.node[0].attribute[0] == helper.make_attribute("alpha", 0.5)


def with_overloads():
    leaky = referring(node("LeakyRelu", ["t"], ["out"]), "alpha", "slope", AttributeProto.FLOAT)
    defaults = [helper.make_attribute("slope", 0.5)]
    functions = [
        function(
            "F",
            ["a"],
            [constant("w", w), node("Sub", ["a", "w"], ["t"]), leaky],
            overload=name,
            attribute_protos=defaults,
        )
        for name, w in (("one", [3, 1]), ("two", [7, 0]))
    ]
    calls = [
        node("F", ["x"], ["t"], domain="local", overload="one"),
        node("F", ["t"], ["y"], domain="local", overload="two", slope=0.25),
    ]
    return model(calls, functions=functions, domains=["local"])


def test_overloads_and_reference_attributes_come_back(tmp_path):
    proto = with_overloads()
    trip = round_trip(proto, tmp_path)
    assert trip.run_document(x=X) == run(trip.bare, x=X) == [[-2, 1]]
    assert trip.bare.graph == proto.graph
    for again, source in zip(trip.bare.functions, proto.functions, strict=True):
        assert (again.overload, again.input, again.node[1:]) == (
            source.overload,
            source.input,
            source.node[1:],
        )


@pytest.mark.parametrize("domains", [["local"], []])
def test_a_function_that_nothing_calls_has_an_entry_and_comes_back(domains, tmp_path):
    unused = function("F", ["a"], [constant("w", [3, 1]), node("Sub", ["a", "w"], ["out"])])
    trip = round_trip(model([node("Neg", ["x"], ["y"])], functions=[unused], domains=domains), tmp_path)
    assert trip.bundle.request["operators"]["F"]["uses"] == 0
    assert [again.name for again in trip.bare.functions] == ["F"]


NAMES = st.text("aA_/.:0 é", min_size=1, max_size=3)
EXTENTS = st.lists(st.none() | st.integers(-1, 3) | NAMES, max_size=3)
TENSORS = st.builds(
    filled,
    st.just(""),
    st.sampled_from(sorted(ELEMENTS)),
    st.lists(st.integers(0, 3), max_size=2),
    st.binary(min_size=1, max_size=5),
)
FLOATS = st.floats(width=32).map(lambda number: math.nan if math.isnan(number) else number)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
ATTRIBUTES = st.one_of(
    *(
        kind
        for single in (INTEGERS, FLOATS, st.binary(max_size=3), TENSORS)
        for kind in (single, st.lists(single, min_size=1, max_size=2))
    )
)


@st.composite
def bodies(draw, outer, depth, callees, initializers=True):
    """Nodes, initializers and the last value, with names that siblings may share."""
    known, nodes, weights = list(outer), [], []
    for step in range(draw(st.integers(1, 4))):
        name = draw(NAMES)
        name += "'" * next(count for count in range(99) if name + "'" * count not in known)
        kind = draw(st.sampled_from(["initializer", "constant", "op", "graph", "call"]))
        if kind == "initializer" and initializers and not nodes and not step:
            weights.append(draw(TENSORS))
            weights[-1].name = name
        elif kind == "constant":
            nodes.append(node("Constant", [], [name], value=draw(TENSORS)))
        elif kind == "call" and callees:
            nodes.append(node(draw(st.sampled_from(callees)), known[-1:], [name], domain="local"))
        elif kind == "graph" and depth:
            inner, stored, last = draw(bodies(known, depth - 1, callees))
            body = helper.make_graph(inner, "inner", [], [onnx.ValueInfoProto(name=last)], stored)
            nodes.append(node("Op", [], [name], domain="vendor", body=body))
        else:
            inputs = draw(st.lists(st.sampled_from(known), max_size=2))
            attributes = draw(st.dictionaries(st.sampled_from("abc"), ATTRIBUTES, max_size=2))
            nodes.append(node("Op", inputs, [name], domain="vendor", **attributes))
        known.append(name)
    return nodes, weights, known[-1]


@st.composite
def models(draw):
    functions = []
    opsets = [
        helper.make_opsetid(domain, version) for domain, version in (("", 25), ("vendor", 1), ("local", 1))
    ]
    for index in range(draw(st.integers(0, 2))):
        nodes, _, last = draw(bodies(["x"], 1, [known.name for known in functions], initializers=False))
        functions.append(helper.make_function("local", f"F{index}", ["x", "spare"], [last], nodes, opsets))
    nodes, weights, last = draw(bodies(["x"], 2, [known.name for known in functions]))
    if nodes and nodes[-1].op_type == "Constant":  # The output is declared as float, and this may not be one.
        nodes.append(node("Op", [last], [last := "result"], domain="vendor"))
    ends = {"inputs": [value("x", draw(EXTENTS))], "outputs": [value(last, draw(EXTENTS))]}
    return model(nodes, weights, **ends, functions=functions, domains=["vendor", "local"], opset=25)


@settings(max_examples=60)
@given(models(), st.booleans())
def test_any_model_comes_back_from_its_documents(tmp_path_factory, proto, publish_weights):
    bare = round_trip(proto, tmp_path_factory.mktemp("trip"), publish_weights=publish_weights).bare
    assert without_empty_names(bare) == without_empty_names(proto)


def without_empty_names(proto):
    """The graph and the functions, encoded, whether a tensor's empty name was written or left out."""
    for held in all_tensors(proto):
        if not held.name:
            held.ClearField("name")
    return [part.SerializeToString() for part in (proto.graph, *proto.functions)]


def test_a_damaged_model_is_refused_or_converted_faithfully(tmp_path):
    inner = branch([constant("k", [2], np.int64), node("Reshape", ["w", "k"], ["r"])], [tensor("w", [1, 2])])
    sources = [
        with_overloads(),
        choice(inner, inner),
        vendor([tensor("w", [1])], t=sparse("s", [1], [0], [2])),
    ]
    random, converted = np.random.default_rng(5), 0
    for attempt in range(1500):
        data = bytearray(sources[attempt % 3].SerializeToString())
        data[random.integers(len(data))] = random.choice([0, 1, 2, 8, 119, 255, random.integers(256)])
        (tmp_path / "model.onnx").write_bytes(data)
        try:
            source = open_model(tmp_path / "model.onnx")
            conversion = convert_onnx(source, name="m")
        except AssayError:
            continue
        converted += 1
        assert (
            structural_difference(conversion.model if conversion.restatements else source, conversion) is None
        )
        conversion.write(tmp_path / "bundle")
        export_onnx(read_bundle(tmp_path / "bundle"), tmp_path / "again.onnx")
    assert converted > 50
