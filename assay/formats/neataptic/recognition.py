"""Tell a NeatapticTS model from other JSON by the start of the file, even when it is damaged."""

import codecs
import re
from enum import Enum, auto

HEAD_BYTES = 64 * 1024

_HEADER = ("ir_version", "opset_import", "producer_name", "producer_version", "doc_string", "metadata_props")
_OWN_KEYS = {
    *((key,) for key in (*_HEADER, "graph")),
    *(("graph", key) for key in ("inputs", "outputs", "initializer", "node")),
}
_DEFINITION = {("graph", "node", "["), ("graph", "initializer", "[")}
_PORT = ("graph", "inputs", "[", "type", "tensor_type")
# With the keys in another order, one long list can fill the head.
_LONG_LISTS = {
    ("graph", "initializer", "[", "data_type"),
    ("graph", "node", "[", "op_type"),
    ("metadata_props", "[", "key"),
}
_DEEPEST = len(_PORT)
_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"\s*(:)?)?|[\[\]{}]', re.DOTALL)
_OPENING = re.compile(r'\s*\{\s*"((?:[^"\\]|\\.)*+)"\s*:')
_NO_OBJECT = re.compile(r'\s*(?:[\["0-9-]|true|false|null)')


class Content(Enum):
    MODEL = auto()
    """Whole or broken."""
    SAMPLES = auto()
    """Inputs or outputs that Polygraphy saved, which ingest looks for first."""
    OTHER = auto()
    UNREADABLE = auto()
    """Empty, a placeholder, or cut off before it shows what it is."""


def is_json_name(name: str) -> bool:
    return name.lower().endswith(".json")


def recognise(head: bytes) -> Content:
    """Judge a file by its first `HEAD_BYTES`."""
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if _NO_OBJECT.match(text):
        return Content.OTHER
    opening = _OPENING.match(text)
    if opening and (opening[1],) not in _OWN_KEYS and not re.search(r'"graph"\s*:\s*\{', text):
        return Content.OTHER
    paths, is_closed = _key_paths(text)
    if _PORT in paths or paths >= _DEFINITION:
        return Content.MODEL
    keys = {path for path in paths if path[-1] != "[" and len(path) <= (2 if path[0] == "graph" else 1)}
    if is_closed or not keys <= _OWN_KEYS:
        return Content.OTHER
    is_whole = len(head) < HEAD_BYTES
    if paths & _LONG_LISTS or (is_whole and ("graph", "inputs") in paths):
        return Content.MODEL
    return Content.UNREADABLE if is_whole or not opening else Content.OTHER


def _key_paths(text: str) -> tuple[set[tuple[str, ...]], bool]:
    """The paths to the outer keys, with "[" for a list, and whether the outermost value ends.

    A parser would give up on the very files that must not be missed.
    """
    paths: set[tuple[str, ...]] = set()
    stack: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[0] in ("{", "["):
            stack.append(token[0])
        elif token[0] in ("}", "]") and stack:
            stack.pop()
            if not stack:
                return paths, True
        elif token[2] and stack:
            stack[-1] = token[1]
        if 0 < len(stack) <= _DEEPEST and stack[-1] != "{":
            paths.add(tuple(stack))
    return paths, False
