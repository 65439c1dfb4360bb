"""Read and write safetensors files as streams, for every value that ONNX has.

The `safetensors` package wants all tensors in memory, and its numpy side lacks bfloat16 and smaller floats.
A value that the format cannot type is written as a `U8` tensor, and `__metadata__` says what it holds.
"""

import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.external_data import byte_count
from assay.formats.tensor_files import Encoded, decode_value, encode_value
from assay.formats.tensor_protos import array_from_proto, proto_from_array
from assay.formats.values import Array, Value

SAFETENSORS = "bytes/application/x-safetensors"
RAW = "bytes/application/octet-stream"
TENSOR = "bytes/application/x-onnx-tensor"
SPARSE = "bytes/application/x-onnx-sparse-tensor"

MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""

_CHUNK = 8 * 1024 * 1024
_METADATA = "__metadata__"
_WRAPPED = "assay:"

_WRITTEN = {
    "BOOL": "BOOL",
    "U8": "UINT8",
    "I8": "INT8",
    "U16": "UINT16",
    "I16": "INT16",
    "U32": "UINT32",
    "I32": "INT32",
    "U64": "UINT64",
    "I64": "INT64",
    "F16": "FLOAT16",
    "BF16": "BFLOAT16",
    "F32": "FLOAT",
    "F64": "DOUBLE",
    "F8_E4M3": "FLOAT8E4M3FN",
    "F8_E5M2": "FLOAT8E5M2",
}
# A reader that lacks one of these newer dtypes refuses the whole file, so they are read and never written.
_READ = _WRITTEN | {
    "C64": "COMPLEX64",
    "F8_E8M0": "FLOAT8E8M0",
    "F8_E4M3FNUZ": "FLOAT8E4M3FNUZ",
    "F8_E5M2FNUZ": "FLOAT8E5M2FNUZ",
    "F6_E2M3": "FLOAT6E2M3",
    "F6_E3M2": "FLOAT6E3M2",
    "F4": "FLOAT4E2M1",
}
_DTYPES = {TensorProto.DataType.Value(element): dtype for dtype, element in _WRITTEN.items()}

_Extent = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


@dataclass(frozen=True)
class StoredValue:
    """A value whose type is known and whose bytes are read on demand."""

    data_type: int
    """ONNX's number for the element type; `UNDEFINED` for a sequence, a map or an empty optional."""
    shape: tuple[int, ...]
    size: int
    chunks: Callable[[], Iterable[bytes]]
    format: str = RAW
    """`RAW` is ONNX's raw data: little-endian, row-major, packed. Any other format is a protobuf message."""

    @classmethod
    def of(cls, value: Value) -> "StoredValue":
        if not isinstance(value, np.ndarray):
            encoded = encode_value(value)
            return cls.of_bytes(TensorProto.UNDEFINED, (), encoded.data, encoded.format)
        tensor = proto_from_array(value)
        if tensor.data_type == TensorProto.STRING:
            return cls.of_bytes(tensor.data_type, value.shape, tensor.SerializeToString(), TENSOR)
        return cls.of_bytes(tensor.data_type, value.shape, tensor.raw_data)

    @classmethod
    def of_bytes(cls, data_type: int, shape: Iterable[int], data: bytes, format: str = RAW) -> "StoredValue":
        return cls(data_type, tuple(shape), len(data), lambda: [data], format)

    def data(self) -> bytes:
        return b"".join(self.chunks())

    def value(self) -> Value:
        """The value in memory. A sparse tensor becomes dense."""
        if self.format in (RAW, TENSOR):
            return array_from_proto(self.tensor())
        if self.format == SPARSE:
            return dense_array(self.sparse_tensor())
        return decode_value(Encoded(self.format, self.data()))

    def tensor(self) -> TensorProto:
        if self.format == RAW:
            return TensorProto(data_type=self.data_type, dims=self.shape, raw_data=self.data())
        if self.format == SPARSE:
            return proto_from_array(dense_array(self.sparse_tensor()))
        try:
            return TensorProto.FromString(self.data())
        except DecodeError:
            raise InvalidModelError("A stored tensor is corrupt. Import the model again.") from None

    def sparse_tensor(self) -> onnx.SparseTensorProto:
        if self.format != SPARSE:
            return _sparse(array_from_proto(self.tensor()))
        try:
            return onnx.SparseTensorProto.FromString(self.data())
        except DecodeError:
            raise InvalidModelError("A stored sparse tensor is corrupt. Import the model again.") from None


def dense_array(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = array_from_proto(sparse.values), array_from_proto(sparse.indices)
    try:
        if values.ndim != 1 or len(values) != len(indices) or (indices < 0).any():
            raise ValueError
        dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.reshape(-1)[indices] = values
    except (ValueError, IndexError, TypeError):
        raise InvalidModelError(
            f"The indices of the sparse tensor {sparse.values.name!r} do not fit its values and shape."
        ) from None
    return dense


def _sparse(dense: Array) -> onnx.SparseTensorProto:
    indices = np.flatnonzero(dense).astype(np.int64)
    values = proto_from_array(dense.reshape(-1)[indices])
    return onnx.SparseTensorProto(values=values, indices=proto_from_array(indices), dims=dense.shape)


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Extent, ...]
    data_offsets: tuple[_Extent, _Extent]


class _Wrapped(msgspec.Struct):
    """What a `U8` tensor really holds."""

    element: str
    shape: tuple[_Extent, ...]
    format: str


def write_safetensors(file: IO[bytes], values: Mapping[str, StoredValue]) -> None:
    """The same values give the same bytes, and only one chunk is in memory at a time."""
    # Wider elements go first, which aligns every tensor, since the format allows no gaps.
    keys = sorted(values, key=lambda key: (-_alignment(values[key]), key))
    header: dict[str, Any] = {}
    position = 0
    for key in keys:
        value = values[key]
        dtype, shape = _native_dtype(value), value.shape
        if dtype is None:
            wrapped = _Wrapped(TensorProto.DataType.Name(value.data_type).lower(), shape, value.format)
            header.setdefault(_METADATA, {})[_WRAPPED + key] = msgspec.json.encode(wrapped).decode()
            dtype, shape = "U8", (value.size,)
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": (position, position + value.size)}
        position += value.size
    text = json.dumps(header, separators=(",", ":"), sort_keys=True).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for key in keys:
        if sum(map(file.write, values[key].chunks())) != values[key].size:
            raise InvalidModelError(f"The data of the tensor {key!r} does not fit its type and shape.")


def _native_dtype(value: StoredValue) -> str | None:
    return _DTYPES.get(value.data_type) if value.format == RAW else None


def _alignment(value: StoredValue) -> int:
    return value.size // max(math.prod(value.shape), 1) if _native_dtype(value) else 1


def read_safetensors(source: Path | bytes, label: str) -> dict[str, StoredValue]:
    """The values by key. Only the header is read now. `label` names the file in messages."""
    if isinstance(source, Path):
        impostors.refuse_placeholder(source, label)
    with open_bytes(source) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        length, opening = int.from_bytes(file.read(8), "little"), file.read(1)
        if size > 8 and (opening != b"{" or length > MAX_HEADER_BYTES):
            raise InvalidModelError(f"{label} is not a safetensors file. Save it in that format.")
        _require_bytes(label, size, 8 + max(length, 2))
        entries, metadata = _parse_header(opening + file.read(max(length - 1, 0)), label)
    start = 8 + length
    _require_bytes(label, size, start + max((entry.data_offsets[1] for entry in entries.values()), default=0))
    _refuse_overlap(entries, label)
    return {
        key: _stored(source, start, entry, metadata.get(key), f"The tensor {key!r} of {label}")
        for key, entry in entries.items()
    }


def _require_bytes(label: str, size: int, needed: int) -> None:
    if size < needed:
        raise InvalidModelError(
            f"{label} is truncated: it has {size:,} bytes of at least {needed:,}. Copy it again."
        )


def _parse_header(text: bytes, label: str) -> tuple[dict[str, _Entry], dict[str, _Wrapped]]:
    try:
        header = msgspec.json.decode(text, type=dict[str, Any])
        metadata = msgspec.convert(header.pop(_METADATA, None) or {}, dict[str, str])
        return msgspec.convert(header, dict[str, _Entry]), {
            key.removeprefix(_WRAPPED): msgspec.json.decode(description, type=_Wrapped)
            for key, description in metadata.items()
            if key.startswith(_WRAPPED)
        }
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidModelError(f"The header of {label} is corrupt. Save the file again.") from None


def _refuse_overlap(entries: Mapping[str, _Entry], label: str) -> None:
    position = 0
    for (begin, end), key in sorted((entry.data_offsets, key) for key, entry in entries.items()):
        if not position <= begin <= end:
            raise InvalidModelError(f"The tensor {key!r} of {label} overlaps another. Save the file again.")
        position = end


def _stored(
    source: Path | bytes, start: int, entry: _Entry, wrapped: _Wrapped | None, subject: str
) -> StoredValue:
    if wrapped is None or entry.dtype != "U8":
        wrapped = _Wrapped(_READ.get(entry.dtype, ""), entry.shape, RAW)
    try:
        data_type = TensorProto.DataType.Value(wrapped.element.upper())
    except ValueError:
        unknown = wrapped.element or entry.dtype
        raise InvalidModelError(f"{subject} has the dtype {unknown[:40]!r}, which ONNX lacks.") from None
    begin, end = entry.data_offsets
    if wrapped.format == RAW and end - begin != byte_count(
        TensorProto(data_type=data_type, dims=wrapped.shape)
    ):
        raise InvalidModelError(
            f"{subject} has {end - begin:,} bytes, which do not fit its type and shape. Save the file again."
        )
    chunks = partial(read_chunks, source, start + begin, end - begin, subject)
    return StoredValue(data_type, wrapped.shape, end - begin, chunks, wrapped.format)


def open_bytes(source: Path | bytes) -> IO[bytes]:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def read_chunks(source: Path | bytes, offset: int, length: int, subject: str) -> Iterator[bytes]:
    with open_bytes(source) as file:
        file.seek(offset)
        for start in range(0, length, _CHUNK):
            wanted = min(_CHUNK, length - start)
            if len(chunk := file.read(wanted)) < wanted:
                raise InvalidModelError(f"{subject} runs past the end of its file. Copy the file again.")
            yield chunk
