"""GRAPH.*: the file of a graph, and the values that flow through it."""

from tests.rules.builders import (
    GRAPH,
    GRAPH_FILE,
    as_text,
    attribute,
    document,
    document_of,
    graph,
    graph_of,
    graph_request,
    json_file,
    node,
    request_for,
    tensor,
    values,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

ROW = "float[2]"
THEN = f"{GRAPH}/nodes/1/attributes/then_branch/value"


def with_nodes(*nodes, initializers=()):
    return request_for(document(graph({"x": ROW, "c": "bool[]"}, {"y": ROW}, nodes, initializers)))


def branch(read, made="t"):
    return graph({}, {made: ROW}, [node("Neg", read, made)])


def choice(output, then, otherwise=None):
    branches = {"then_branch": then, "else_branch": otherwise or branch("x", "e")}
    return node("If", "c", output, **{name: attribute("graph", body) for name, body in branches.items()})


def around(then, otherwise=None):
    """The value "before" precedes the If, which makes "picked", and "after" follows it."""
    nodes = [node("Relu", "x", "before"), choice("picked", then, otherwise), node("Relu", "x", "after")]
    return with_nodes(*nodes, node("Add", "picked after", "y"))


@breaks("GRAPH.FILE_INVALID", says="role", each=["sample", "evidence", "extension"])
@keeps("GRAPH.FILE_INVALID", each=["model"])
def graph_role(role):
    request = graph_request()
    request["files"][GRAPH_FILE]["role"] = role
    return request


@breaks("GRAPH.FILE_INVALID", says="format", each=["onnx/ModelProto@1.24.0", "bytes/application/json"])
@keeps("GRAPH.FILE_INVALID", each=["json"])
def graph_format(format):
    request = graph_request()
    return with_bytes(request, GRAPH_FILE, as_text(document_of(request)), format=format)


@breaks("GRAPH.FILE_INVALID", says="not a graph", each=[[1], "text", {"kind": "runlocal.workload"}])
def other_json_as_the_graph(content):
    request = graph_request()
    request["files"][GRAPH_FILE] = json_file(content)
    return request


@breaks("GRAPH.SOURCE_INVALID", at="/functions/main/body/source", each=["sample", "evidence"])
@keeps("GRAPH.SOURCE_INVALID", each=["model"])
def source_role(role):
    request = graph_request()
    request["functions"]["main"]["body"]["source"] = "native"
    return with_bytes(request, "native", b"\x08\x0a", role, "onnx/ModelProto@1.24.0")


@breaks("GRAPH.NAME_DUPLICATE", times=1, each=["inputs", "outputs"])
def boundary_repeats_a_name(side):
    request = graph_request()
    graph_of(request)[side].append(graph_of(request)[side][0])
    return request


@breaks("GRAPH.NAME_DUPLICATE", at=f"{THEN}/outputs/1")
def branch_repeats_an_output():
    then = branch("x")
    then["outputs"] *= 2
    return around(then)


@keeps("GRAPH.NAME_DUPLICATE", "GRAPH.VALUE_NOT_FOUND")
def input_is_also_an_output():
    return request_for(document(graph({"x": ROW}, {"x": ROW, "y": ROW}, [node("Relu", "x", "y")])))


@breaks("GRAPH.VALUE_REDEFINED", at=f"{GRAPH}/nodes/1/outputs/0", times=1, each=["x", "k", "y"])
@keeps("GRAPH.VALUE_REDEFINED", each=["unused"])
def second_node_defines(name):
    nodes = node("Relu", "x", "y"), node("Neg", "x", name)
    return with_nodes(*nodes, initializers=[tensor("k", ROW, [1, 2])])


@breaks("GRAPH.VALUE_REDEFINED", at=f"{GRAPH}/initializers/1/name", each=[["k", "k"]])
@keeps("GRAPH.VALUE_REDEFINED", each={"default-of-an-input": ["x"]})
def initializers_named(names):
    return with_nodes(node("Relu", "x", "y"), initializers=[tensor(name, ROW, [1, 2]) for name in names])


@breaks("GRAPH.VALUE_REDEFINED", at=f"{GRAPH}/nodes/0/outputs/2", each=[["n", "n"]])
@keeps("GRAPH.VALUE_REDEFINED", each=[["", ""]])
def outputs_of_one_node(names):
    return with_nodes(node("Unique", "x", ["y", *names]), node("Dropout", "x", ["other", ""]))


@breaks("GRAPH.VALUE_REDEFINED", at=f"{THEN}/nodes/0/outputs/0", says="enclosing", each=["before"])
@keeps("GRAPH.VALUE_REDEFINED", each={"as-its-sibling": "e", "as-a-later-node": "after"})
def branch_defines(name):
    return around(branch("x", name))


@breaks("GRAPH.VALUE_NOT_FOUND", at=f"{GRAPH}/nodes/0/inputs/0", says="ghost", times=1)
def undefined_value_is_one_fault():
    return with_nodes(node("Add", "ghost ghost", "h"), node("Add", "h ghost", "y"))


@breaks("GRAPH.VALUE_NOT_FOUND", at=f"{GRAPH}/outputs/0")
def nothing_makes_the_output():
    return with_nodes(node("Relu", "x", "z"))


@breaks("GRAPH.VALUE_NOT_FOUND", says="read before")
def nodes_out_of_order():
    return with_nodes(node("Neg", "h", "y"), node("Relu", "x", "h"))


@breaks("GRAPH.VALUE_NOT_FOUND", at=f"{THEN}/nodes/0/inputs/0", each=["ghost", "after", "e"])
@breaks("GRAPH.CYCLE", times=1, each=["picked", "y", "t"])
@keeps("GRAPH.VALUE_NOT_FOUND", "GRAPH.CYCLE", each=["x", "before"])
def branch_reads(name):
    return around(branch(name))


@breaks("GRAPH.VALUE_NOT_FOUND", at=f"{GRAPH}/nodes/1/inputs/0")
def value_of_a_branch_is_read_outside():
    return with_nodes(choice("picked", branch("x")), node("Neg", "t", "y"))


@keeps("GRAPH.VALUE_NOT_FOUND")
def capture_through_two_levels():
    return around(graph({}, {"inner": ROW}, [choice("inner", branch("before"))]))


@breaks("GRAPH.CYCLE", times=1, each=[1, 2, 3000])
def ring_of_nodes(length):
    ring = [node("Neg", f"v{(index + 1) % length}", f"v{index}") for index in range(length)]
    return with_nodes(*ring, node("Relu", "v0", "y"))


@breaks("GRAPH.CYCLE", also="GRAPH.VALUE_NOT_FOUND")
def misordering_beside_a_cycle():
    return with_nodes(node("Neg", "a", "a"), node("Neg", "h", "y"), node("Relu", "x", "h"))


@breaks(
    "GRAPH.TYPE_CONFLICT", at=f"{GRAPH}/values/1", times=1, each=["double[2,4]", "float[4,2]", "float[8]"]
)
@breaks("GRAPH.TYPE_CONFLICT", each=["float[N,4]", {"elem": "int32"}, {"proto": "seq(tensor(float))"}])
@keeps("GRAPH.TYPE_CONFLICT", each=["float[2,4]", "float[?,4]", {"elem": "float"}, {"proto": "?"}])
def output_is_declared_again(stated):
    request = graph_request()
    graph_of(request)["values"] += values({"y": stated})
    return request


@breaks("GRAPH.TYPE_CONFLICT", at=f"{GRAPH}/values/2")
def two_refinements_disagree():
    request = graph_request()
    graph_of(request)["values"] = [{"name": "h", "type": f"float[{rows},4]"} for rows in ("?", 2, 3)]
    return request


@breaks("GRAPH.TYPE_CONFLICT", at=f"{THEN}/values/0")
def branch_retypes_a_captured_value():
    return around(branch("x") | {"values": values({"x": "float[3]"})})


@keeps("GRAPH.TYPE_CONFLICT")
def siblings_type_one_name_differently():
    def counting(size):
        nodes = [node("Shape", "k", "size"), node("Neg", "x", "t")]
        return graph({}, {"t": ROW}, nodes, [tensor("k", f"float[{size}]", [0] * size)])

    return around(counting(1), counting(2))
