"""Whether a value has the type that a graph declares for it."""

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats.values import Array, Value, describe_type, describe_value, element_name


def require_fit(value: Value, declared: onnx.ValueInfoProto, source: str) -> None:
    if not fits(value, declared.type):
        raise InvalidModelError(
            f"{source} gives {describe_value(value)} for the input {declared.name!r}, which takes "
            f"{describe_type(declared.type)}. Save the sample with that type, or mend the export."
        )


def fits(value: Value, declared: onnx.TypeProto) -> bool:
    match declared.WhichOneof("value"):
        case "tensor_type":
            return isinstance(value, np.ndarray) and _tensor_fits(value, declared.tensor_type)
        case "optional_type":
            return value is None or fits(value, declared.optional_type.elem_type)
        case "sequence_type":
            # ONNX Runtime does not hold the members of a sequence to their declared shape.
            member = onnx.TypeProto()
            member.CopyFrom(declared.sequence_type.elem_type)
            if member.HasField("tensor_type"):
                member.tensor_type.ClearField("shape")
            return isinstance(value, list) and all(fits(one, member) for one in value)
        case "map_type":
            return isinstance(value, dict)
    return True


def as_declared(array: Array, declared: onnx.TypeProto) -> Array:
    """numpy saves bfloat16 and the smaller types as bare bytes. Give them their type back."""
    element = declared.tensor_type.elem_type
    if array.dtype.type is np.void and element in onnx.helper.get_all_tensor_dtypes():
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        if dtype.type.__module__ != "numpy" and dtype.itemsize == array.dtype.itemsize:
            return array.view(dtype)
    return array


def _tensor_fits(array: Array, declared: onnx.TypeProto.Tensor) -> bool:
    element = onnx.TypeProto(tensor_type=onnx.TypeProto.Tensor(elem_type=declared.elem_type))
    return element_name(array.dtype) == describe_type(element) and shape_fits(array, declared)


def shape_fits(array: Array, declared: onnx.TypeProto.Tensor) -> bool:
    # Exporters write an empty shape for one that they do not know, and ONNX Runtime then takes any.
    dims = declared.shape.dim
    if dims and len(dims) != array.ndim:
        return False
    return all(dim.dim_value <= 0 or dim.dim_value == array.shape[axis] for axis, dim in enumerate(dims))
