"""Facts about JSON text, found with byte operations because a Python loop over a graph is too slow."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def without_escapes(text: bytes) -> bytes:
    """The text at the same offsets, with every remaining quote a string's start or end."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text


def is_deeper_than(text: bytes, limit: int) -> bool:
    skeleton = without_escapes(text).translate(_ONE_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(skeleton.split(b'"')[::2])
    for peeled in range(limit):
        if b"[" * (limit - peeled + 1) in brackets:
            return True
        outer = brackets.replace(b"[]", b"")
        if len(outer) == len(brackets):
            return False
        brackets = outer
    return b"[" in brackets


def has_plain_scalars(value: object) -> bool:
    """True proves that every number is finite and every string is Unicode. False proves nothing.

    JSON encoders hide a NaN as null, while MessagePack keeps the bits of each double.
    """
    try:
        return not _PACKED_NON_FINITE.search(msgspec.msgpack.encode(value))
    except (OverflowError, UnicodeError, TypeError, RecursionError):
        return False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Documents hold no cycles, and looking for them triples the time to build a large one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
