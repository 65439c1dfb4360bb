"""Weights as lists of JSON numbers: plain, or float16 packed as 16-bit words."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw
from onnx import TensorProto

from assay.errors import ConversionError, InvalidModelError, UnsupportedModelError
from assay.formats.neataptic.schema import AGAIN, MAX_VALUES, Tensor
from assay.formats.values import Array

_FIELDS = ("float_data", "int32_data", "int64_data")
_STORAGE: dict[int, tuple[str, type[np.number[Any]]]] = {
    TensorProto.FLOAT: ("float_data", np.float32),
    TensorProto.FLOAT16: ("int32_data", np.uint16),
    TensorProto.UINT8: ("int32_data", np.uint8),
    TensorProto.INT8: ("int32_data", np.int8),
    TensorProto.INT32: ("int32_data", np.int32),
    TensorProto.INT64: ("int64_data", np.int64),
}


def check_sizes(tensors: Sequence[Tensor]) -> None:
    """Count the values of every tensor, used or not, before any of them takes memory."""
    if (total := sum(math.prod(tensor.dims) for tensor in tensors)) > MAX_VALUES:
        raise InvalidModelError(
            f"The weights declare {total:,} values, and the limit is {MAX_VALUES:,}. "
            "Use the binary ONNX export of a model that large."
        )
    for tensor in tensors:
        if tensor.data_type not in _STORAGE:
            raise UnsupportedModelError(
                f"The tensor {tensor.name!r} has the data_type {tensor.data_type}, and Assay reads only "
                f"{sorted(_STORAGE)} from NeatapticTS. Export it with float32 or float16 storage."
            )
        for field in _FIELDS:
            wanted = math.prod(tensor.dims) if field == _STORAGE[tensor.data_type][0] else 0
            if (count := _count(getattr(tensor, field))) != wanted:
                raise InvalidModelError(
                    f"The tensor {tensor.name!r} has {count:,} values in {field}, and its dims {tensor.dims} "
                    f"and data_type {tensor.data_type} call for {wanted:,} there. {AGAIN}"
                )


def _count(values: Raw) -> int:
    text = bytes(values)
    return 0 if text == b"null" or not text.strip(b"[] \t\r\n") else text.count(b",") + 1


def unpack(tensor: Tensor) -> Array:
    """For a tensor that `check_sizes` has passed."""
    field, dtype = _STORAGE[tensor.data_type]
    element: Any = float
    meaning = "a number"
    if issubclass(dtype, np.integer):
        least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        element, meaning = Annotated[int, Meta(ge=least, le=most)], f"an integer from {least} to {most}"
    try:
        values = msgspec.json.decode(getattr(tensor, field), type=list[element])
    except msgspec.DecodeError as error:
        if "got `null`" in str(error):
            raise InvalidModelError(
                f"The tensor {tensor.name!r} holds null, which is how NeatapticTS writes a NaN or infinite "
                "weight. Training has diverged: export an earlier state of the network."
            ) from None
        raise InvalidModelError(
            f"The tensor {tensor.name!r} has an entry in {field} that is not {meaning}. {AGAIN}"
        ) from None
    with np.errstate(over="ignore"):
        array = np.array(values, dtype).reshape(tensor.dims)
    return array.view(np.float16) if tensor.data_type == TensorProto.FLOAT16 else array


def pack(name: str, array: Array, *, float16: bool) -> Tensor:
    with np.errstate(over="ignore"):
        stored = array.astype(np.float16 if float16 else np.float32).ravel()
    if not np.isfinite(stored).all():
        raise ConversionError(
            f"The weights {name} are too large for float16, which ends at 65,504. Store them as float32."
            if np.isfinite(array).all()
            else f"The weights {name} hold a NaN or an infinity, which JSON cannot state. Mend the model."
        )
    text = Raw(msgspec.json.encode((stored.view(np.uint16) if float16 else stored).tolist()))
    if float16:
        return Tensor(name, TensorProto.FLOAT16, list(array.shape), float_data=Raw(b"[]"), int32_data=text)
    return Tensor(name, TensorProto.FLOAT, list(array.shape), float_data=text)
