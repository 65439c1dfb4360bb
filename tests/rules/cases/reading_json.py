"""JSON.*: text that has no single meaning."""

import codecs
import json

from assay.protocol.limits import MAX_DEPTH, MAX_DOCUMENT_BYTES
from tests.rules.builders import as_text, black_box_request, with_bytes
from tests.rules.catalog import breaks, keeps

SETTING = "/source/configuration/values/setting"


def with_setting(value):
    """The setting lies inside four objects."""
    request = black_box_request()
    request["source"]["configuration"] = {"family": "f", "variant": "v", "values": {"setting": value}}
    return request


def with_setting_text(text):
    return as_text(with_setting("HERE")).replace(b'"HERE"', text)


@breaks("JSON.DUPLICATE_KEY", at=f"{SETTING}/a", each=[b'{"a": 1, "a": 1}', b'{"a": 1, "\\u0061": 2}'])
@breaks("JSON.DUPLICATE_KEY", times=2, each=[b'[{"a": 1, "a": 2}, {"b": 1, "b": 2}]'])
@keeps("JSON.DUPLICATE_KEY", each=[b'{"a": {"a": 1}, "A": 2}'])
@breaks("JSON.NUMBER_INVALID", at=SETTING, each=[b"NaN", b"Infinity", b"-Infinity", b"1e999", b"-1e999"])
@breaks("JSON.NUMBER_INVALID", at=SETTING, each={"400-digits": b"9" * 400, "9000-digits": b"9" * 9000})
@keeps("JSON.NUMBER_INVALID", each=[b"1.7976931348623157e308", b"1e-999", b"-0", b'"NaN"', b"9" * 30])
@breaks("JSON.STRING_INVALID", each=[b'"\\ud800"', b'"\\udc00\\ud800"', b'{"\\udfff": 1}'])
@keeps("JSON.STRING_INVALID", each=[b'"\\ud83d\\ude00"', b'"\\\\ud800"', b'"\\u0000"'])
@breaks("JSON.SYNTAX_INVALID", says="comma", each=[b"[1,]", b'{"a": 1,}'])
@breaks("JSON.SYNTAX_INVALID", says="comment", each=[b"1 // one\n"])
@breaks("JSON.SYNTAX_INVALID", says="line 1", each=[b"01", b"'a'", b"+1", b"1.", b'"a\tb"', b"True"])
@breaks("JSON.ENCODING_INVALID", says="UTF-8", each=[b'"caf\xe9"', b'"\xed\xa0\x80"'])
def setting_as_text(text):
    return with_setting_text(text)


@breaks("JSON.SYNTAX_INVALID", says="empty", each=[b"", b" \n"])
@breaks("JSON.SYNTAX_INVALID", says="truncated", each=[b'{"kind": "run', b'{"files": {'])
@breaks("JSON.SYNTAX_INVALID", says="git lfs pull", each=[b"version https://git-lfs.github.com/spec/v1\n"])
@breaks("JSON.SYNTAX_INVALID", says="web page", each=[b"<!DOCTYPE html>"])
@breaks("JSON.SYNTAX_INVALID", each=[b"{} {}"])
@breaks("JSON.ENCODING_INVALID", says="byte-order mark", each=["{}".encode("utf-16-le")])
def whole_file(data):
    return data


@keeps("JSON.SYNTAX_INVALID", "JSON.ENCODING_INVALID", each=["utf-8-sig", "utf-16", "utf-32"])
def saved_on_windows(encoding):
    return json.dumps(black_box_request(), indent=2).replace("\n", "\r\n").encode(encoding)


@breaks("JSON.DUPLICATE_KEY", at="/objects/notes/a", each=[b'{"a": 1, "a": 2}'])
@breaks("JSON.SYNTAX_INVALID", at="/objects/notes", each=[b"{"])
@breaks("JSON.ENCODING_INVALID", at="/objects/notes", each=["{}".encode("utf-16")])
@keeps("JSON.ENCODING_INVALID", each=[codecs.BOM_UTF8 + b"{}\r\n"])
def json_file_among_the_objects(data):
    return with_bytes(black_box_request(), "notes", data, "evidence", "json")


@breaks("JSON.TOO_DEEP", says=str(MAX_DEPTH), times=1, each=[MAX_DEPTH - 3, 100_000])
@keeps("JSON.TOO_DEEP", each=[MAX_DEPTH - 4])
def nested_arrays(depth):
    return with_setting_text(b"[" * depth + b"]" * depth)


@keeps("JSON.TOO_DEEP", "JSON.TOO_LARGE")
def brackets_in_a_long_text():
    return as_text(with_setting('\\"[' * 100_000))


@breaks("JSON.TOO_LARGE", says="limit")
def text_past_the_limit():
    return with_setting(["x" * 2**20] * (MAX_DOCUMENT_BYTES // 2**20))


@breaks("JSON.VALUE_INVALID", at=SETTING, each={"class": int, "key": {1: "one"}, "set": {1}, "bytes": b"a"})
@breaks("JSON.NUMBER_INVALID", at=SETTING, each=[float("inf"), 10**400])
@breaks("JSON.STRING_INVALID", at=SETTING, each=["\ud800"])
@keeps("JSON.VALUE_INVALID", each=[[None, True, 1, 1.5, "a", {"b": []}]])
def setting_built_in_python(value):
    return with_setting(value)
