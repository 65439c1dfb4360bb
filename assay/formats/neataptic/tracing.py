"""Follow the values of an ONNX graph back to where they come from."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from assay.errors import ConversionError
from assay.formats.neataptic.layout import ONNX_FAULTS, in_brief
from assay.formats.neataptic.schema import MAX_VALUES
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array

_KEEPS_ORDER = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
_LONGEST_FOLD = 8
_SUBSET = "NeatapticTS holds a chain of dense and 2-D convolution layers. Keep this model as ONNX."


def refusal(node: onnx.NodeProto, cause: str) -> ConversionError:
    return ConversionError(f"The {node.op_type} node {node.name or node.output[0]!r} {cause}. {_SUBSET}")


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Trace:
    """Shapes are those of one row, where the size of the batch is open."""

    def __init__(self, model: OnnxModel) -> None:
        self._model, graph = model, model.proto.graph
        self.inputs = [declared.name for declared in model.required_inputs]
        if len(graph.output) != 1 or not self.inputs:
            raise ConversionError(f"The model must have an input, and exactly one output. {_SUBSET}")
        for declared in (*model.required_inputs, *graph.output):
            if declared.type.tensor_type.elem_type != TensorProto.FLOAT:
                raise ConversionError(f"{declared.name!r} is not a float32 tensor. {_SUBSET}")
        if sum(math.prod(tensor.dims) for tensor in graph.initializer) > MAX_VALUES:
            raise ConversionError(f"The weights pass the limit of {MAX_VALUES:,} values. Keep it as ONNX.")
        self.output: str = graph.output[0].name
        self.states = set(self.inputs[1:])
        self.producers = {name: node for node in graph.node for name in node.output}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._types = _inferred_types(model.proto, self.inputs)
        first = self.shape(self.inputs[0])
        self.has_batch = len(first) > 1
        self.batch = first[0] if self.has_batch else 1

    def shape(self, value: str) -> tuple[int, ...]:
        dims = self._types.get(value, onnx.TypeProto()).tensor_type.shape.dim
        if not dims or min(dim.dim_value for dim in dims) < 1:
            raise ConversionError(f"{value!r} has no fixed shape, and a layer needs one. {_SUBSET}")
        return tuple(dim.dim_value for dim in dims)

    def producer(self, value: str) -> onnx.NodeProto:
        if value not in self.producers:
            raise ConversionError(f"{value!r} is not the result of a layer. {_SUBSET}")
        if (node := self.producers[value]).domain not in ("", "ai.onnx"):
            raise refusal(node, f"is of the domain {node.domain}")
        return node

    def origin(self, value: str) -> str:
        """The earliest value that has the same elements in the same order."""
        while value in self.producers and self.producer(value).op_type in _KEEPS_ORDER:
            value = self.producers[value].input[0]
        return value

    def weights(self, node: onnx.NodeProto, place: int) -> Array:
        """A constant input of the node. One that is left out is zero."""
        if place >= len(node.input) or not node.input[place]:
            return np.zeros((), np.float32)
        if (constant := self.constant(node.input[place])) is None:
            raise refusal(node, f"reads {node.input[place]!r}, which is not a stored float weight")
        return constant

    def constant(self, value: str, depth: int = 0) -> Array | None:
        if value in self._initializers:
            return self._model.array(self._initializers[value])
        if value not in self.producers or depth > _LONGEST_FOLD:
            return None
        node = self.producer(value)
        stated = attributes_of(node)
        if node.op_type == "Constant":
            return self._model.array(stated["value"]) if "value" in stated else None
        if node.op_type in ("Identity", "Transpose") or stated.get("to") == TensorProto.FLOAT:
            source = self.constant(node.input[0], depth + 1)
            if source is not None and node.op_type == "Transpose":
                return source.transpose(stated.get("perm"))
            return source.astype(np.float32) if source is not None and "to" in stated else source
        return None


def _inferred_types(source: onnx.ModelProto, inputs: list[str]) -> dict[str, onnx.TypeProto]:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    known = {"", *inputs, *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if not known.issuperset(node.input) or not known.isdisjoint(filter(None, node.output)):
            raise ConversionError(
                f"The node {node.name!r} comes before its inputs, or repeats a name. Sort or mend the graph."
            )
        known.update(node.output)
    if any(one.version < 7 for one in model.opset_import if one.domain in ("", "ai.onnx")):
        raise ConversionError("The model's opset is older than 7. Upgrade it with onnx.version_converter.")
    # Stated shapes can be stale, and would hide the inferred ones.
    graph.ClearField("value_info")
    graph.output[0].type.tensor_type.ClearField("shape")
    for declared in graph.input:
        dims = declared.type.tensor_type.shape.dim
        if declared.name in inputs and len(dims) > 1 and dims[0].dim_value < 1:
            dims[0].dim_value = 1
    try:
        graph = onnx.shape_inference.infer_shapes(
            model, check_type=True, strict_mode=True, data_prop=True
        ).graph
    except ONNX_FAULTS as error:
        raise ConversionError(f"The model's shapes do not fit: {in_brief(error)}. Mend the model.") from None
    return {one.name: one.type for one in (*graph.input, *graph.value_info, *graph.output)}
