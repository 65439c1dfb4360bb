import json
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from assay.formats.onnx_export import structural_difference
from assay.formats.onnx_import import convert_onnx
from assay.protocol.bundle import Bundle
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from tests.formats.conversion_models import (
    branch,
    constant,
    function,
    graph_of,
    model,
    node,
    saved,
    tensor,
    value,
)


def source():
    inner = branch([constant("k", [0], np.int64), node("Squeeze", ["t", "k"], ["r"])])
    nodes = [
        node("Sub", ["x", "w"], ["s"]),
        node("LeakyRelu", ["s"], ["t"], "leak", alpha=0.0),
        node("If", ["c"], ["u"], then_branch=inner, else_branch=branch([node("Add", ["t", "v"], ["r"])])),
        node("F", ["u"], ["y"], domain="local"),
    ]
    called = function("F", ["a"], [constant("z", 5), node("Div", ["a", "z"], ["out"])])
    inputs = [value("x", ["a batch"]), value("c", [], TensorProto.BOOL)]
    weights = [tensor("w", [1, 2]), tensor("v", [3, 4])]
    return model(
        nodes, weights, inputs=inputs, functions=[called], domains=["local"], value_info=[value("s")]
    )


def then_nodes(graph):
    return graph["graph"]["nodes"][2]["attributes"]["then_branch"]["value"]["nodes"]


def form(request):
    return request["source"]["configuration"]["values"]["assay.source_form.1"]


FAULTS = {
    "the operator differs": lambda graph, request: request["operators"]["Sub"].update(op_type="Add"),
    "Sub node that gives 's', the list of inputs": lambda graph, _: graph["graph"]["nodes"][0][
        "inputs"
    ].reverse(),
    "'alpha', the value": lambda graph, _: graph["graph"]["nodes"][1]["attributes"]["alpha"].update(
        value=-1e-100
    ),
    "only one model has the attribute 'alpha'": lambda graph, _: graph["graph"]["nodes"][1][
        "attributes"
    ].clear(),
    "the number of nodes": lambda graph, _: graph["graph"]["nodes"].pop(0),
    "the data differs": lambda graph, _: then_nodes(graph)[0]["attributes"]["value"]["value"].update(
        values=[1]
    ),
    "the function 'F', the Div": lambda graph, _: graph["functions"][0]["nodes"][1]["inputs"].reverse(),
    "list of opsets": lambda graph, _: graph["operator_system"]["opsets"][0].update(version=20),
    "the type of the output 'y'": lambda graph, _: graph["graph"]["outputs"][0].update(type="float[3]"),
    "the type of the stated value 's'": lambda graph, _: graph["graph"]["values"][0].update(type="int8[2]"),
    "the type of the input 'x'": lambda _, request: form(request).pop("dimensions"),
    "IR version": lambda _, request: form(request).update(ir_version=9),
    "'w', the type": lambda _, request: request["functions"]["main"]["weights"]["w"].update(
        type="float[1,2]"
    ),
    "the port v supplies another weight": lambda _, request: request["functions"]["main"]["body"].update(
        weights={"w": {"graph_input": "v"}, "v": {"graph_input": "w"}}
    ),
    "do not give a model": lambda _, request: request["operators"].pop("Sub"),
}


@pytest.mark.parametrize("expected", FAULTS)
def test_a_fault_in_the_documents_is_found_and_placed(expected, tmp_path):
    opened = saved(source(), tmp_path)
    conversion = convert_onnx(opened, name="m")
    assert structural_difference(opened, conversion) is None
    graph, request = graph_of(conversion), json.loads(json.dumps(conversion.bundle.request))
    FAULTS[expected](graph, request)
    data = canonical_json(graph)
    request["files"]["graph.json"].update(size_bytes=len(data), digest=digest_bytes(data))
    assert expected in structural_difference(
        opened, replace(conversion, bundle=Bundle(request, {"graph.json": data}))
    )


def test_the_conversion_of_other_weights_differs_without_showing_them(tmp_path):
    other = source()
    other.graph.initializer[0].CopyFrom(tensor("w", [4321, 2]))
    conversion = convert_onnx(saved(other, tmp_path / "other"), name="m")
    difference = structural_difference(saved(source(), tmp_path), conversion)
    assert difference == "In the graph 'g', the initializer 'w', the port w supplies another weight."


def test_the_model_may_be_opened_a_second_time(tmp_path):
    conversion = convert_onnx(saved(source(), tmp_path), name="m")
    assert structural_difference(saved(source(), tmp_path), conversion) is None
