"""Change some values of a JSON text, and leave every other character as its author wrote it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

Edits = Mapping[tuple[str, ...], Any]
"""The new value at each path. The last key of a path may be new to an object that is not empty."""

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()


def edited(text: str, edits: Edits) -> str:
    """`text` must be valid JSON."""
    parts, done = [], 0
    for start, end, written in _changes(text, _skip(text, 0), edits):
        parts += [text[done:start], written]
        done = end
    return "".join([*parts, text[done:]])


def _changes(text: str, start: int, edits: Edits) -> Iterator[tuple[int, int, str]]:
    if () in edits:
        yield start, _DECODER.raw_decode(text, start)[1], _spelled(edits[()])
        return
    inner: defaultdict[str, dict[tuple[str, ...], Any]] = defaultdict(dict)
    for path, value in edits.items():
        inner[path[0]][path[1:]] = value
    end = start
    for key, at, end in _members(text, start):  # noqa: B007 - new keys go after the last member
        if key in inner:
            yield from _changes(text, at, inner.pop(key))
    indent = text[start + 1 : _skip(text, start + 1)] or " "
    for key, added in inner.items():
        yield end, end, f",{indent}{_spelled(key)}: {_spelled(added[()])}"


def _members(text: str, start: int) -> Iterator[tuple[str, int, int]]:
    """The key or index of each member of the container at `start`, and where its value starts and ends."""
    at, index = _skip(text, start + 1), 0
    while text[at] not in "]}":
        key = str(index)
        if text[start] == "{":
            key, at = _DECODER.raw_decode(text, at)
            at = _skip(text, _skip(text, at) + 1)
        end = _DECODER.raw_decode(text, at)[1]
        yield key, at, end
        at, index = _skip(text, end), index + 1
        at = _skip(text, at + 1) if text[at] == "," else at


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
