"""Write value overlays into an ONNX graph.

Static ones are spelled in plain arithmetic, as `affine` has it. ONNX Runtime lacks QuantizeLinear for some
types, and it fuses a quantize-dequantize pair with its neighbours into kernels that round otherwise.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from assay.formats.onnx_export.value_types import DATA_TYPES
from assay.formats.tensor_protos import proto_from_array
from assay.formats.values import Array, element_name
from assay.protocol.model.quantization import Blocked, PerAxis, QuantizedValue
from assay.protocol.overlays import TARGET_ELEMENTS
from assay.protocol.tensor_types import INTEGER_RANGES
from assay.runtime.workloads.affine import Affine

_PREFIX = "assay.overlay:"
# Adding this to a float leaves no bit for a fraction, so the sum rounds to even. Opset 10 has no Round.
_ROUNDER = np.float32(1.5 * 2**23)


def add_value_overlays(
    model: onnx.ModelProto, entries: Mapping[str, QuantizedValue], static: Mapping[str, Affine]
) -> dict[str, str]:
    """Returns the new names of the graph's inputs.

    The float value gets a new name and the effective one takes its place, so every reader is reached.
    """
    graph, writer = model.graph, _Writer(model.graph)
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=max(entry.scheme.opset for entry in entries.values()))
    elements = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for value in (*graph.value_info, *graph.output, *graph.input):
        elements[value.name] = value.type.tensor_type.elem_type or elements.get(value.name, 0)
    floats = {name: writer.fresh() for name in entries}
    renamed_inputs = {value.name: floats[value.name] for value in graph.input if value.name in floats}
    for values in (graph.input, graph.initializer):
        for given in values:
            given.name = floats.get(given.name, given.name)
    for node in graph.node:
        node.output[:] = [floats.get(name, name) for name in node.output]
    for name, source in floats.items():  # ONNX Runtime sorts the nodes.
        if affine := static.get(name):
            scale = element_name(affine.scale.dtype)
            element = elements.get(name) or DATA_TYPES[scale if scale in TARGET_ELEMENTS else "float"]
            result = writer.cast(writer.static(source, affine, element), element)
        else:
            result = writer.dynamic(source)
        graph.node.append(helper.make_node("Identity", [result], [name]))
    return renamed_inputs


class _Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._numbers = count()

    def fresh(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def cast(self, value: str, element: int = TensorProto.FLOAT) -> str:
        return self._node("Cast", value, to=element)

    def dynamic(self, value: str) -> str:
        codes, scale, zero_point = outputs = [self.fresh() for _ in range(3)]
        self._graph.node.append(helper.make_node("DynamicQuantizeLinear", [value], outputs))
        return self._node("Mul", self._node("Sub", self.cast(codes), self.cast(zero_point)), scale)

    def static(self, value: str, affine: Affine, element: int) -> str:
        node, value = self._node, self.cast(value)
        scale, zero_point = (self._spread(each, value, affine) for each in (affine.scale, affine.zero_point))
        steps = node("Div", value, scale)
        if DATA_TYPES[element_name(affine.scale.dtype)] == element != TensorProto.FLOAT:
            steps = self.cast(self.cast(steps, element))
        lowest, highest = (self._constant(np.array(end, np.float32)) for end in affine.code_range)
        if affine.scheme.code_type in INTEGER_RANGES:
            rounder = self._constant(np.asarray(_ROUNDER))
            steps = node("Sub", node("Add", steps, rounder), rounder)
        codes = node("Min", node("Max", node("Add", steps, zero_point), lowest), highest)
        if affine.scheme.code_type not in INTEGER_RANGES:
            codes = self.cast(self.cast(codes, DATA_TYPES[affine.scheme.code_type]))
        return node("Mul", node("Sub", codes, zero_point), scale)

    def _spread(self, parameter: Array, value: str, affine: Affine) -> str:
        """The parameter in a shape that broadcasts over the value, whose rank the graph may not state."""
        node, granularity = self._node, affine.scheme.granularity
        stored = self._constant(parameter.astype(np.float32))
        if not isinstance(granularity, PerAxis | Blocked):
            return stored
        axis, shape = granularity.axis, node("Shape", value)
        if isinstance(granularity, Blocked):
            positions = node("Range", self._ints(0), node("Gather", shape, self._ints(axis)), self._ints(1))
            return node(
                "Gather", stored, node("Div", positions, self._ints(granularity.block_size)), axis=axis
            )
        from_axis = node("Slice", shape, self._ints([axis]), self._ints([2**62]))
        after_axis = node("Slice", from_axis, self._ints([1]), self._ints([2**62]))
        ones = node("Expand", self._ints(1), node("Shape", after_axis))
        return node(
            "Reshape", stored, node("Concat", node("Gather", shape, self._ints([axis])), ones, axis=0)
        )

    def _ints(self, numbers: int | list[int]) -> str:
        return self._constant(np.array(numbers, np.int64))

    def _constant(self, array: Array) -> str:
        return self._node("Constant", value=proto_from_array(array))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.fresh()
        self._graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
