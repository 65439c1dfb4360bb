"""QUANTIZATION: what is quantized, by which scheme, and in tensors of which types and shapes."""

from tests.rules.builders import (
    attribute,
    black_box_request,
    document,
    document_of,
    function,
    graph,
    graph_of,
    local_function,
    node,
    request_for,
    request_with,
    steps_request,
    tensor,
    torch_request,
)
from tests.rules.catalog import breaks, keeps
from tests.rules.overlays import PER_TENSOR, blocked, dynamic, per_axis, quantized, scheme, static, weight

OVERLAY = "/functions/main/quantization"
W, H = f"{OVERLAY}/weights/w", f"{OVERLAY}/values/h"


def overlaid(request, **overlay):
    request["functions"]["main"]["quantization"] = overlay
    return request


def renamed(request):
    """The graph calls the weight port w "W"."""
    request["functions"]["main"]["body"]["weights"] = {"w": {"graph_input": "W"}}
    graph_of(request)["inputs"][1]["name"] = graph_of(request)["nodes"][0]["inputs"][1] = "W"
    return request


# Targets


@keeps("QUANTIZATION.WEIGHT_NOT_FOUND", each=["w"])
@breaks("QUANTIZATION.WEIGHT_NOT_FOUND", times=1, each=["W", "x", "h", "ghost"])
def weight_is_named_by_its_port(name):
    return renamed(quantized({name: weight()}))


@keeps("QUANTIZATION.VALUE_NOT_FOUND", "QUANTIZATION.VALUE_BODY_INVALID", each=["x", "h", "y", "W", "bias"])
@breaks("QUANTIZATION.VALUE_NOT_FOUND", at=f"{OVERLAY}/values/ghost", each=["ghost"])
@breaks("QUANTIZATION.VALUE_NOT_FOUND", says='own name for it, "W"', each=["w"])
def value_is_named_as_in_the_graph(name):
    request = renamed(quantized(values={name: static()}))
    graph_of(request)["initializers"] = [tensor("bias", "float[1]", [1])]
    return request


@keeps("QUANTIZATION.TARGET_NESTED", each=["x", "y"])
@breaks("QUANTIZATION.TARGET_NESTED", says='node "choice"', each=["outer", "inner"])
@breaks("QUANTIZATION.VALUE_NOT_FOUND", each=["local"])
def value_at_some_depth(name):
    def choice(result, branch):
        both = dict.fromkeys(("then_branch", "else_branch"), attribute("graph", branch))
        return node("If", "c", result, "choice", **both)

    inner = graph({}, {"inner": "float[2]"}, [node("Relu", "x", "inner")])
    outer = graph({}, {"outer": "float[2]"}, [choice("outer", inner)])
    main = graph({"c": "bool[]", "x": "float[2]"}, {"y": "float[2]"}, [choice("y", outer)])
    unused = local_function("Act", "a", "local", [node("Relu", "a", "local")])
    return overlaid(request_for(document(main, [unused])), values={name: dynamic(opset=18)})


@breaks(
    "QUANTIZATION.VALUE_BODY_INVALID",
    at=f"{OVERLAY}/values",
    times=1,
    each={"steps": steps_request, "black-box": black_box_request},
)
def values_of_a_body_that_is_no_graph(build):
    return overlaid(build(), values={"x": dynamic(), "y": dynamic()})


@keeps("QUANTIZATION.VALUE_BODY_INVALID", "QUANTIZATION.SCHEMA_INVALID")
def weight_of_a_black_box():
    request = request_with({"main": function({}, {"y": "float[1]"}, weights={"w": "float[4,6]"})})
    return overlaid(request, weights={"w": weight()})


@keeps("QUANTIZATION.SCHEMA_INVALID")
def torch_graph_imports_no_opset():
    return overlaid(torch_request(), weights={"w": weight("int8[4,4]")}, values={"h": dynamic(opset=13)})


@breaks("QUANTIZATION.TARGET_OVERLAP", at=f"{OVERLAY}/values/W", each=["W"])
@keeps("QUANTIZATION.TARGET_OVERLAP", each=["v", "h"])
def value_beside_a_quantized_weight(name):
    return renamed(quantized({"w": weight()}, {name: dynamic()}))


@keeps("QUANTIZATION.TARGET_TYPE_INVALID", "QUANTIZATION.TYPE_INVALID", each=["float", "float16", "bfloat16"])
def targets_are_floats(element):
    return quantized({"w": weight(scale=f"{element}[]")}, {"h": static(f"{element}[]")}, element=element)


@breaks("QUANTIZATION.TARGET_TYPE_INVALID", at=W, times=3, each=["double", "int32", "int64"])
def targets_are_not(element):
    return quantized({"w": weight()}, {"h": static(), "y": dynamic()}, element=element)


@keeps("QUANTIZATION.TARGET_TYPE_INVALID", each={"no-rank": {"elem": "float"}, "unknown": {"proto": "?"}})
@breaks(
    "QUANTIZATION.TARGET_TYPE_INVALID",
    each={"no-rank": {"elem": "int64"}, "sequence": {"proto": "seq(float[2])"}},
)
def target_has_a_partial_type(stated):
    nodes = [node("Identity", "x", "g"), node("Identity", "g", "h"), node("Relu", "x", "y")]
    main = graph({"x": "float[2]"}, {"y": "float[2]"}, nodes, types={"h": stated})
    return overlaid(request_for(document(main, opset=21)), values={"h": static()})


# Schemes


@keeps("QUANTIZATION.SCHEME_REQUIRED", each={"shared": {"*": {"scheme": scheme()}}})
@breaks("QUANTIZATION.SCHEME_REQUIRED", at=W, times=1, each={"no-star": {}, "empty-star": {"*": {}}})
def weight_has_no_scheme_of_its_own(shared):
    request = quantized(shared | {"w": weight(), "v": weight("int4[6,3]", name="v", code="int4")})
    del request["functions"]["main"]["quantization"]["weights"]["w"]["scheme"]
    return request


@keeps("QUANTIZATION.SCHEMA_INVALID", each=[10, 12, 13, 18, 19, 21, 22, 23, 25])
@breaks("QUANTIZATION.SCHEMA_INVALID", at=f"{W}/scheme/opset", says="from 10", times=1, each=[9])
def scheme_at_the_graphs_opset(opset):
    return quantized({"w": weight(zero="int8[]", opset=opset)}, opset=opset)


@breaks(
    "QUANTIZATION.SCHEMA_INVALID",
    says="Write 21",
    times=1,
    each={
        "quantize": {"quantize_schema_version": 19},
        "dequantize": {"dequantize_schema_version": 22},
        "other-opset": {"opset": 23},
        "future-opset": {"opset": 999},
    },
)
def scheme_states_a_wrong_number(terms):
    return quantized({"w": weight(**terms)})


@breaks("QUANTIZATION.SCHEMA_INVALID", at=f"{OVERLAY}/weights/*/scheme/quantize_schema_version", times=1)
def shared_scheme_is_one_fault():
    weights = {"w": weight(), "v": weight("int8[6,3]", name="v")}
    for entry in weights.values():
        del entry["scheme"]
    return quantized({"*": {"scheme": scheme(quantize_schema_version=13)}} | weights)


@keeps("QUANTIZATION.SCHEMA_INVALID", each=[(13, per_axis(1), "[6]"), (21, blocked(0, 2), "[2,6]")])
@breaks("QUANTIZATION.SCHEMA_INVALID", says="opset 13 or later", each=[(12, per_axis(1), "[6]")])
@breaks("QUANTIZATION.SCHEMA_INVALID", says="opset 21 or later", each=[(20, blocked(0, 2), "[2,6]")])
def granularity_needs_its_opset(opset, granularity, shape):
    entry = weight(scale=f"float{shape}", zero=f"int8{shape}", granularity=granularity, opset=opset)
    return quantized({"w": entry}, opset=opset)


@keeps("QUANTIZATION.DYNAMIC_INVALID", each={"first": (11, "float", {}), "later": (21, "float", {})})
@breaks(
    "QUANTIZATION.DYNAMIC_INVALID",
    times=1,
    each={
        "version": (21, "float", {"version": 21}),
        "codes": (17, "float", {"code": "int8"}),
        "codes-too-new": (17, "float", {"code": "uint4"}),
        "granularity": (21, "float", {"granularity": per_axis(1)}),
        "half": (21, "float16", {}),
        "too-early": (10, "float", {}),
    },
)
def dynamic_value(opset, element, terms):
    return quantized(values={"h": dynamic(opset=opset, **terms)}, opset=opset, element=element)


# Types


@breaks("QUANTIZATION.TYPE_INVALID", at=f"{W}/codes/type", times=1, each={"codes": {"codes": "uint8[4,6]"}})
@breaks("QUANTIZATION.TYPE_INVALID", at=f"{W}/zero_point/tensor/type", each={"zero": {"zero": "float[]"}})
def stored_type_is_not_the_code_type(tensors):
    return quantized({"w": weight(**tensors)})


@keeps("QUANTIZATION.TYPE_INVALID", each=[("float8e4m3fn", 19), ("int4", 21), ("uint16", 21), ("int2", 25)])
@breaks(
    "QUANTIZATION.TYPE_INVALID",
    at=f"{H}/scheme/code_type",
    times=1,
    each=[("float8e4m3fn", 18), ("int4", 20), ("uint16", 19), ("int2", 24)],
)
def code_type_needs_its_opset(code, opset):
    return quantized(values={"h": static(zero=f"{code}[]", code=code, opset=opset)}, opset=opset)


@keeps("QUANTIZATION.TYPE_INVALID", each=[("uint8", 13), ("int8", 21)])
@breaks(
    "QUANTIZATION.TYPE_INVALID", at=f"{H}/parameters/zero_point", each=[("int8", 20), ("float8e4m3fn", 19)]
)
def implicit_zero_point(code, opset):
    return quantized(values={"h": static(code=code, opset=opset)}, opset=opset)


@keeps(
    "QUANTIZATION.TYPE_INVALID",
    each=[("float16", "float16", 19), ("float", "float16", 23), ("float", "float8e8m0", 24)],
)
@breaks("QUANTIZATION.TYPE_INVALID", at=W, says="opset 19", times=1, each=[("float16", "float16", 18)])
@breaks(
    "QUANTIZATION.TYPE_INVALID",
    at=f"{W}/scale/type",
    each=[
        ("float", "float16", 21),
        ("float16", "float", 19),
        ("float", "double", 23),
        ("float", "int32", 23),
    ],
)
def target_and_scale(target, scale, opset):
    return quantized(
        {"w": weight(scale=f"{scale}[]", zero="int8[]", opset=opset)}, opset=opset, element=target
    )


# Shapes


@keeps(
    "QUANTIZATION.SHAPE_INVALID",
    each=[
        (PER_TENSOR, "[]"),
        (per_axis(0), "[4]"),
        (per_axis(-1), "[6]"),
        (per_axis(-2), "[4]"),
        (blocked(1, 3), "[4,2]"),
        (blocked(-1, 4), "[4,2]"),
        (blocked(0, 99), "[1,6]"),
    ],
)
@breaks(
    "QUANTIZATION.SHAPE_INVALID",
    at=f"{W}/scale/type",
    times=1,
    each=[
        (PER_TENSOR, "[1]"),
        (per_axis(0), "[6]"),
        (per_axis(1), "[]"),
        (per_axis(1), "[1,6]"),
        (per_axis(1), "[?]"),
        (blocked(1, 4), "[4,1]"),
        (blocked(1, 3), "[2]"),
    ],
)
@breaks(
    "QUANTIZATION.SHAPE_INVALID",
    at=f"{W}/scheme/granularity/axis",
    times=1,
    each=[(per_axis(2), "[6]"), (per_axis(-3), "[4]"), (blocked(2, 2), "[4,3]")],
)
def parameters_of_a_weight(granularity, shape):
    return quantized({"w": weight(scale=f"float{shape}", zero=f"int8{shape}", granularity=granularity)})


@breaks(
    "QUANTIZATION.SHAPE_INVALID",
    times=1,
    each={
        "transposed-codes": {"codes": "int8[6,4]"},
        "flat-codes": {"codes": "int8[24]"},
        "zero-point": {"zero": "int8[6]"},
        "scale": {"scale": "float[6]", "zero": "int8[]"},
    },
)
def one_tensor_is_misshapen(tensors):
    return quantized({"w": weight(**tensors)})


@keeps(
    "QUANTIZATION.SHAPE_INVALID",
    each=[
        (8, per_axis(1), "[6]"),
        (8, per_axis(0), "[N]"),
        (2, per_axis(0), "[2]"),
        (8, blocked(1, 2), "[N,3]"),
    ],
)
@breaks("QUANTIZATION.SHAPE_INVALID", says='"float[N]"', each=[(8, per_axis(0), "[2]")])
@breaks("QUANTIZATION.SHAPE_INVALID", each=[(8, blocked(0, 2), "[1,6]")])
def parameters_of_a_value_with_a_dimension(most, granularity, shape):
    request = quantized(values={"h": static(f"float{shape}", granularity=granularity)})
    request["functions"]["main"]["dimensions"] = {"N": {"min": 2, "max": most}}
    return request


@keeps("QUANTIZATION.SHAPE_INVALID", "QUANTIZATION.TARGET_TYPE_INVALID", each=["float[6]"])
@breaks("QUANTIZATION.SHAPE_INVALID", each=["float[]"])
def value_has_no_declared_type(scale):
    request = quantized(values={"h": static(scale, granularity=per_axis(1))})
    document_of(request)["graph"]["values"] = []
    return request
