"""OPERATORS.*: the registry, and nodes held to the ONNX catalog."""

from tests.rules.builders import (
    GRAPH,
    LOCAL_DOMAIN,
    add_extension,
    attribute,
    document,
    document_of,
    graph,
    graph_of,
    graph_request,
    node,
    onnx_operator,
    request_for,
    tensor,
    unknown,
)
from tests.rules.catalog import breaks, keeps

ROW = "float[2]"
NODE = f"{GRAPH}/nodes/0"
AXIS = attribute("int", 0)


def applying(applied, opset=18, output=ROW):
    inputs = {"x": ROW, "d": "double[2]", "n": "int64[2]", "c": "bool[]", "s": "string[2]"}
    return request_for(document(graph(inputs, {"y": output}, [applied]), opset=opset))


def with_relu(**change):
    request = graph_request()
    request["operators"]["Relu"] |= change
    return request


@breaks("OPERATORS.NOT_REGISTERED", at=f"{GRAPH}/nodes/1/operator", says='Did you mean "Relu"', times=1)
def mistyped_key_is_no_wrong_count():
    request = graph_request()
    graph_of(request)["nodes"][1]["operator"] = "relu"
    return request


@breaks("OPERATORS.NOT_REGISTERED", times=1, each=[None])
@breaks("OPERATORS.COUNT_MISMATCH", says="Write 2", each=[0, 1, 3])
@keeps("OPERATORS.NOT_REGISTERED", "OPERATORS.COUNT_MISMATCH", each=[2])
def operator_of_both_branches(uses):
    body = attribute("graph", graph({}, {"t": ROW}, [node("Neg", "x", "t")]))
    request = applying(node("If", "c", "y", then_branch=body, else_branch=body))
    request["operators"]["Neg"]["uses"] = uses
    if uses is None:
        del request["operators"]["Neg"]
    return request


@breaks(
    "OPERATORS.DUPLICATE",
    at="/operators/spare",
    each=[("Relu", {}), ("Relu", {"overload": "", "note": "Again."})],
)
@breaks("OPERATORS.COUNT_MISMATCH", at="/operators/spare/uses", each=[("Neg", {"uses": 1})])
@breaks("OPERATORS.SCHEMA_NOT_FOUND", says='Did you mean "Relu"', each=[("relu", {})])
@breaks("OPERATORS.SCHEMA_NOT_FOUND", says="opset 20", each=[("Gelu", {})])
@breaks("OPERATORS.SCHEMA_NOT_FOUND", says="withdrew", each=[("Upsample", {})])
@breaks("OPERATORS.SCHEMA_NOT_FOUND", each=[("Relu", {"overload": "fast"}), ("Scaler", {}), ("", {})])
@breaks("OPERATORS.OPSET_UNSUPPORTED", each=[("Neg", {"opset": 0}), ("Scaler", {"domain": "ai.onnx.ml"})])
@breaks("OPERATORS.SEMANTICS_INVALID", each=[("Gelu", {"domain": "com.microsoft", "opset": 1})])
@keeps(
    "OPERATORS.DUPLICATE",
    "OPERATORS.SCHEMA_NOT_FOUND",
    "OPERATORS.OPSET_UNSUPPORTED",
    each=[
        ("Relu", {"opset": 13}),
        ("Gelu", {"opset": 20}),
        ("Upsample", {"opset": 9}),
        ("Neg", {"domain": "ai.onnx"}),
        ("Scaler", {"domain": "ai.onnx.ml", "opset": 1}),
    ],
)
def unused_entry(op_type, more):
    request = graph_request()
    request["operators"]["spare"] = onnx_operator(op_type, uses=0) | more
    return request


@breaks("OPERATORS.OPSET_UNSUPPORTED", at="/operators/Relu/opset", times=1)
def future_opset():
    return applying(node("Relu", "x", "y"), opset=999)


@breaks("OPERATORS.SEMANTICS_INVALID", says="already defines", each=[{}])
@keeps("OPERATORS.SEMANTICS_INVALID", each=[{"domain": LOCAL_DOMAIN, "opset": 1}, {"op_type": "Private"}])
def unknown_meaning(change):
    request = with_relu(semantics={"unknown": "open"}, **change)
    return request | {"knowledge": {"open": unknown("/operators/Relu")}}


@keeps("OPERATORS.SEMANTICS_INVALID", "OPERATORS.DEFINITION_INVALID")
def meaning_from_an_extension():
    request = with_relu(domain=LOCAL_DOMAIN, opset=1)
    request["operators"]["Relu"]["semantics"] = add_extension(request, "operator")
    return request


@breaks("OPERATORS.SYSTEM_INVALID", says="imports opset 18", times=1)
def entry_states_the_since_version():
    return with_relu(opset=14)


@breaks("OPERATORS.SYSTEM_INVALID", says="does not import", each=["ai.onnx.ml"])
@keeps("OPERATORS.SYSTEM_INVALID", each=["", "ai.onnx"])
def graph_imports(domain):
    request = graph_request()
    document_of(request)["operator_system"]["opsets"] = [{"domain": domain, "version": 18}]
    return request


@breaks("OPERATORS.INPUTS_INVALID", at=f"{NODE}/inputs", each=[("Add", "x"), ("Relu", "x x"), ("Sum", "")])
@breaks(
    "OPERATORS.INPUTS_INVALID",
    at=f"{NODE}/inputs/1",
    times=1,
    each=[("Add", ["x", ""]), ("Sum", ["x", ""]), ("Add", "x d"), ("Sum", "x d"), ("Reshape", "x x")],
)
@breaks("OPERATORS.INPUTS_INVALID", at=f"{NODE}/inputs/0", times=1, each=[("Relu", "s"), ("Sqrt", "n")])
@keeps(
    "OPERATORS.INPUTS_INVALID",
    each=[("Clip", ["x", "", "x"]), ("Clip", ["x", "", ""]), ("Sum", "x x x x"), ("Pow", "x n")],
)
def node_reads(op_type, inputs):
    return applying(node(op_type, inputs, "y"))


@breaks("OPERATORS.INPUTS_INVALID", says="version 13", each=[13])
@keeps("OPERATORS.INPUTS_INVALID", each=[14])
def integers_need_a_later_relu(opset):
    return applying(node("Relu", "n", "y"), opset, "int64[2]")


@breaks("OPERATORS.INPUTS_INVALID", times=1, at=f"{GRAPH}/nodes/2/inputs/1", each=["double[2]"])
@keeps("OPERATORS.INPUTS_INVALID", each=[ROW, {"proto": "?"}, {"elem": "float"}])
def one_of_many_alike_nodes_reads(stated):
    nodes = [node("Cast", "x", "h", to=attribute("int", 1))]
    nodes += [node("Add", "x x", "a"), node("Add", "x h", "b"), node("Add", "x x", "y")]
    return request_for(
        document(graph({"x": ROW}, {"y": ROW}, nodes, types={"h": stated, "a": ROW, "b": ROW}))
    )


@breaks(
    "OPERATORS.OUTPUTS_INVALID", at=f"{NODE}/outputs", each=[("Relu", "y z", ROW), ("Dropout", "y m z", ROW)]
)
@breaks(
    "OPERATORS.OUTPUTS_INVALID",
    at=f"{NODE}/outputs/0",
    each=[("Relu", "y", "double[2]"), ("IsNaN", "y", ROW)],
)
@breaks("OPERATORS.OUTPUTS_INVALID", at=f"{NODE}/outputs/0", each=[("Dropout", ["", "y"], "bool[2]")])
@keeps(
    "OPERATORS.OUTPUTS_INVALID",
    each=[("Dropout", ["y", ""], ROW), ("Dropout", "y mask", ROW), ("IsNaN", "y", "bool[2]")],
)
def node_makes(op_type, outputs, stated):
    return applying(node(op_type, "x", outputs), output=stated)


@breaks("OPERATORS.ATTRIBUTES_INVALID", says="omits", each=[("Concat", {})])
@breaks(
    "OPERATORS.ATTRIBUTES_INVALID", says='Did you mean "axis"', times=1, each=[("Concat", {"axes": AXIS})]
)
@breaks("OPERATORS.ATTRIBUTES_INVALID", says="It has none", each=[("Relu", {"axis": AXIS})])
@breaks("OPERATORS.ATTRIBUTES_INVALID", at=f"{NODE}/attributes/alpha", each=[("Elu", {"alpha": AXIS})])
@breaks(
    "OPERATORS.ATTRIBUTES_INVALID", each={"now-an-input": ("ReduceMean", {"axes": attribute("ints", [0])})}
)
@keeps(
    "OPERATORS.ATTRIBUTES_INVALID", each=[("Concat", {"axis": AXIS}), ("Elu", {}), ("Relu", {"__mine": AXIS})]
)
def node_states(op_type, attributes):
    return applying(node(op_type, "x", "y", **attributes))


@breaks("OPERATORS.ATTRIBUTES_INVALID", says="one value", each=[[], ["value", "value_floats"]])
@keeps("OPERATORS.ATTRIBUTES_INVALID", each=[["value"], ["value_floats"]])
def constant_holds(names):
    forms = {
        "value": attribute("tensor", tensor("", ROW, [1, 2])),
        "value_floats": attribute("floats", [1, 2]),
    }
    return applying(node("Constant", "", "y", **{name: forms[name] for name in names}))


@breaks(
    "OPERATORS.NODE_INVALID",
    says="Torch nodes only",
    each=[{"arguments": {"x": {"tensor": "x"}}}, {"module_state": {"w": "x"}}],
)
def onnx_node_with_torch_keys(more):
    return applying(node("Relu", "x", "y") | more)
