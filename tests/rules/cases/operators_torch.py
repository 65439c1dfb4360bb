"""OPERATORS.*: Torch definitions and nodes."""

from tests.rules.builders import (
    DOCUMENT,
    GRAPH,
    document_of,
    graph_of,
    graph_request,
    local_function,
    onnx_operator,
    tensor,
    torch_request,
)
from tests.rules.catalog import breaks, keeps

LINEAR, RELU = f"{GRAPH}/nodes/0", f"{GRAPH}/nodes/1"
INLINE = {"kind": "source", "callable": "own", "code": "This is never parsed ("}


def api(name):
    return {"kind": "api", "callable": name}


@breaks("OPERATORS.DEFINITION_INVALID", says="module class", each=[api("torch.nn.ReLU")])
@breaks("OPERATORS.DEFINITION_INVALID", says="private", each=[api("torch._C._nn.gelu")])
@keeps(
    "OPERATORS.DEFINITION_INVALID",
    each=[
        api("torch.nn.functional.relu"),
        api("torch.Tensor.__neg__"),
        api("torch.ops.aten._softmax"),
        INLINE,
    ],
)
def callable_defined_as(definition):
    request = torch_request()
    request["operators"]["relu"]["definition"] = definition
    return request


@breaks(
    "OPERATORS.DEFINITION_INVALID",
    times=1,
    each={
        "parameter-and-buffer": {"buffers": ["weight"]},
        "function": {"implementation": api("torch.nn.functional.linear")},
        "object-for-a-public-class": {"constructor": {"sizes": [{"in": 4}]}},
    },
)
@keeps("OPERATORS.DEFINITION_INVALID", each=[{"implementation": INLINE, "constructor": {"sizes": {"in": 4}}}])
@breaks(
    "OPERATORS.NODE_INVALID",
    at=LINEAR,
    says="bias",
    each=[{"parameters": ["weight", "bias"]}, {"buffers": ["bias"]}],
)
@breaks("OPERATORS.NODE_INVALID", at=f"{LINEAR}/module_state", each=[{"parameters": []}])
def module_defined_with(change):
    request = torch_request()
    request["operators"]["Linear"]["definition"] |= change
    return request


@breaks("OPERATORS.DUPLICATE", each=[{"bias": False, "out_features": 4.0, "in_features": 4}])
@keeps("OPERATORS.DUPLICATE", each=[{"in_features": 4, "out_features": 8, "bias": False}])
def second_module_constructed_with(constructor):
    request = torch_request()
    first = request["operators"]["Linear"]
    request["operators"]["Other"] = first | {
        "uses": 0,
        "definition": first["definition"] | {"constructor": constructor},
    }
    return request


@breaks("OPERATORS.NODE_INVALID", at=f"{RELU}/inputs", each=[[], ["h", "h"], ["h", "x"], ["h", ""]])
def torch_inputs_disagree_with_the_arguments(inputs):
    request = torch_request()
    graph_of(request)["nodes"][1]["inputs"] = inputs
    return request


@breaks(
    "OPERATORS.NODE_INVALID",
    each=[{"tensors": ["x"]}, {"value": [{"a": 1}]}, {"size": "B"}, {"size": [2, -2]}],
)
@keeps(
    "OPERATORS.NODE_INVALID",
    each=[
        {"tensors": ["h", "h"]},
        {"tensors": []},
        {"value": [1, None]},
        {"size": ["N", -1]},
        {"dtype": "int8"},
    ],
)
def extra_argument(argument):
    request = torch_request()
    request["functions"]["main"]["dimensions"] = {"N": {"min": 2, "max": 2}}
    graph_of(request)["nodes"][1]["arguments"]["extra"] = argument
    return request


@breaks("OPERATORS.NODE_INVALID", each=[{"attributes": {"dim": {"kind": "int", "value": 0}}}])
@keeps("OPERATORS.NODE_INVALID", "OPERATORS.TORCH_STATE_INVALID", each=[{"inputs": ["w", "x"]}])
@breaks(
    "OPERATORS.TORCH_STATE_INVALID",
    at=f"{LINEAR}/module_state/weight",
    each=[{"inputs": ["x"], "module_state": {"weight": "x"}}],
)
@breaks(
    "OPERATORS.TORCH_STATE_INVALID",
    each={"initializer": {"inputs": ["x", "k"], "module_state": {"weight": "k"}}},
)
@breaks("GRAPH.VALUE_NOT_FOUND", each=[{"inputs": ["x", "ghost"], "module_state": {"weight": "ghost"}}])
def module_node_with(change):
    request = torch_request()
    graph_of(request)["initializers"] = [tensor("k", "float[4,4]", [0] * 16)]
    graph_of(request)["nodes"][0] |= change
    return request


@breaks("OPERATORS.TORCH_STATE_INVALID", says="public", each=[{"private": False}])
@keeps("OPERATORS.TORCH_STATE_INVALID", each=[{}])
def state_reads_a_renamed_port_with_shared_terms(terms):
    request = torch_request()
    main = request["functions"]["main"]
    main["weights"] = {"*": terms, "fc.weight": main["weights"]["w"]}
    main["body"]["weights"] = {"fc.weight": {"graph_input": "w"}}
    return request


@breaks("OPERATORS.SYSTEM_INVALID", at=f"{RELU}/operator", times=1)
def torch_graph_applies_onnx():
    request = torch_request()
    request["operators"]["relu"] = onnx_operator("Relu")
    return request


@breaks("OPERATORS.SYSTEM_INVALID", at=f"{RELU}/operator", times=1)
def onnx_graph_applies_torch():
    request, torch = graph_request(), torch_request()
    request["operators"]["Relu"] = torch["operators"]["relu"]
    return request | {"environments": torch["environments"]}


@breaks("OPERATORS.SYSTEM_INVALID", says='"gpu"', times=1)
def operator_of_another_environment():
    request = torch_request()
    request["environments"]["gpu"] = request["environments"]["cpu"]
    request["operators"]["relu"]["environment"] = "gpu"
    return request


@breaks("OPERATORS.SYSTEM_INVALID", at=f"{DOCUMENT}/operator_system/environment", times=1)
def graph_names_no_environment():
    request = torch_request()
    document_of(request)["operator_system"]["environment"] = "ghost"
    return request


@breaks("OPERATORS.SYSTEM_INVALID", at=f"{DOCUMENT}/functions")
def torch_graph_has_a_local_function():
    request = torch_request()
    document_of(request)["functions"] = [local_function("F", "a", "a", [])]
    return request
