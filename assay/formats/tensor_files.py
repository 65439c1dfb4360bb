"""Values as files: the encoding that Assay writes, and numpy's formats, read without pickle."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.tensor_protos import parse_value, proto_from_value
from assay.formats.values import Array, Value

NPY = "bytes/application/x-npy"
MAX_NPZ_BYTES = 16 * 2**30

_SMALL_BYTES = 2**20
_MESSAGE_FORMATS = {
    "tensor_type": "bytes/application/x-onnx-tensor",
    "sequence_type": "bytes/application/x-onnx-sequence",
    "map_type": "bytes/application/x-onnx-map",
    "optional_type": "bytes/application/x-onnx-optional",
}


@dataclass(frozen=True)
class Encoded:
    format: str
    """The protocol's name for how to parse the bytes."""
    data: bytes


def encode_value(value: Value) -> Encoded:
    """A tensor that numpy can name becomes npy; any other value becomes the ONNX message for its kind."""
    if (
        isinstance(value, np.ndarray)
        and value.dtype.type.__module__ == "numpy"
        and value.dtype.kind in "biufc"
    ):
        elements = np.asarray(value, order="C").reshape(-1).view(np.uint8)
        return Encoded(NPY, b"".join([_npy_start(value.dtype, value.shape), elements.data]))
    message = proto_from_value(value)
    kind = type(message).__name__.removesuffix("Proto").lower()
    return Encoded(_MESSAGE_FORMATS[f"{kind}_type"], message.SerializeToString(deterministic=True))


@lru_cache(maxsize=1024)
def _npy_start(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


def decode_value(encoded: Encoded) -> Value:
    """The inverse of `encode_value`."""
    if encoded.format == NPY:
        return read_npy(io.BytesIO(encoded.data), len(encoded.data))
    for kind, name in _MESSAGE_FORMATS.items():
        if name == encoded.format:
            declared = onnx.TypeProto()
            getattr(declared, kind).SetInParent()
            return parse_value(encoded.data, declared)[1]
    raise InvalidModelError(f"Assay reads no values of the format {encoded.format}.")


def npz_sizes(file: IO[bytes]) -> dict[str, int]:
    """The expanded bytes of each array. Only the list at the end of the file is read."""
    with members_of(file) as (_, members):
        return {key: member.file_size for key, member in members.items()}


def read_npz(file: IO[bytes], keys: Iterable[str] | None = None) -> dict[str, Array]:
    """The arrays with those keys, or all."""
    with members_of(file) as (archive, members):
        wanted = members if keys is None else {key: members[key] for key in keys}
        if sum(member.file_size for member in wanted.values()) > MAX_NPZ_BYTES:
            raise InvalidModelError(f"It expands beyond the limit of {MAX_NPZ_BYTES >> 30} GiB.")
        arrays = {}
        for key, member in wanted.items():
            with archive.open(member) as content:
                arrays[key] = read_npy(content, member.file_size)
        return arrays


@contextmanager
def members_of(file: IO[bytes]) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        with zipfile.ZipFile(file) as archive:
            files = (member for member in archive.infolist() if not member.is_dir())
            yield archive, {member.filename.removesuffix(".npy"): member for member in files}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
        file.seek(0)
        impostors.refuse_placeholder_in(file.read(impostors.HEAD_BYTES), "It")
        raise InvalidModelError("It is truncated, or not an npz file. Write it with numpy.savez.") from None


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]


def read_npy_header(file: IO[bytes]) -> NpyHeader:
    width = 2 if np.lib.format.read_magic(file) == (1, 0) else 4
    stated = file.read(width)
    return NpyHeader(*_npy_header(stated + file.read(min(int.from_bytes(stated, "little"), 2**16)), width))


def as_native(array: Array) -> Array:
    """In this machine's byte order, and with strings as objects."""
    array = np.asarray(np.char.decode(array)) if array.dtype.kind == "S" else array
    return array.astype(object if array.dtype.kind == "U" else array.dtype.newbyteorder("="), copy=False)


def read_npy(file: IO[bytes], size: int) -> Array:
    """One array in native byte order, from a seekable file of `size` bytes."""
    try:
        shape, is_fortran, dtype = read_npy_header(file)
        if dtype.hasobject:
            raise InvalidModelError(
                "It holds a pickled array, which is refused. Save numbers, or strings with dtype=str."
            )
        # numpy would allocate the declared size before finding that the data is not there.
        if (length := math.prod(shape) * dtype.itemsize) > size - file.tell():
            raise InvalidModelError("It is truncated: it has fewer bytes than its shape needs.")
        if 0 < length <= _SMALL_BYTES and min(shape, default=1) > 0:
            array = np.frombuffer(bytearray(file.read(length)), dtype).reshape(
                shape, order="F" if is_fortran else "C"
            )
        else:
            file.seek(0)
            array = np.lib.format.read_array(file, allow_pickle=False)
        return as_native(array)
    except (ValueError, SyntaxError, OverflowError):
        raise InvalidModelError("It is corrupt, or not in numpy's format.") from None


@lru_cache(maxsize=1024)
def _npy_header(data: bytes, width: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """numpy compiles it as Python, which takes longer than running a small model."""
    read = np.lib.format.read_array_header_1_0 if width == 2 else np.lib.format.read_array_header_2_0
    return read(io.BytesIO(data))
