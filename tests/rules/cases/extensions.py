"""EXTENSIONS.*"""

from tests.rules.builders import (
    LOCAL_DOMAIN,
    add_extension,
    black_box_request,
    onnx_operator,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

DRAFT = "https://json-schema.org/draft/2020-12/schema"
PAYLOAD = "/functions/main/contract/numerics/payload"
BITS = {"type": "object", "required": ["bits"], "properties": {"bits": {"type": "integer", "minimum": 8}}}
TREE = {"$schema": DRAFT, "type": "array", "items": {"$ref": "#"}}
TERMS = ("numerics", "reference", "layout", "observe")
SLOT = {"lives": "per_session", "initial": {"kind": "none"}, "reset": "new_instance"}

# For each place: its slot, the keys that lead to a map of the request, and what a use adds to that map.
MAIN = ("functions", "main")
PLACES = {
    "body": ("body", MAIN, lambda use: {"body": use}),
    "input": ("type", MAIN, lambda use: {"inputs": {"x": {"type": use}}}),
    "output": ("type", MAIN, lambda use: {"outputs": {"y": use}}),
    **{term: (term, (*MAIN, "contract"), lambda use, term=term: {term: use}) for term in TERMS},
    "operator": (
        "operator",
        ("operators",),
        lambda use: {"Own": onnx_operator("Own", 0, domain=LOCAL_DOMAIN, semantics=use)},
    ),
    "constant": ("constant", ("constants",), lambda use: {"k": {"type": "float[2]", "source": use}}),
    "initial": ("state", ("state",), lambda use: {"cache": SLOT | {"initial": use}}),
    "reset": ("state", ("state",), lambda use: {"cache": SLOT | {"reset": use}}),
    "target": ("target", ("optimize",), lambda use: {"part": {"where": {"function": "main"}, "select": use}}),
    "storage": ("quantization", MAIN, lambda use: {"quantization": {"storage": use}}),
}


def using(payload=None, schema=None):
    request = black_box_request()
    request["functions"]["main"]["contract"] = {
        "numerics": add_extension(request, "numerics", payload, schema=schema)
    }
    return request


@keeps("EXTENSIONS.SLOT_INVALID", "EXTENSIONS.PAYLOAD_INVALID", each=list(PLACES))
@breaks("EXTENSIONS.PAYLOAD_INVALID", times=1, each=[(place, None, "no object") for place in PLACES])
@breaks(
    "EXTENSIONS.SLOT_INVALID", times=1, each=[(place, "constraint") for place in PLACES if place != "storage"]
)
def used_as(place, defined_for=None, payload=None):
    slot, keys, addition = PLACES[place]
    request = holder = black_box_request()
    for key in keys:
        holder = holder.setdefault(key, {})
    holder |= addition(add_extension(request, defined_for or slot, payload))
    return request


@breaks("SCHEMA.KEY_MISSING", says='"payload": any JSON value')
def use_without_a_payload():
    request = using()
    del request["functions"]["main"]["contract"]["numerics"]["payload"]
    return request


@keeps("EXTENSIONS.SLOT_INVALID")
def payload_only_looks_like_a_use():
    return using({"kind": "extension", "extension": "ghost", "payload": 1})


@breaks(
    "EXTENSIONS.FILE_INVALID",
    at="/extensions/ext/schema",
    each=[("ext.schema", "model", "json"), ("ext.schema", "extension", "bytes/text/plain")],
)
@breaks(
    "EXTENSIONS.FILE_INVALID", at="/extensions/ext/specification", each=[("ext.spec", "evidence", "json")]
)
@keeps(
    "EXTENSIONS.FILE_INVALID",
    each=[("ext.schema", "extension", "json"), ("ext.spec", "extension", "bytes/text/markdown")],
)
def file_is(name, role, format):
    return with_bytes(using(), name, b'{"type": "object"}', role, format)


def depending(request=None, **edges):
    request = request or using()
    for name, others in edges.items():
        if name not in request["extensions"]:
            add_extension(request, "layout", name=name)
        request["extensions"][name]["depends_on"] = others.split()
    return request


@breaks("EXTENSIONS.DEPENDENCY_CYCLE", times=1, each=[{"ext": "ext"}, {"ext": "a", "a": "b", "b": "a"}])
@keeps("EXTENSIONS.DEPENDENCY_CYCLE", each={"diamond": {"ext": "a b", "a": "c", "b": "c", "c": ""}})
def dependencies(edges):
    return depending(**edges)


@breaks("EXTENSIONS.PAYLOAD_INVALID", at=f"{PAYLOAD}/bits", says="minimum of 8", each=[({"bits": 7}, BITS)])
@breaks("EXTENSIONS.PAYLOAD_INVALID", at=f"{PAYLOAD}/1/0", each=[([[], [0]], TREE)])
@breaks(
    "EXTENSIONS.PAYLOAD_INVALID",
    at=PAYLOAD,
    each=[({}, BITS), ({}, False), ("b", {"pattern": "^a"}), ({"a": 1}, {"unevaluatedProperties": False})],
)
@keeps(
    "EXTENSIONS.PAYLOAD_INVALID",
    "EXTENSIONS.SCHEMA_INVALID",
    each={
        "on-the-minimum": ({"bits": 8.0}, BITS),
        "true": (1, True),
        "recursive": ([[], [[]]], TREE),
        "format-is-a-remark": ("no date", {"format": "date"}),
        "anchor": (1, {"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "integer"}}}),
        "own-id": (1, {"$id": "https://example.com/s", "$ref": "s#/$defs/a", "$defs": {"a": {}}}),
        "data-named-ref": (
            {"$ref": "x"},
            {"const": {"$ref": "x"}, "properties": {"$ref": {"type": "string"}}},
        ),
    },
)
def payload_and_schema(payload, schema):
    return using(payload, schema)


@keeps("EXTENSIONS.PAYLOAD_INVALID", "EXTENSIONS.SCHEMA_INVALID")
def deepest_payload_of_a_recursive_schema():
    payload = []
    for _ in range(190):
        payload = [payload]
    return using(payload, TREE)


@breaks("EXTENSIONS.SCHEMA_INVALID", at="/objects/ext.schema/type", times=1, each=[{"type": "whole"}])
@breaks(
    "EXTENSIONS.SCHEMA_INVALID",
    says="draft-07",
    each=[{"$schema": "http://json-schema.org/draft-07/schema#"}],
)
@breaks(
    "EXTENSIONS.SCHEMA_INVALID",
    each={
        "text": "a schema",
        "pattern": {"pattern": "("},
        "inner-draft": {
            "$defs": {"a": {"$id": "a", "$schema": "https://json-schema.org/draft/2019-09/schema"}}
        },
        "unreached-dangling": {"$defs": {"a": {"$ref": "#/$defs/b"}}},
        "dangling-dynamic": {"properties": {"a": {"$dynamicRef": "#ghost"}}},
        "metaschema": {"$ref": DRAFT},
        "reference-to-data": {"$ref": "#/required", "required": ["a"]},
        "under-an-unknown-keyword": {"properties": {"a": {"$ref": "#/own"}}, "own": {"$ref": "#/ghost"}},
        "endless": {"$ref": "#"},
    },
)
def schema_is(schema):
    return using({}, schema)


@breaks("EXTENSIONS.SCHEMA_INVALID", says="depends on", each=[("urn:example:bits", 8, "")])
@breaks("EXTENSIONS.PAYLOAD_INVALID", each=[("urn:example:bits", 7, "base")])
@keeps("EXTENSIONS.SCHEMA_INVALID", each=[("urn:example:bits", 8, "base"), ("base.schema", 8, "base")])
def reference_through_two_dependencies(reference, bits, middle_depends_on):
    request = using({"bits": bits}, {"$ref": reference})
    add_extension(request, "layout", name="base", schema={"$id": "urn:example:bits", **BITS})
    return depending(request, ext="middle", middle=middle_depends_on)


@breaks("EXTENSIONS.SCHEMA_INVALID", at="/objects/base.schema/minimum", times=1)
def faulty_dependency_is_one_fault():
    request = using({}, {"$ref": "base.schema"})
    add_extension(request, "layout", name="base", schema={"minimum": "8"})
    return depending(request, ext="base")


@keeps("EXTENSIONS.PAYLOAD_INVALID", each=[0.3, 7, 1e30, "text"])
@breaks("EXTENSIONS.PAYLOAD_INVALID", says="multiple of 0.1", each=[0.35, 1e-30])
def tenths(number):
    draft = "https://json-schema.org/draft/2020-12/schema"
    return using([number], {"$schema": draft, "multipleOf": 0.1, "items": {"$ref": "#"}})
