"""FUNCTIONS and WEIGHTS: a function's ports against the inputs and outputs of its graph."""

from tests.rules.black_boxes import dim, main_of
from tests.rules.builders import graph_of, graph_request, tensor, unknown
from tests.rules.catalog import breaks, keeps

MAIN = "/functions/main"
BINDING, MISMATCH = "FUNCTIONS.GRAPH_BINDING_INVALID", "FUNCTIONS.GRAPH_TYPE_MISMATCH"
UNRESOLVED = "FUNCTIONS.GRAPH_TYPE_UNRESOLVED"
ROW = "float[2,4]"


@breaks(
    BINDING,
    times=1,
    each={
        "input too many": ("inputs", "x mask", {}),
        "input too few": ("inputs", "", {}),
        "input misnamed": ("inputs", "image", {}),
        "input mapped to nothing": ("inputs", "x", {"x": "ghost"}),
        "two inputs on one": ("inputs", "x twin", {"twin": "x"}),
        "entry for no input": ("inputs", "x", {"ghost": "x"}),
        "misspelt entry": ("inputs", "image", {"imgae": "x"}),
        "output too few": ("outputs", "", {}),
        "output between nodes": ("outputs", "y", {"y": "h"}),
        "two outputs on one": ("outputs", "y twin", {"twin": "y"}),
        "entry for no output": ("outputs", "y", {"ghost": "y"}),
    },
)
@keeps(BINDING, each=[("inputs", "image", {"image": "x"}), ("outputs", "x", {"x": "y"})])
def ports(side, names, mapping):
    request = graph_request()
    main_of(request)[side] = dict.fromkeys(names.split(), {"type": ROW} if side == "inputs" else ROW)
    main_of(request)["body"][side] = mapping
    return request


@breaks(BINDING, says='weight "w"')
def input_and_weight_share_a_graph_input():
    request = graph_request()
    main_of(request)["inputs"]["w"] = {"type": "float[4,4]"}
    return request


@keeps(BINDING)
def graph_input_with_a_default_has_no_port():
    request = graph_request()
    graph_of(request)["initializers"] = [tensor("w", "float[4,4]", [0] * 16)]
    del main_of(request)["weights"]
    return request


@breaks(
    MISMATCH,
    at=f"{MAIN}/inputs/x",
    each=[
        ("double[2,4]", ROW),
        ("float[8]", ROW),
        ("float[3,4]", ROW),
        ("float[N,4]", ROW),
        ("float[?,4]", ROW),
        ("float[N,4]", "float[M,4]"),
        ("double[2,4]", {"elem": "float"}),
    ],
)
@breaks(UNRESOLVED, each=[(ROW, {"elem": "float"}), (ROW, {"proto": "?"}), (ROW, "float[?,4]")])
@keeps(
    MISMATCH,
    UNRESOLVED,
    each=[("float[?,4]", "float[?,4]"), ("float[Two,4]", ROW), ({"unknown": "gap"}, {"proto": "?"})],
)
def input_types(stated, in_graph):
    request = graph_request() | {"knowledge": {"gap": unknown()}}
    main_of(request)["dimensions"] = {"Two": dim(2, 2)}
    main_of(request)["inputs"]["x"]["type"], graph_of(request)["inputs"][0]["type"] = stated, in_graph
    return request


@breaks(MISMATCH, at=f"{MAIN}/outputs/y", each=["float[4,2]", "float16[2,4]"])
@keeps(MISMATCH, each=["float[?,4]"])
def output_type(stated):
    request = graph_request()
    main_of(request)["outputs"]["y"] = stated
    return request


@breaks(
    "WEIGHTS.GRAPH_TYPE_MISMATCH", at=f"{MAIN}/weights/w", each=["double[4,4]", "float[16]", "float[4,5]"]
)
@breaks("WEIGHTS.PORT_DIMENSION_INVALID", each=["float[K,4]"])
def weight_type(stated):
    request = graph_request()
    main_of(request)["weights"]["w"]["type"] = stated
    return request


@breaks("WEIGHTS.GRAPH_TYPE_MISMATCH", each=["float[?,4]"])
@breaks(UNRESOLVED, at=f"{MAIN}/weights/w", each=[{"elem": "float"}])
def weight_type_in_the_graph(stated):
    request = graph_request()
    graph_of(request)["inputs"][1]["type"] = stated
    return request


@breaks("WEIGHTS.TENSOR_NOT_FOUND", times=1, each=[("kernel", {}), ("w", {"w": "ghost"}), ("w", {"w": "h"})])
@breaks("WEIGHTS.GRAPH_BINDING_INVALID", at=f"{MAIN}/body/weights/twin", each=[("twin w", {"twin": "w"})])
@breaks("WEIGHTS.REFERENCE_NOT_FOUND", each=[("w", {"ghost": "w"}), ("kernel", {"kernle": "w"})])
@keeps(
    "WEIGHTS.TENSOR_NOT_FOUND",
    "WEIGHTS.GRAPH_BINDING_INVALID",
    "WEIGHTS.GRAPH_TYPE_MISMATCH",
    "WEIGHTS.DEFAULT_NOT_ALLOWED",
    each=[("kernel", {"kernel": "w"})],
)
def weight_ports(names, mapping):
    request = graph_request()
    main_of(request)["weights"] = {name: {"type": "float[4,4]"} for name in names.split()}
    main_of(request)["body"]["weights"] = {name: {"graph_input": target} for name, target in mapping.items()}
    return request


@breaks("WEIGHTS.DEFAULT_NOT_ALLOWED", each=["beside the input", "alone", "sparse"])
def weight_is_an_initializer(how):
    request = graph_request()
    main = graph_of(request)
    if how == "sparse":
        parts = {"values": tensor("w", "float[1]", [1]), "indices": tensor("", "int64[1]", [0])}
        main["sparse_initializers"] = [parts | {"shape": [4, 4]}]
    else:
        main["initializers"] = [tensor("w", "float[4,4]", [0] * 16)]
    if how == "alone":
        del main["inputs"][1]
    return request
