"""Make some nodes of a model into a model of their own, with only the weights that they need."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from assay.formats.graph_index import GraphIndex, Step
from assay.formats.values import Value
from assay.onnx_walk import all_nodes
from assay.runtime.tracing.names import call_key, function_key
from assay.runtime.tracing.value_types import element_of, type_of

# Before this version, every initializer has to be an input too.
_LEAST_IR_VERSION = 4


def piece_of(
    index: GraphIndex,
    steps: Sequence[Step],
    feeds: Mapping[str, Value],
    outputs: Iterable[str],
    renamed: Mapping[str, str] | None = None,
    *,
    shaped: bool = False,
) -> onnx.ModelProto:
    """A result in `renamed` goes by its new name, which leaves the old one free for a feed.

    With `shaped`, the inputs declare the shapes that the feeds have.
    """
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
        graph.input.append(helper.make_value_info(name, _type_of(value, index.declared.get(name), shaped)))
    for name in outputs:
        output = graph.output.add(name=renamed.get(name, name))
        # Some of ONNX Runtime's own operators infer no type.
        if name in index.declared and (element := index.declared[name].tensor_type.elem_type):
            output.type.tensor_type.elem_type = element
    functions = set(map(function_key, source.functions))
    if functions and not functions.isdisjoint(map(call_key, all_nodes(piece))):
        piece.functions.extend(source.functions)
    return piece


def _type_of(value: Value, declared: onnx.TypeProto | None, shaped: bool) -> onnx.TypeProto:
    if declared is not None and declared.WhichOneof("value") not in (None, "tensor_type"):
        return declared
    if shaped and isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(element_of(value), value.shape)
    found = type_of(value)
    if found.HasField("tensor_type"):
        # With a rank, shape inference would refuse a branch that is written for another and never taken.
        found.tensor_type.ClearField("shape")
    return found
