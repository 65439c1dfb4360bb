"""FILES.*, and the files that a store supplies."""

from assay.protocol.bundle import Bundle
from tests.rules.builders import (
    GRAPH,
    GRAPH_FILE,
    SOME_DIGEST,
    add_extension,
    as_text,
    attribute,
    black_box_request,
    bytes_file,
    document_of,
    external_tensor,
    graph_of,
    graph_request,
    json_file,
    node,
    register_operators,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

STORED = {"kind": "stored"}
LIST = "/functions/main/body/external_data"
MEASURES = {"size_bytes": 2, "digest": SOME_DIGEST}


def at_url(url="https://example.com/model/resolve/0123abc/data.bin?download=true"):
    return {"kind": "url", "url": url}


@breaks("FILES.BYTES_NOT_STATED", times=1, each=[{}, {"size_bytes": 0}, {"digest": SOME_DIGEST}])
@breaks("FILES.BYTES_NOT_STATED", says="size_bytes", each=[{"digest": SOME_DIGEST, "location": STORED}])
@breaks(
    "FILES.BYTES_NOT_STATED",
    says="twice",
    each=[{"content": {}, **MEASURES}, {"content": {}, "size_bytes": 2}],
)
@breaks("FILES.CONTENT_NOT_PERMITTED", says="format", each=[{"content": "a", "format": "bytes/text/plain"}])
@breaks(
    "FILES.CONTENT_NOT_PERMITTED",
    at="/files/log/content",
    each=[{"content": {}, "location": STORED}, {"content": {}, "location": at_url(), **MEASURES}],
)
@keeps(
    "FILES.BYTES_NOT_STATED",
    "FILES.CONTENT_NOT_PERMITTED",
    each=[{"content": {}}, {"content": 0}, {"content": ""}, {"location": STORED, **MEASURES}],
)
def json_file_states(statement):
    return black_box_request() | {"files": {"log": {"role": "evidence", "format": "json", **statement}}}


@breaks("FILES.CONTENT_NOT_PERMITTED", says="objects", each=[{"content": {}}])
@breaks("FILES.BYTES_NOT_STATED", each=[{}])
@breaks("SCHEMA.OBJECT_UNEXPECTED", says="location", each=[{"location": STORED, **MEASURES}])
def object_beside(statement):
    return Bundle(json_file_states(statement), {"log": b"{}"})


def store_of(*contents):
    return {"lookup": {bytes_file(data)["digest"]: data for data in contents}.get}


@breaks(
    "FILES.LOCATION_UNSUPPORTED",
    says="settings",
    each=[STORED],
    options={"allow_stored": False, **store_of()},
)
@breaks("FILES.LOCATION_UNSUPPORTED", says="settings", each=[at_url()], options={"allow_urls": False})
@breaks(
    "FILES.LOCATION_UNSUPPORTED",
    says="X-Amz-Signature",
    each=[at_url("https://example.com/a?X-Amz-Signature=0")],
)
@breaks("FILES.LOCATION_UNSUPPORTED", says="host", each=[at_url("https://example.com:port/a")])
@keeps("FILES.LOCATION_UNSUPPORTED", "SCHEMA.FILE_UNPROVED", each=[STORED, at_url()])
@keeps(
    "FILES.LOCATION_UNSUPPORTED", each={"stored": STORED}, options={"allow_urls": False, **store_of(b"abc")}
)
@keeps("FILES.LOCATION_UNSUPPORTED", each={"url": at_url()}, options={"allow_stored": False})
@keeps("SCHEMA.FILE_MISSING", each={"url-needs-no-store": at_url()}, options=store_of())
@breaks("SCHEMA.FILE_MISSING", says="assay upload", each=[STORED], options=store_of())
@breaks("SCHEMA.FILE_DIGEST_MISMATCH", each=[STORED], options={"lookup": lambda digest: b"abd"})
def sample_lies(location):
    return black_box_request() | {"files": {"data": bytes_file(b"abc", "sample", location=location)}}


SOUND_GRAPH = as_text(document_of(graph_request()))
BROKEN_GRAPH = SOUND_GRAPH.replace(b'["x", "w"]', b'["x", "ghost"]')


@breaks("SCHEMA.FILE_UNPROVED", at=f"/files/{GRAPH_FILE}/location", each={"no-store": BROKEN_GRAPH})
@breaks(
    "GRAPH.VALUE_NOT_FOUND",
    at=f"{GRAPH}/nodes/0/inputs/1",
    each={"broken": BROKEN_GRAPH},
    options=store_of(BROKEN_GRAPH),
)
@keeps("SCHEMA.FILE_UNPROVED", each={"sound": SOUND_GRAPH}, options=store_of(SOUND_GRAPH))
def stored_graph(data):
    return graph_request() | {"files": {GRAPH_FILE: bytes_file(data, format="json", location=STORED)}}


@breaks("SCHEMA.FILE_UNPROVED", at="/files/ext.schema/location")
def extension_schema_at_a_url():
    request = black_box_request()
    request["functions"]["main"]["contract"] = {"layout": add_extension(request, "layout")}
    request["files"]["ext.schema"] = bytes_file(b"false", "extension", "json", location=at_url())
    return request


def with_constant(stated="float[4]", **source):
    constant = {"type": stated, "source": {"kind": "file", "file": "table", **source}}
    return black_box_request() | {"constants": {"k": constant}}


@breaks("FILES.CONSTANT_ROLE_INVALID", at="/constants/k/source/file", each=["sample", "evidence"])
@keeps("FILES.CONSTANT_ROLE_INVALID", each=["model", "extension"])
def constant_file_has_the_role(role):
    return with_bytes(with_constant(), "table", bytes(16), role)


@breaks(
    "FILES.CONSTANT_SIZE_MISMATCH",
    each=[("float[4]", 12), ("float[4]", 144), ("int4[3]", 3), ("float[0]", 1)],
)
@breaks(
    "FILES.CONSTANT_SIZE_MISMATCH",
    at="/constants/k/type",
    each=[("float[N]", 4), ("string[1]", 1), (f"int8[{2**53}]", 1)],
)
@keeps(
    "FILES.CONSTANT_SIZE_MISMATCH",
    each=[("double[]", 8), ("int4[3]", 2), ("bool[3]", 3), ("float[1,2,0,64]", 0), ("string[0]", 0)],
)
def constant_file_has_the_size(stated, size):
    return with_bytes(with_constant(stated), "table", bytes(size))


@breaks("FILES.CONSTANT_SIZE_MISMATCH", at="/constants/k/source/key", times=1)
def constant_in_a_container():
    return with_bytes(with_constant(key="k"), "table", bytes(16))


@breaks("FILES.CONSTANT_SIZE_MISMATCH", says="has 9")
def constant_written_as_json():
    return with_constant() | {"files": {"table": json_file([1, 2, 3, 4])}}


@breaks("FILES.LOCATION_UNSUPPORTED", says="has to travel", times=1, each=[STORED, at_url()])
def constant_lies(location):
    return with_constant() | {"files": {"table": bytes_file(bytes(16), location=location)}}


@breaks(
    "FILES.EXTERNAL_DATA_MISMATCH", at=LIST, says="does not list", times=1, each=[[], ["B"], ["./a", "B"]]
)
@breaks("FILES.EXTERNAL_DATA_MISMATCH", says="repeats", times=1, each=[["B", "a", "a"]])
@breaks("FILES.EXTERNAL_DATA_MISMATCH", says='order: "B", "a"', times=1, each=[["a", "B"]])
@breaks("FILES.EXTERNAL_DATA_MISMATCH", says="No tensor", times=1, each=[["B", "a", "c"]])
@keeps("FILES.EXTERNAL_DATA_MISMATCH", each=[["B", "a"]])
def body_lists(locations, role="model"):
    """An initializer lies in "a", and the value of a Constant node in "B"."""
    request = graph_request()
    graph_of(request)["initializers"] = [external_tensor("k", "float[1]", "a", 0, 4)]
    value = attribute("tensor", external_tensor("", "float[1]", "B", 4, 4))
    graph_of(request)["nodes"].append(node("Constant", "", "c", value=value))
    entries = [{"location": location, "file": "data"} for location in locations]
    request["functions"]["main"]["body"]["external_data"] = entries
    return with_bytes(register_operators(request), "data", bytes(8), role)


@breaks("FILES.EXTERNAL_DATA_FILE_INVALID", at=f"{LIST}/1/file", each=["sample", "evidence", "extension"])
@keeps("FILES.EXTERNAL_DATA_FILE_INVALID", each=["model"])
def external_data_has_the_role(role):
    return body_lists(["B", "a"], role)
