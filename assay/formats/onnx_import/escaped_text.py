"""Carry text that is not UTF-8 through JSON. Protobuf hands such a name back as `bytes`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote_from_bytes, unquote_to_bytes

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from assay.formats.onnx_wire import encoded_field

_MARK = b"bytes:"
_TEXT_FIELDS = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)


class NotTextError(Exception):
    """The model must be escaped before it can be converted."""


def text(value: str | bytes) -> str:
    try:
        return value if isinstance(value, str) else value.decode()
    except UnicodeDecodeError:
        raise NotTextError from None


def escape_name(name: str | bytes) -> str:
    return _escape(name.encode() if isinstance(name, str) else name).decode()


def escape_model(model: onnx.ModelProto) -> onnx.ModelProto:
    escaped = onnx.ModelProto()
    escaped.CopyFrom(model)
    _rewrite(escaped, _escape)
    return escaped


def unescape_model(model: onnx.ModelProto) -> None:
    _rewrite(model, _unescape)


def _escape(data: bytes) -> bytes:
    # Good text that happens to start with the mark is escaped too, so that every text has one reading.
    if not data.startswith(_MARK) and data.decode(errors="replace").encode() == data:
        return data
    return _MARK + quote_from_bytes(data).encode()


def _unescape(data: bytes) -> bytes:
    return unquote_to_bytes(data[len(_MARK) :]) if data.startswith(_MARK) else data


def _rewrite(message: Message, change: Callable[[bytes], bytes]) -> None:
    for field, content in message.ListFields():
        if field.name in ("raw_data", "external_data"):
            continue
        members: Any = [content] if isinstance(content, Message | str | bytes) else content
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for member in members:
                _rewrite(member, change)
        elif field.type in _TEXT_FIELDS:
            before = [member.encode() if isinstance(member, str) else member for member in members]
            if (after := list(map(change, before))) != before:
                # Assignment refuses what is not UTF-8, and parsing does not.
                message.ClearField(field.name)
                message.MergeFromString(b"".join(encoded_field(field.number, data) for data in after))
