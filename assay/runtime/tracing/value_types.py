"""The ONNX type of a value that is at hand, for the inputs of a model of one node."""

from collections.abc import Hashable

import numpy as np
import onnx
from onnx import helper

from assay.errors import UsageError
from assay.formats.values import Value, tensors_of


class EmptySequence(list[Value]):
    """A plain empty list does not say what it would hold, and ONNX Runtime has to know."""

    def __init__(self, element: int) -> None:
        super().__init__()
        self.element = element


def element_of(value: Value) -> int:
    """The element type of a value's tensors, or 0 when it has none."""
    if isinstance(value, EmptySequence):
        return value.element
    tensor = next(tensors_of(value), None)
    if tensor is None:
        return 0
    try:
        return int(helper.np_dtype_to_tensor_dtype(tensor.dtype))
    except (KeyError, ValueError):
        raise UsageError(f"ONNX has no element type for {tensor.dtype}. Cast the array.") from None


def typed(value: Value, declared: onnx.TypeProto) -> Value:
    """The value, with an empty sequence given the element type that is declared for it."""
    inner = declared.optional_type.elem_type if declared.HasField("optional_type") else declared
    element = inner.sequence_type.elem_type.tensor_type.elem_type
    return EmptySequence(element) if element and isinstance(value, list) and not value else value


def type_key(value: Value) -> Hashable:
    """Equal for values of equal `type_of`, and much cheaper."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    return type_of(value).SerializeToString(), element_of(value)


def type_of(value: Value, element: int = onnx.TensorProto.FLOAT) -> onnx.TypeProto:
    """With a tensor's rank and none of its extents. `element` serves a value that holds no tensor."""
    element = element_of(value) or element
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(element, [None] * value.ndim)
    tensor = helper.make_tensor_type_proto(element, None)
    if value is None:
        return helper.make_optional_type_proto(tensor)
    if isinstance(value, dict):
        is_text = isinstance(next(iter(value), ""), str)
        key = onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64
        return helper.make_map_type_proto(key, tensor)
    holds_maps = bool(value) and isinstance(value[0], dict)
    return helper.make_sequence_type_proto(type_of(value[0]) if holds_maps else tensor)
