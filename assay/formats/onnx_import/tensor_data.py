"""The exact bytes of a model's tensors, wherever and however ONNX keeps them."""

import math
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto

from assay.errors import ConversionError
from assay.formats import external_data
from assay.formats.onnx_file import OnnxModel
from assay.formats.safetensors_file import TENSOR, StoredValue
from assay.formats.tensor_protos import array_from_proto

TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
DATA_FIELDS = (*TYPED_FIELDS, "string_data", "raw_data", "external_data")


def element_count(name: str, shape: list[int]) -> int:
    count = math.prod(shape)
    if shape and (min(shape) < 0 or max(count, *shape) >= 2**53):
        raise ConversionError(
            f"The tensor {name!r} has the impossible shape {shape}. Export the model again."
        )
    return count


def verify_size(tensor: TensorProto) -> None:
    """Raise unless the tensor has as much data as its shape needs. External data is not read."""
    shape = tensor.dims[:]
    count = element_count(tensor.name, shape)
    if tensor.HasField("segment"):
        raise ConversionError(f"The tensor {tensor.name!r} is only a segment. Save it whole.")
    if tensor.data_type == TensorProto.STRING:
        held, needed, unit = len(tensor.string_data), count, "strings"
    elif external_data.is_external(tensor):
        held, needed, unit = external_data.slice_of(tensor).length, external_data.byte_count(tensor), "bytes"
    elif tensor.HasField("raw_data"):
        held, needed, unit = len(tensor.raw_data), external_data.byte_count(tensor), "bytes"
    else:
        field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
        needed = external_data.byte_count(tensor) // field_dtype(tensor.data_type).itemsize
        held, unit = len(getattr(tensor, field)), "numbers"
    if held != needed:
        raise ConversionError(
            f"The tensor {tensor.name!r} has {held:,} {unit}, and its shape {shape} needs {needed:,}. "
            "The file is corrupt: export the model again."
        )


def field_dtype(data_type: int) -> np.dtype[np.generic]:
    """How to read raw data as the numbers that a typed field such as `int32_data` would hold."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(data_type)
    if dtype.kind == "c":
        return np.dtype(f"<f{dtype.itemsize // 2}")
    plain = dtype.type.__module__ == "numpy" and dtype.kind in "iuf" and dtype != np.float16
    return dtype.newbyteorder("<") if plain else np.dtype(f"<u{dtype.itemsize}")


def raw_data(model: OnnxModel | None, tensor: TensorProto) -> bytes:
    """A numeric tensor's elements: little-endian, row-major and packed."""
    if model is not None and external_data.is_external(tensor):
        return b"".join(model.external_chunks(tensor))
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    return onnx.numpy_helper.from_array(array_from_proto(tensor)).raw_data


def load_external(model: OnnxModel, tensor: TensorProto) -> None:
    if external_data.is_external(tensor):
        tensor.raw_data = raw_data(model, tensor)
        tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def stored_tensor(model: OnnxModel, tensor: TensorProto) -> StoredValue:
    shape = tuple(tensor.dims)
    if tensor.data_type == TensorProto.STRING:
        bare = TensorProto(data_type=tensor.data_type, dims=shape, string_data=tensor.string_data)
        return StoredValue.of_bytes(tensor.data_type, shape, bare.SerializeToString(), TENSOR)
    size = external_data.byte_count(tensor)
    if external_data.is_external(tensor):
        return StoredValue(tensor.data_type, shape, size, partial(model.external_chunks, tensor))
    return StoredValue(tensor.data_type, shape, size, lambda: [raw_data(model, tensor)])
