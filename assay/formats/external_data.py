"""Where a tensor's external data lies, and whether it may be read from there."""

import math
import posixpath
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from assay.errors import InvalidModelError
from assay.formats.relative_paths import leaves_folder
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.tensor_types import ELEMENT_BITS

_BITS = ELEMENT_BITS | {"float6e2m3": 6, "float6e3m2": 6}
"""ONNX has these two types beside those of the protocol."""
_CACHED_REPOSITORY = re.compile(r"[a-z]+--.+")


@dataclass(frozen=True)
class Slice:
    location: str
    """A normalised path, relative to the model's folder."""
    offset: int
    length: int


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def byte_count(tensor: onnx.TensorProto) -> int:
    """The size of a numeric tensor's raw data."""
    try:
        bits = _bits_of(tensor.data_type)
    except (KeyError, ValueError):
        raise InvalidModelError(
            f"The tensor {tensor.name!r} has the unknown element type {tensor.data_type}."
        ) from None
    return (math.prod(tensor.dims[:]) * bits + 7) // 8


@cache
def _bits_of(data_type: int) -> int:
    bits = _BITS.get(onnx.TensorProto.DataType.Name(data_type).lower())
    return bits or onnx.helper.tensor_dtype_to_np_dtype(data_type).itemsize * 8


def slice_of(tensor: onnx.TensorProto) -> Slice:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    subject = f"The external data of the tensor {tensor.name!r}"
    location = entries.get("location", "")
    if not location or not isinstance(location, str):
        raise InvalidModelError(f"{subject} names no file. Export the model again.")
    if leaves_folder(location):
        raise InvalidModelError(
            f"{subject} is at {location!r}, outside the model's folder, so it is refused. "
            "Save the model with its data beside it."
        )
    if ".." in location.split("/"):  # A runtime opens the path as written, so after a link it leads anywhere.
        raise InvalidModelError(
            f"{subject} is at {location!r}, which could lead outside the model's folder, so it is refused. "
            "Save the model with its data beside it."
        )
    numbers = [entries.get(key) or "0" for key in ("offset", "length")]
    if not all(isinstance(number, str) and re.fullmatch(r"[0-9]{1,19}", number) for number in numbers):
        raise InvalidModelError(f"{subject} has an offset or a length that is not a whole number.")
    offset, length = map(int, numbers)
    return Slice(posixpath.normpath(location), offset, length or byte_count(tensor))


def locate(model: Path, location: str) -> Path:
    """The file at a location. A link may lead only to where the model itself really lies.

    For a model in a Hugging Face cache, that is any of its folders of blobs. ONNX Runtime has the same rule.
    """
    path = model.parent / location
    try:
        target = path.resolve(strict=True)
    except (OSError, RuntimeError) as error:
        raise_if_machine_fault(error)
        target = None
    if target is None or not target.is_file():
        raise InvalidModelError(
            f"The external data file {location} is missing. Copy it to the model's folder, under that name."
        )
    folder, real_model = model.parent.resolve(), model.resolve()
    is_beside = target.is_relative_to(folder) or target.is_relative_to(real_model.parent)
    if not is_beside and not _are_blobs_of_snapshot(folder, real_model, target):
        raise InvalidModelError(
            f"The external data file {location} is a link to outside the model's folder, so it is refused. "
            "Copy the file there instead."
        )
    return path


def _are_blobs_of_snapshot(folder: Path, *files: Path) -> bool:
    """Whether `folder` is in a snapshot of a Hugging Face cache, and the files are where its links may lead.

    The cache keeps a file in REPOSITORY/blobs, or in blobs/XX, which all its repositories share.
    """
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and _CACHED_REPOSITORY.fullmatch(repository.name):
            own, shared = repository / "blobs", repository.parent / "blobs"
            return all(
                file.parent == own or (file.parent.parent == shared and _is_shared_blob(file))
                for file in files
            )
    return False


def _is_shared_blob(file: Path) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{64}", file.name)) and file.parent.name == file.name[:2]
