"""JSON with one meaning: no repeated key, no NaN, no number past a double, no half of a character."""

import codecs
import json
import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jiter
import msgspec

from assay.protocol.findings import DocumentError, Finding, Place, error, quote
from assay.protocol.json_text import collector_paused, has_plain_scalars, is_deeper_than
from assay.protocol.limits import MAX_DEPTH, MAX_DOCUMENT_BYTES

_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SAVE_AS_UTF8 = "Save the file as UTF-8."


class _RepeatedKeys(dict[str, Any]):
    """An object that named some keys more than once."""

    repeated: list[str]


class _Keyword(str):
    """NaN or Infinity, written bare."""


def parse_json(data: bytes, at: Place = (), *, utf8_only: bool = False) -> Any:
    """Raises DocumentError with every fault, each placed under `at`."""
    require_readable_size(len(data), at)
    text = data.removeprefix(codecs.BOM_UTF8) if utf8_only else _as_utf8(data, at)
    with collector_paused():
        try:
            value = jiter.from_json(text, allow_inf_nan=False, catch_duplicate_keys=True)
        except ValueError:
            # jiter stops at the first fault and names no path, so a slower parser finds them all.
            value = _parse_leniently(text, at)
        else:
            if has_plain_scalars(value) and not is_deeper_than(text, MAX_DEPTH):
                return value
        _require_no_faults(value, at)
        return value


def require_strict(value: Any) -> None:
    """Hold a value that was built in memory to the rules of one that is read from a file."""
    try:
        text = msgspec.json.encode(value, order="sorted")
    except (TypeError, ValueError, RecursionError):
        _require_no_faults(value, ())
        return
    require_readable_size(len(text), ())
    with collector_paused():
        # msgspec also encodes sets, bytes and dates, and those come back as something else.
        if not has_plain_scalars(value) or is_deeper_than(text, MAX_DEPTH) or jiter.from_json(text) != value:
            _require_no_faults(value, ())


def require_readable_size(size: int, at: Place) -> None:
    if size > MAX_DOCUMENT_BYTES:
        message = f"The document has {size:,} bytes, and the limit is {MAX_DOCUMENT_BYTES:,}."
        repair = "Keep large tensors out of the JSON: make them weight ports or external data in a bundle."
        raise DocumentError([error("JSON.TOO_LARGE", at, message, repair)])


def encoding_of(data: bytes) -> str:
    """The codec that reads the text with its byte-order mark, and writes it back unchanged."""
    return next((encoding for mark, encoding in _WIDE_ENCODINGS.items() if data.startswith(mark)), "utf-8")


def _as_utf8(data: bytes, at: Place) -> bytes:
    if (encoding := encoding_of(data)) != "utf-8":
        data = _decode(data, encoding, at).encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _decode(data: bytes, encoding: str, at: Place) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as cause:
        message = f"The file is not {encoding.upper()} text: byte {cause.start} starts no character."
        raise DocumentError([error("JSON.ENCODING_INVALID", at, message, _SAVE_AS_UTF8)]) from None


def _parse_leniently(data: bytes, at: Place) -> Any:
    if b"\0" in data[:2]:
        message = "The file is binary, or is UTF-16 text with no byte-order mark."
        raise DocumentError([error("JSON.ENCODING_INVALID", at, message, _SAVE_AS_UTF8)])
    text = _decode(data, "utf-8", at)
    try:
        return json.loads(text, object_pairs_hook=_object, parse_constant=_Keyword, parse_int=_integer)
    except RecursionError:
        raise DocumentError([_too_deep(at)]) from None
    except json.JSONDecodeError as cause:
        raise DocumentError([error("JSON.SYNTAX_INVALID", at, *_explain(cause))]) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    marked = _RepeatedKeys(members)
    marked.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    return marked


def _integer(digits: str) -> float:
    # Python refuses to read an integer of thousands of digits.
    return int(digits) if len(digits) < 400 else math.inf


def _explain(cause: json.JSONDecodeError) -> tuple[str, str]:
    """The message and the repair for a fault of syntax. Neither repeats the text, which may be anything."""
    start, rest = cause.doc.lstrip(), cause.doc[cause.pos :].strip()
    if not start:
        return "The file is empty.", "Write or upload it again."
    if start.startswith("version https://git-lfs"):
        return "The file is a Git LFS pointer, not the document.", "Run `git lfs pull`, then copy it again."
    if start.startswith("<"):
        return "The file is a web page (HTML or XML), not JSON.", "Download the raw file again."
    where = f"line {cause.lineno}, column {cause.colno}"
    if not rest or cause.msg.startswith("Unterminated"):
        return f"The JSON is truncated at {where}.", "Write or upload the whole file again."
    if rest.startswith(("//", "/*", "#")):
        return f"There is a comment at {where}.", 'JSON has no comments: use a "note" field.'
    if "trailing comma" in cause.msg or (rest[0] in "]}" and cause.doc[: cause.pos].rstrip().endswith(",")):
        return f"A comma comes before the closing bracket at {where}.", "Remove the comma."
    return f"The text is not JSON at {where}: {cause.msg.removesuffix(' at')}.", "Mend the syntax there."


def _require_no_faults(value: Any, at: Place) -> None:
    if findings := list(_faults(value, at, at)):
        raise DocumentError(findings)


def _faults(value: Any, at: Place, root: Place) -> Iterator[Finding]:
    if not isinstance(value, dict | list | tuple):
        yield from _scalar_faults(value, at)
        return
    if len(at) - len(root) >= MAX_DEPTH:
        raise DocumentError([_too_deep(root)])
    if isinstance(value, dict):
        yield from _key_faults(value, at)
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _faults(member, (*at, key), root)


def _key_faults(members: dict[Any, Any], at: Place) -> Iterator[Finding]:
    for key in members.repeated if isinstance(members, _RepeatedKeys) else ():
        message = f"The key {quote(key)} appears more than once in one object."
        yield error("JSON.DUPLICATE_KEY", (*at, key), message, "Keep one, and rename or remove the others.")
    for key in members:
        if isinstance(key, str):
            yield from _scalar_faults(key, (*at, key))
        else:
            message = f"A key is a Python {type(key).__name__}."
            yield error("JSON.VALUE_INVALID", at, message, "Use a string for every key.")


def _scalar_faults(value: Any, at: Place) -> Iterator[Finding]:
    if isinstance(value, _Keyword) or (isinstance(value, float) and math.isnan(value)):
        repair = 'Write a finite number. A graph spells the others as "NaN", "Infinity" and "-Infinity".'
        yield error("JSON.NUMBER_INVALID", at, "JSON has no bare NaN or Infinity.", repair)
    elif type(value) in (int, float):
        if abs(value) > sys.float_info.max:
            message = "The number is too large for a 64-bit float."
            yield error("JSON.NUMBER_INVALID", at, message, "Write a number below 1.8e308 in magnitude.")
    elif type(value) is str:
        if not value.isascii() and not has_plain_scalars(value):
            message = "The text holds half of a surrogate pair, which is no character."
            yield error("JSON.STRING_INVALID", at, message, "Write both halves of the pair, or neither.")
    elif value is not None and not isinstance(value, bool):
        message = f"A Python {type(value).__name__} is not a JSON value."
        yield error("JSON.VALUE_INVALID", at, message, "Use only dict, list, str, int, float, bool and None.")


def _too_deep(at: Place) -> Finding:
    message = f"The document nests arrays and objects more than {MAX_DEPTH} deep."
    return error("JSON.TOO_DEEP", at, message, "Flatten the nested values or subgraphs.")
