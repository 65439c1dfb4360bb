"""Skim the protobuf encoding of a model, to parse its structure and leave its weights on disk."""

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import onnx

_LARGE = 16 * 1024
_BLOCK = 4096
_LONGEST_HEAD = 20
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}

# Field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """The bytes end inside a field."""

    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def skim_model(file: BinaryIO, name: str) -> bytes:
    """The encoded model, with each large initializer turned into external data that points into `name`."""

    def initializer(field: _Field) -> bytes:
        return encoded_field(_INITIALIZER, _rewrite(file, field.payload, field.end, _RAW_DATA, raw_data))

    def graph(field: _Field) -> bytes:
        return encoded_field(_GRAPH, _rewrite(file, field.payload, field.end, _INITIALIZER, initializer))

    def raw_data(field: _Field) -> bytes:
        pointer = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
        length = field.end - field.payload
        for key, value in (("location", name), ("offset", field.payload), ("length", length)):
            pointer.external_data.add(key=key, value=str(value))
        return pointer.SerializeToString()

    return _rewrite(file, 0, file.seek(0, os.SEEK_END), _GRAPH, graph)


def _rewrite(file: BinaryIO, start: int, end: int, number: int, change: Callable[[_Field], bytes]) -> bytes:
    """One message's bytes, with each large field of that number changed."""
    kept: list[bytes] = []
    changed: list[bytes] = []
    position = start
    for field in _large_fields(file, start, end):
        if field.number == number:
            kept.append(_read(file, position, field.start))
            # The last value of a field wins, so the pointer goes after any stated data_location.
            (changed if number == _RAW_DATA else kept).append(change(field))
            position = field.end
    return b"".join([*kept, _read(file, position, end), *changed])


def _large_fields(file: BinaryIO, position: int, end: int) -> Iterator[_Field]:
    block, start = b"", position
    while position < end:
        if position + _LONGEST_HEAD > start + len(block) < end:
            block, start = _read(file, position, min(position + _BLOCK, end)), position
        tag, used = _varint(block, position - start, start)
        wire_type, length = tag & 7, 0
        if wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        elif wire_type in (0, _LENGTH_DELIMITED):
            value, used = _varint(block, used, start)
            length = value if wire_type else 0
        else:
            raise WireError
        if tag >> 3 == 0:
            raise WireError
        if (after := start + used + length) > end:
            raise TruncatedError(after)
        if length >= _LARGE:
            yield _Field(tag >> 3, position, start + used, after)
        position = after


def _varint(block: bytes, index: int, start: int) -> tuple[int, int]:
    """The value and the index after it. The block lies at `start` in the file."""
    if index < len(block) and block[index] < 0x80:
        return block[index], index + 1
    value = 0
    for shift in range(0, 70, 7):
        if index == len(block):
            raise TruncatedError(start + index + 1)
        value |= (block[index] & 0x7F) << shift
        index += 1
        if block[index - 1] < 0x80:
            return value, index
    raise WireError


def encoded_field(number: int, payload: bytes) -> bytes:
    """A field that holds text, bytes or a message."""
    return _as_varint(number << 3 | _LENGTH_DELIMITED) + _as_varint(len(payload)) + payload


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
