"""A graph document's constant tensors as ONNX's, and the bytes of those that lie in a file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from assay.errors import ConversionError, MissingValueError
from assay.formats.external_data import is_external
from assay.formats.onnx_export.value_types import DATA_TYPES
from assay.formats.onnx_import.tensor_data import raw_data
from assay.formats.safetensors_file import StoredValue, read_chunks
from assay.protocol.model import graph
from assay.protocol.model.bodies import GraphBody
from assay.protocol.tensor_types import INTEGER_RANGES, ParsedType, parse_type
from assay.protocol.workload import Workload


def fill_tensor(proto: TensorProto, tensor: graph.Tensor) -> None:
    """An external slice stays one, with the document's key as its location."""
    kind = parse_type(tensor.type)
    subject = f"The tensor {tensor.name!r}" if tensor.name else f"A {tensor.type} tensor"
    fill_layout(proto, kind, subject)
    if tensor.name:
        proto.name = tensor.name
    if tensor.values is not None and tensor.external is None:
        if len(tensor.values) != kind.count:
            raise ConversionError(f"{subject} has {len(tensor.values)} values, and needs {kind.count}.")
        try:
            _fill_values(proto, kind.element, tensor.values)
        except (TypeError, ValueError, OverflowError):
            raise ConversionError(f"{subject} has a value that is no {kind.element}.") from None
    elif tensor.values is None and (part := tensor.external) is not None:
        if part.length != kind.byte_count:
            raise ConversionError(
                f"{subject} has a slice of {part.length} bytes, which does not fit its type."
            )
        proto.data_location = TensorProto.EXTERNAL
        for key, value in (("location", part.location), ("offset", part.offset), ("length", part.length)):
            proto.external_data.add(key=key, value=str(value))
    else:
        raise ConversionError(f"{subject} needs either values or an external slice, and not both.")


def fill_layout(proto: TensorProto, kind: ParsedType, subject: str) -> None:
    extents = [extent for extent in kind.shape if isinstance(extent, int) and extent < 2**63]
    if kind.count is None or len(extents) < len(kind.shape):
        raise ConversionError(f"{subject} needs a shape of numbers, with fewer than 2^53 elements.")
    proto.data_type = DATA_TYPES[kind.element]
    proto.dims.extend(extents)


def fill_sparse_tensor(proto: onnx.SparseTensorProto, sparse: graph.SparseTensor) -> None:
    fill_tensor(proto.values, sparse.values)
    fill_tensor(proto.indices, sparse.indices)
    proto.dims.extend(sparse.shape)


def _fill_values(proto: TensorProto, element: str, values: list[Any]) -> None:
    if element == "string":
        proto.string_data.extend(map(str.encode, values))
        return
    if element == "int64":
        proto.raw_data = np.array(
            [_integer(value, INTEGER_RANGES[element]) for value in values], "<i8"
        ).tobytes()
        return
    if element in INTEGER_RANGES or element == "bool":
        numbers = np.array(
            [_integer(value, INTEGER_RANGES.get(element, range(2))) for value in values], object
        )
    else:
        numbers = np.array(list(map(_complex if element.startswith("complex") else float, values)))
    with np.errstate(over="ignore"):
        array = numbers.astype(onnx.helper.tensor_dtype_to_np_dtype(proto.data_type))
    proto.raw_data = onnx.numpy_helper.from_array(array).raw_data


def _integer(value: Any, allowed: range) -> int:
    number = int(value)
    if number not in allowed or (isinstance(value, float) and number != value):
        raise ValueError
    return number


def _complex(value: Any) -> complex:
    if not isinstance(value, graph.Complex):
        raise TypeError
    return complex(float(value.real), float(value.imaginary))


def file_data(workload: Workload, name: str) -> bytes | Path:
    data = workload.files[name].data if name in workload.files else None
    if data is None:
        raise MissingValueError(
            f"The bytes of the file {name} are not at hand. Fetch them into objects/{name}, then try again."
        )
    return data


class ConstantFiles:
    """The files that one graph's external slices point into."""

    def __init__(self, workload: Workload, body: GraphBody) -> None:
        self._workload = workload
        self._files: Mapping[str, str] = {entry.location: entry.file for entry in body.external_data}

    def stored(self, tensor: TensorProto) -> StoredValue:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        subject = f"The tensor {tensor.name!r}"
        if (name := self._files.get(entries.get("location", ""))) is None:
            raise ConversionError(
                f"{subject} lies at a location that the body's external_data does not list."
            )
        data, offset, length = file_data(self._workload, name), int(entries["offset"]), int(entries["length"])
        if offset + length > self._workload.files[name].size:
            raise ConversionError(f"{subject} runs past the end of the file {name}.")
        return StoredValue(
            tensor.data_type, tuple(tensor.dims), length, partial(read_chunks, data, offset, length, subject)
        )

    def data(self, tensor: TensorProto) -> bytes:
        return self.stored(tensor).data() if is_external(tensor) else raw_data(None, tensor)

    def load(self, tensor: TensorProto) -> None:
        """Bring a tensor's data inline, if it is external."""
        if is_external(tensor):
            tensor.raw_data = self.stored(tensor).data()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
