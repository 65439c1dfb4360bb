"""Inputs that a caller has given in place of samples."""

from dataclasses import replace

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats.fitting import require_fit
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Example, is_float
from assay.text import some


def fitted(model: OnnxModel, example: Example) -> Example:
    """With the model's names and types. Values that are numbered from 0 are its inputs in order."""
    ports, required = {port.name: port for port in model.proto.graph.input}, model.required_inputs
    inputs = dict(example.inputs)
    if list(inputs) == [str(place) for place in range(len(required))] and not inputs.keys() <= ports.keys():
        inputs = {port.name: value for port, value in zip(required, inputs.values(), strict=True)}
    if not {port.name for port in required} <= inputs.keys() <= ports.keys():
        takes, given = (some(map(repr, names), 8) for names in ([one.name for one in required], inputs))
        raise InvalidModelError(f"The model takes the inputs {takes}, and was given {given}.")
    for name, value in inputs.items():
        array, element = np.asarray(value), ports[name].type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element) if element else array.dtype
        # numpy computes in 64 bits unless it is told otherwise.
        is_alike = (is_float(array.dtype) and is_float(dtype)) or array.dtype.kind == dtype.kind
        inputs[name] = array.astype(dtype, copy=False) if is_alike else array
        require_fit(inputs[name], ports[name], example.name)
    return replace(example, inputs=inputs)
