"""SCHEMA.*: JSON that is not a request, and files that are not as stated."""

import base64

from assay.protocol.bundle import Bundle
from tests.rules.builders import (
    GRAPH,
    GRAPH_FILE,
    SOME_DIGEST,
    as_text,
    attribute,
    black_box_request,
    bytes_file,
    document_of,
    graph_of,
    graph_request,
    steps_request,
    torch_request,
    unknown,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

PORT = "/functions/main/inputs/x"


def holder_of(request, pointer):
    *path, key = pointer.split("/")[1:]
    for step in path:
        request = request[step]
    return request, key


def breaks_where_written(code, edits, **expected):
    """Each edit is a pointer and a value, and the finding lies at the pointer."""
    for pointer, value in edits:
        breaks(code, at=pointer, times=1, each=[(pointer, value)], **expected)(written)


@keeps("SCHEMA.ABSENT_ONLY", each=[("/note", ""), ("/baseline", None), ("/tied_weights", [])])
@keeps("SCHEMA.TYPE_INVALID", each=[(f"{PORT}/domain", {"distinct": 2.0, "minimum": 0})])
@keeps("SCHEMA.VALUE_INVALID", each=[("/name", "a" * 128), ("/source/version", "2.8.0+cu128")])
@keeps("SCHEMA.KEY_UNKNOWN", each=[(f"{PORT}/private", False)])
@breaks("SCHEMA.ABSENT_ONLY", each=[("/optimize", {"all": {"where": {"entrypoint": "run"}, "wants": []}})])
@breaks("SCHEMA.KEY_MISSING", at="/functions/main/state/s", each=[("/functions/main/state", {"s": {}})])
@breaks("SCHEMA.KEY_MISSING", says="kind", each=[("/source/coverage", {})])
@breaks(
    "SCHEMA.VALUE_INVALID",
    at="/links/1st",
    each=[("/links", {"1st": {"url": "u", "kind": "paper", "title": "t"}})],
)
def written(pointer, value):
    request = black_box_request()
    holder, key = holder_of(request, pointer)
    holder[key] = value
    return request


breaks_where_written("SCHEMA.ABSENT_ONLY", [("/note", None), ("/functions/main/note", None)])
breaks_where_written("SCHEMA.KEY_UNKNOWN", [("/extra", 1), (f"{PORT}/shape", [2, 4])])
breaks_where_written(
    "SCHEMA.TYPE_INVALID",
    [("/version", 2), ("/files", []), ("/links", None), (f"{PORT}/private", 0), (f"{PORT}/type", 1)],
)
breaks_where_written(
    "SCHEMA.VALUE_INVALID",
    [
        ("/version", "2"),
        ("/name", "tiny\n"),
        ("/name", "a" * 129),
        ("/protocol_version", "5.0"),
        ("/previous", SOME_DIGEST.upper()),
        ("/entrypoints", {}),
        ("/functions/main/body/kind", "blackbox"),
        (f"{PORT}/type", "float32[2,4]"),
        (f"{PORT}/type", "float[2, 4]"),
        (f"{PORT}/type", "float[02]"),
        (f"{PORT}/type", "float[-1]"),
    ],
)
breaks_where_written("SCHEMA.REFERENCE_NOT_FOUND", [("/entrypoints/run/function", "mian")], says='"main"')


@breaks("SCHEMA.VALUE_INVALID", each=[-1, 1.5, 2**53])
@breaks("SCHEMA.TYPE_INVALID", each=[True, "2"])
def count_that_is_no_natural_number(count):
    return written(f"{PORT}/domain", {"distinct": count})


@breaks("SCHEMA.KEY_MISSING", times=1, each=["/previous", "/examples", "/source/name", f"{PORT}/type"])
@keeps("SCHEMA.KEY_MISSING", each=["/functions/main/note"])
def left_out(pointer):
    request = written("/functions/main/note", "Optional.")
    holder, key = holder_of(request, pointer)
    del holder[key]
    return request


@breaks("SCHEMA.KEY_UNKNOWN", at="/entrypoint", says='Did you mean "entrypoints"', times=1)
def mistyped_key_is_not_also_missing():
    request = black_box_request()
    request["entrypoint"] = request.pop("entrypoints")
    return request


@breaks("SCHEMA.VALUE_INVALID", also=["SCHEMA.TYPE_INVALID", "GRAPH.VALUE_NOT_FOUND"])
def faults_in_other_sections_hide_nothing():
    request = graph_request() | {"version": "1", "links": []}
    graph_of(request)["nodes"][1]["inputs"] = ["ghost"]
    return request


@breaks("SCHEMA.DOCUMENT_INVALID", times=1, each=[b"null", b"[]", b"3", b"{}", b'{"name": "package"}'])
def other_json(text):
    return text


@breaks("SCHEMA.SET_UNSORTED", says='"/name", "/source"', each=[["/source", "/name"]])
@breaks("SCHEMA.SET_DUPLICATE", each=[["/name", "/name"]])
@keeps("SCHEMA.SET_UNSORTED", "SCHEMA.SET_DUPLICATE", each=[["/name", "/source", "/source/name"]])
def subjects(members):
    return written("/knowledge", {"open": unknown() | {"subjects": members}})


@breaks("SCHEMA.SET_UNSORTED", each=[["a", "Z"], ["a", "a b"], ["\U0001f600", "\uffff"]])
@keeps("SCHEMA.SET_UNSORTED", each=[["Z", "a"], ["a b", "a"], ["\uffff", "\U0001f600"]])
def sets_sort_by_the_bytes_of_their_json(names):
    request = graph_request()
    for node, name in zip(graph_of(request)["nodes"], names, strict=True):
        node["name"] = name
    return request | {"optimize": {"part": {"where": {"function": "main"}, "select": {"nodes": names}}}}


@breaks("SCHEMA.REFERENCE_NOT_FOUND", at="/functions/main/body/steps/first/call", times=1)
def step_calls_nothing():
    request = steps_request()
    request["functions"]["main"]["body"]["steps"]["first"]["call"] = "ghost"
    return request


@keeps("SCHEMA.REFERENCE_NOT_FOUND")
def each_map_has_its_own_names():
    return with_bytes(steps_request(), "main", b"", "evidence")


@breaks("SCHEMA.KEY_CONFLICT", each=[{"value": 1, "dtype": "float32"}])
@keeps("SCHEMA.KEY_CONFLICT", each=[{"value": None}])
def torch_argument(argument):
    request = torch_request()
    graph_of(request)["nodes"][1]["arguments"]["extra"] = argument
    return request


@breaks("SCHEMA.VALUE_INVALID", each=[2**53, str(2**63), "07", 0.5])
@keeps("SCHEMA.VALUE_INVALID", each=[-1, -1.0, str(-(2**63)), str(2**63 - 1)])
def int64_attribute(value):
    request = graph_request()
    graph_of(request)["nodes"][1]["attributes"]["__mark"] = attribute("int", value)
    return request


@breaks("SCHEMA.KEY_MISSING", at=f"{GRAPH}/nodes/1", says="attributes", times=1)
def graph_node_lacks_a_key():
    request = graph_request()
    del graph_of(request)["nodes"][1]["attributes"]
    return request


@breaks("SCHEMA.ENVELOPE_INVALID", each=[{"files": {}}, {"objects": []}])
@breaks(
    "SCHEMA.ENVELOPE_INVALID", at="/objects/a", each=[{"objects": {"a": text}} for text in ("*", "YQ", 1)]
)
@keeps("SCHEMA.ENVELOPE_INVALID", each=[{}, {"objects": {}}])
def wrapped(beside):
    return as_text({"request": black_box_request(), **beside})


@keeps("SCHEMA.ENVELOPE_INVALID", "SCHEMA.FILE_MISSING", "SCHEMA.OBJECT_UNEXPECTED")
def graph_travels_as_wrapped_base64():
    request = graph_request()
    data = as_text(document_of(request))
    request["files"][GRAPH_FILE] = bytes_file(data, format="json")
    return as_text({"request": request, "objects": {GRAPH_FILE: base64.encodebytes(data).decode()}})


@breaks("SCHEMA.FILE_MISSING", at="/files/log", each=[{}])
@breaks("SCHEMA.FILE_SIZE_MISMATCH", at="/files/log/size_bytes", each=[{"log": b"abcd"}])
@breaks(
    "SCHEMA.FILE_SIZE_MISMATCH", says="git lfs pull", each=[{"log": b"version https://git-lfs.github.com"}]
)
@breaks("SCHEMA.FILE_DIGEST_MISMATCH", at="/files/log/digest", each=[{"log": b"abd"}])
@breaks("SCHEMA.OBJECT_UNEXPECTED", at="/objects/logs", each=[{"log": b"abc", "logs": b""}])
@keeps("SCHEMA.FILE_SIZE_MISMATCH", "SCHEMA.FILE_DIGEST_MISMATCH", each=[{"log": b"abc"}])
def objects_of_a_three_byte_file(objects):
    return Bundle(written("/files", {"log": bytes_file(b"abc", "evidence")}), objects)
