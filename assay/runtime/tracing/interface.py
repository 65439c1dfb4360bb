"""The values that a graph starts from: its caller's inputs and its own initializers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from assay.errors import UsageError
from assay.formats.fitting import shape_fits
from assay.formats.safetensors_file import dense_array
from assay.formats.values import Array, Value, describe_type, describe_value
from assay.runtime.tracing.store import as_value
from assay.runtime.tracing.value_types import element_of, typed
from assay.text import some, suggestion


def checked_inputs(graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> dict[str, Value]:
    """No kernel sees the graph's declarations, so it would take a wrong type and compute something else."""
    declared = {info.name: info.type for info in graph.input}
    for name in inputs.keys() - declared.keys():
        advice = suggestion(name, declared) or f" Its inputs are: {some(declared) or 'none'}."
        raise UsageError(f"The graph has no input {name!r}.{advice}")
    return {name: _checked(name, given, declared[name]) for name, given in inputs.items()}


def _checked(name: str, given: Any, declared: onnx.TypeProto) -> Value:
    tensor, wanted = declared.tensor_type, f"The input {name!r} must be {describe_type(declared)}"
    if not tensor.elem_type:
        return typed(as_value(given), declared)
    if isinstance(given, list | tuple | int | float | str):
        try:
            given = np.array(given, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        except (ValueError, TypeError, OverflowError):
            raise UsageError(f"{wanted}. Give it as an array.") from None
    value = as_value(given)
    if not (
        isinstance(value, np.ndarray) and element_of(value) == tensor.elem_type and shape_fits(value, tensor)
    ):
        raise UsageError(f"{wanted}, and is {describe_value(value)}.")
    return value


def read_initializers(graph: onnx.GraphProto, read: Callable[[onnx.TensorProto], Array]) -> dict[str, Array]:
    """Read-only, since every run shares them."""
    arrays = {tensor.name: read(tensor) for tensor in graph.initializer}
    arrays |= {sparse.values.name: dense_array(sparse) for sparse in graph.sparse_initializer}
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
