"""Make some nodes of a model into a model of their own, and load that with only the weights it needs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from assay.errors import InvalidModelError
from assay.formats import external_data
from assay.formats.graph_index import GraphIndex, Step
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import load_external
from assay.formats.values import Array, Value
from assay.onnx_walk import all_nodes, all_tensors
from assay.runtime.engines.ort.session import Session, session_options
from assay.runtime.target import Target
from assay.runtime.tracing.names import call_key, function_key
from assay.runtime.tracing.value_types import type_of

# Before this version, every initializer has to be an input too.
_LEAST_IR_VERSION = 4


def piece_of(
    index: GraphIndex,
    steps: Sequence[Step],
    feeds: Mapping[str, Value],
    outputs: Iterable[str],
    renamed: Mapping[str, str] | None = None,
) -> onnx.ModelProto:
    """A result in `renamed` goes by its new name, which leaves the old one free for a feed."""
    source, renamed = index.model.proto, renamed or {}
    piece = onnx.ModelProto(
        ir_version=max(source.ir_version, _LEAST_IR_VERSION), opset_import=source.opset_import
    )
    graph = piece.graph
    graph.name = "piece"
    for name in dict.fromkeys(name for step in steps for name in step.reads if name not in feeds):
        if isinstance(weight := index.weights.get(name), onnx.NodeProto):
            graph.node.append(weight)
        elif isinstance(weight, onnx.TensorProto):
            graph.initializer.append(weight)
        elif weight is not None:
            graph.sparse_initializer.append(weight)
    for step in steps:
        graph.node.append(step.node)
        graph.node[-1].output[:] = [renamed.get(name, name) for name in step.node.output]
    for name, value in feeds.items():
        graph.input.append(helper.make_value_info(name, _type_of(value, index.declared.get(name))))
    for name in outputs:
        output = graph.output.add(name=renamed.get(name, name))
        # Some of ONNX Runtime's own operators infer no type.
        if name in index.declared and (element := index.declared[name].tensor_type.elem_type):
            output.type.tensor_type.elem_type = element
    functions = set(map(function_key, source.functions))
    if functions and not functions.isdisjoint(map(call_key, all_nodes(piece))):
        piece.functions.extend(source.functions)
    return piece


class Loaded(Session):
    """A session of `proto`, which is consumed, and whose external data is that of `model`."""

    def __init__(self, model: OnnxModel, proto: onnx.ModelProto, target: Target, options: Any = None) -> None:
        options = options or session_options(target)
        large = {
            tensor.name: _read(model, tensor) for tensor in proto.graph.initializer if _can_be_lent(tensor)
        }
        for tensor in all_tensors(proto):
            if external_data.is_external(tensor) and not (tensor.name in large and _can_be_lent(tensor)):
                load_external(model, tensor)
        # ONNX Runtime may go on reading the arrays for as long as the session lives.
        self._lent = [ort.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        if large:
            options.add_external_initializers(list(large), self._lent)
        super().__init__(proto.SerializeToString(), target, options)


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


def _type_of(value: Value, declared: onnx.TypeProto | None) -> onnx.TypeProto:
    if declared is not None and declared.WhichOneof("value") not in (None, "tensor_type"):
        return declared
    found = type_of(value)
    if found.HasField("tensor_type"):
        # With a rank, shape inference would refuse a branch that is written for another and never taken.
        found.tensor_type.ClearField("shape")
    return found
