"""Read the external data of an edited model, which has no file for ONNX Runtime to look beside."""

import numpy as np
import onnx
from onnx import helper

from assay.errors import InvalidModelError
from assay.formats import external_data
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import load_external
from assay.formats.values import Array
from assay.onnx_walk import all_tensors


def external_weights(model: OnnxModel, proto: onnx.ModelProto) -> dict[str, Array]:
    """The initializers that ONNX Runtime can take as arrays, which is faster. The rest go into `proto`."""
    arrays = {tensor.name: _read(model, tensor) for tensor in proto.graph.initializer if _can_be_lent(tensor)}
    for tensor in all_tensors(proto):
        if external_data.is_external(tensor) and not (tensor.name in arrays and _can_be_lent(tensor)):
            load_external(model, tensor)
    return arrays


def _can_be_lent(tensor: onnx.TensorProto) -> bool:
    if not external_data.is_external(tensor):
        return False
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return dtype.type.__module__ == "numpy" and dtype.kind in "biuf"


def _read(model: OnnxModel, tensor: onnx.TensorProto) -> Array:
    part, dtype = external_data.slice_of(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    path = external_data.locate(model.path, part.location)
    try:
        return np.fromfile(path, dtype, part.length // dtype.itemsize, offset=part.offset).reshape(
            tensor.dims
        )
    except ValueError:
        raise InvalidModelError(f"The data of the tensor {tensor.name!r} does not fit its shape.") from None
