"""GRAPH.* and OPERATORS.*: local functions and their calls."""

import copy

from tests.rules.builders import (
    DOCUMENT,
    GRAPH,
    LOCAL_DOMAIN,
    attribute,
    document,
    document_of,
    function,
    graph,
    json_file,
    local_function,
    node,
    onnx_operator,
    register_operators,
    request_for,
)
from tests.rules.catalog import breaks, keeps

ROW = "float[2]"
DEFINITION = f"{DOCUMENT}/functions/0"
SLOPE = attribute("float", 0.5)


def reference(name, kind="float"):
    return {"kind": "ref", "name": name, "type": kind}


def leaky(alpha=None, **more):
    """Requires the attribute "slope"."""
    nodes = [node("LeakyRelu", "a", "b", alpha=alpha or reference("slope"))]
    return local_function("Leaky", "a", "b", nodes, ["slope"]) | more


def calling(functions, call=None):
    call = call or node("Leaky", "x", "y", slope=SLOPE)
    return request_for(document(graph({"x": ROW}, {"y": ROW}, [call]), functions))


@breaks("GRAPH.LOCAL_FUNCTION_DUPLICATE", at=f"{DOCUMENT}/functions/1", times=1)
def defined_twice():
    return calling([leaky(), leaky()])


@keeps(
    "GRAPH.LOCAL_FUNCTION_DUPLICATE", "OPERATORS.DUPLICATE", each=[{"overload": "v2"}, {"domain": "other"}]
)
def namesake(difference):
    request = calling([leaky(), leaky(**difference)])
    request["operators"]["Leaky2"] = request["operators"]["Leaky"] | difference | {"uses": 0}
    return request


@breaks(
    "GRAPH.FUNCTION_ATTRIBUTES_INVALID",
    times=1,
    each={
        "repeated": {"attributes": ["slope", "slope"]},
        "required-and-optional": {"attribute_defaults": {"slope": SLOPE}},
        "default-is-a-reference": {"attribute_defaults": {"other": reference("slope")}},
    },
)
@breaks("GRAPH.NAME_DUPLICATE", at=f"{DEFINITION}/inputs/1", each=[{"inputs": ["a", "a"]}])
@breaks("OPERATORS.DEFINITION_INVALID", at=f"{DEFINITION}/outputs/0", each=[{"outputs": ["ghost"]}])
@breaks("OPERATORS.SYSTEM_INVALID", says="the function", each=[{"opsets": []}])
@keeps(
    "GRAPH.FUNCTION_ATTRIBUTES_INVALID",
    "OPERATORS.DEFINITION_INVALID",
    each=[{"attributes": [], "attribute_defaults": {"slope": SLOPE}}],
)
def declared_with(change):
    return calling([leaky(**change)])


@breaks("GRAPH.VALUE_NOT_FOUND", says="only its own values")
def function_captures_nothing():
    return calling([leaky(nodes=[node("Add", "a x", "b")])])


@breaks("GRAPH.ATTRIBUTE_REFERENCE_INVALID", at=f"{DEFINITION}/nodes/0/attributes/alpha", says='"slope"')
def reference_to_an_undeclared_attribute():
    return calling([leaky(reference("slop"))])


@breaks("GRAPH.ATTRIBUTE_REFERENCE_INVALID", at=f"{GRAPH}/nodes/0/attributes/alpha")
def reference_in_the_main_graph():
    return calling([], node("LeakyRelu", "x", "y", alpha=reference("slope")))


@breaks("GRAPH.ATTRIBUTE_REFERENCE_INVALID", says="its default", times=1)
def reference_differs_from_the_default():
    defined = leaky(reference("slope", "int"), attributes=[], attribute_defaults={"slope": SLOPE})
    return calling([defined])


@breaks("GRAPH.ATTRIBUTE_REFERENCE_INVALID", says="an earlier reference")
def one_attribute_read_as_two_kinds():
    defined = leaky()
    defined["nodes"].append(node("Softmax", "a", "c", axis=reference("slope", "int")))
    return calling([defined])


@breaks("GRAPH.ATTRIBUTE_REFERENCE_INVALID", times=2, each=["ghost"])
@keeps("GRAPH.ATTRIBUTE_REFERENCE_INVALID", each=["slope"])
def reference_in_a_branch_of_the_function(name):
    body = attribute("graph", graph({}, {"t": ROW}, [node("LeakyRelu", "a", "t", alpha=reference(name))]))
    return calling([leaky(nodes=[node("If", "a", "b", then_branch=body, else_branch=body)])])


@breaks("GRAPH.CALL_ATTRIBUTES_INVALID", says="omits", each=[{}])
@breaks("GRAPH.CALL_ATTRIBUTES_INVALID", says="as float", each=[{"slope": attribute("int", 1)}])
@breaks(
    "GRAPH.CALL_ATTRIBUTES_INVALID", says="as float", each=[{"slope": SLOPE, "bias": attribute("int", 1)}]
)
@breaks("GRAPH.CALL_ATTRIBUTES_INVALID", says="no attribute", each=[{"slope": SLOPE, "extra": SLOPE}])
@keeps(
    "GRAPH.CALL_ATTRIBUTES_INVALID",
    each={"default": {"slope": SLOPE}, "both": {"slope": SLOPE, "bias": SLOPE}},
)
def call_gives(attributes):
    return calling([leaky(attribute_defaults={"bias": SLOPE})], node("Leaky", "x", "y", **attributes))


@breaks("GRAPH.CALL_ATTRIBUTES_INVALID", each=[{}, {"slope": reference("outer", "int")}])
@keeps(
    "GRAPH.CALL_ATTRIBUTES_INVALID", "OPERATORS.LOCAL_FUNCTION_CYCLE", each=[{"slope": reference("outer")}]
)
def inner_call_gives(attributes):
    outer = local_function("Outer", "a", "b", [node("Leaky", "a", "b", **attributes)], ["outer"])
    given = attribute(attributes.get("slope", {}).get("type", "float"), 1)
    return calling([outer, leaky()], node("Outer", "x", "y", outer=given))


@breaks("OPERATORS.NODE_INVALID", each=[("x x x", "y"), ("x", "y z")])
@keeps("OPERATORS.NODE_INVALID", each=[("x", "y"), (["x", ""], "y")])
def call_lists(inputs, outputs):
    return calling([leaky(inputs=["a", "optional"])], node("Leaky", inputs, outputs, slope=SLOPE))


@breaks("OPERATORS.LOCAL_FUNCTION_CYCLE", times=1, each=[1, 2, 1500])
def ring_of_functions(length):
    ring = [
        local_function(f"F{index}", "a", "b", [node(f"F{(index + 1) % length}", "a", "b")])
        for index in range(length)
    ]
    return calling(ring, node("F0", "x", "y"))


@breaks("OPERATORS.LOCAL_FUNCTION_CYCLE")
def function_calls_itself_in_a_branch():
    body = attribute("graph", graph({}, {"t": ROW}, [node("F", "a", "t")]))
    defined = local_function("F", "a", "b", [node("If", "a", "b", then_branch=body, else_branch=body)])
    return calling([defined], node("F", "x", "y"))


@breaks(
    "OPERATORS.LOCAL_FUNCTION_NOT_FOUND",
    at="/operators/Spare",
    each=[{"op_type": "Spare"}, {"overload": "v2"}],
)
def entry_without_a_definition(difference):
    request = calling([leaky()])
    request["operators"]["Spare"] = request["operators"]["Leaky"] | difference | {"uses": 0}
    return request


@breaks("OPERATORS.LOCAL_FUNCTION_NOT_FOUND", says="second.json", each=[False])
@keeps("OPERATORS.LOCAL_FUNCTION_NOT_FOUND", "OPERATORS.COUNT_MISMATCH", each=[True])
def second_document_defines_it(defines):
    request = calling([leaky()])
    second = copy.deepcopy(document_of(request)) | ({} if defines else {"functions": []})
    request["files"]["second.json"] = json_file(second)
    request["functions"]["second"] = function(
        {"x": ROW}, {"y": ROW}, {"kind": "graph", "graph": "second.json"}
    )
    return register_operators(request)


@breaks("OPERATORS.DEFINITION_INVALID", at=f"{DOCUMENT}/functions/1", says="No entry")
def definition_without_an_entry():
    request = calling([leaky(), leaky(name="Spare")])
    del request["operators"]["Spare"]
    return request


@breaks("OPERATORS.COUNT_MISMATCH", says="Write 1", each=[2])
@keeps("OPERATORS.COUNT_MISMATCH", each=[1])
def body_counts_once_however_often_it_is_called(uses):
    calls = [node("Leaky", "x", "h", slope=SLOPE), node("Leaky", "h", "y", slope=SLOPE)]
    request = request_for(document(graph({"x": ROW}, {"y": ROW}, calls), [leaky()]))
    request["operators"]["LeakyRelu"]["uses"] = uses
    return request


@breaks("OPERATORS.SEMANTICS_INVALID", at="/operators/Leaky/semantics")
def local_function_claims_the_catalog():
    request = calling([leaky()])
    request["operators"]["Leaky"] = onnx_operator("Leaky", domain=LOCAL_DOMAIN, opset=1)
    return request
