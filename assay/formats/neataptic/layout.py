"""Give each node the layout that ONNX demands, and check that every width fits.

NeatapticTS thinks of each layer as a flat list. Here a value is `[batch, width]`, or an image
`[batch, channels, height, width]` from a convolution up to the next node that needs it flat.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from assay.errors import InvalidModelError
from assay.formats.neataptic.main_path import quoted
from assay.formats.neataptic.mappings import CONVOLUTIONS, MEND, POOLS, Mappings
from assay.formats.neataptic.nodes import ALONG_AN_AXIS, JOINS, PRODUCTS, onnx_node
from assay.formats.neataptic.schema import AGAIN, MAX_VALUES, Node
from assay.formats.values import Array

ONNX_FAULTS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


class Layout:
    """Takes the nodes in order, and follows one row of the batch through them."""

    def __init__(
        self, weights: Mapping[str, Array], mappings: Mappings, opset: int, names: Iterable[str]
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, onnx.TensorProto] = {}
        self.unpooled: dict[str, int] = {}
        """For a value that comes straight from a pool, its width before that."""
        self._mappings, self._opset, self._names = mappings, opset, set(names)
        self._types: dict[str, onnx.TypeProto] = {}
        self._batched: dict[str, str] = {}
        self._flattened: dict[str, str] = {}
        self._repairs: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for name, array in weights.items():
            self._add_weight(name, array)

    @property
    def repairs(self) -> list[str]:
        return [action.format(quoted(names)) for action, names in self._repairs.items()]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(dim.dim_value for dim in self._types[name].tensor_type.shape.dim)

    def width(self, name: str) -> int:
        return math.prod(self.shape(name))

    def add_input(self, name: str, width: int, *, has_batch: bool) -> None:
        shape = [1, width] if has_batch else [width]
        self._types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
        if not has_batch:
            self._batched[name] = self._reshaped(name, [1, width], self._fresh(f"{name}_batched"))
            self._repairs["added a batch axis to {}, and removed it from the output"][name] = None

    def add_node(self, node: Node) -> None:
        proto = onnx_node(node, self._opset)
        proto.input[:] = [self._batched.get(name, name) for name in node.input]
        least = onnx.defs.get_schema(node.op_type, self._opset).min_input
        if len(node.input) < least or not all(node.input[:least]) or not node.output[0]:
            raise InvalidModelError(f"The {node.title} lacks an input or its output. {AGAIN}")
        if node.op_type in CONVOLUTIONS:
            self._fit_convolution(node, proto)
        elif node.op_type in POOLS:
            self._check_pool(node, proto.input[0])
        elif node.op_type in PRODUCTS:
            self._fit_product(node, proto)
        elif node.op_type == "Reshape":
            self._free_batch(node, proto)
        elif node.op_type in JOINS:
            proto.input[:] = [self._flat(name) for name in proto.input]
        if node.op_type in ALONG_AN_AXIS and self._batched:
            for axis in (one for one in proto.attribute if one.name == "axis" and one.i == 0):
                axis.i = 1
                self._repairs["moved the axis of {} from 0 to 1"][node.name] = None
        self._append(proto)

    def add_output(self, result: str, name: str, *, has_batch: bool) -> None:
        if result == name:  # A node has that name already, and its value may need reshaping.
            result = self.nodes[-1].output[0] = self._fresh(f"{name}_result")
            self._types[result] = self._types[name]
        else:
            self._repairs["connected the output to {}, since no node produced it"][result] = None
        if has_batch:
            self._append(helper.make_node("Identity", [self._flat(result)], [name]))
        else:
            self._reshaped(self._flat(result), [self.width(result)], name)

    def _fit_convolution(self, node: Node, proto: onnx.NodeProto) -> None:
        spec, source = self._mappings.convolutions[node.output[0]], proto.input[0]
        mapping = f"The Conv2D mapping of layer {spec.layer_index}"
        if math.prod(spec.image) != self.width(source):
            raise InvalidModelError(
                f"{mapping} takes {'x'.join(map(str, spec.image))} = {math.prod(spec.image):,} values, "
                f"and {self._gives(source)}. {MEND}"
            )
        for place, wanted in zip(CONVOLUTIONS[node.op_type], (spec.kernel, spec.kernel[:1]), strict=True):
            for name in filter(None, proto.input[place : place + 1]):
                if self.shape(name) != wanted:
                    raise InvalidModelError(
                        f"{mapping} needs {name!r} to have the dims {list(wanted)}, "
                        f"not {list(self.shape(name))}. {MEND}"
                    )
        if self.shape(source)[1:] != spec.image:
            proto.input[0] = self._reshaped(source, [-1, *spec.image], self._fresh(f"{source}_image"))
            self._repairs["reshaped the input of {} to channels, rows and columns"][node.name] = None

    def _check_pool(self, node: Node, source: str) -> None:
        spec, shape = self._mappings.pools[node.output[0]], self.shape(source)
        if len(shape) != 4:
            raise InvalidModelError(
                f"The pool after layer {spec.layer_index} follows a dense layer, which has no height or "
                "width. Remove the Pool2D mapping, or map that layer as a convolution."
            )
        if min(spec.slide(*shape[2:])) < 1:
            raise InvalidModelError(
                f"The pool after layer {spec.layer_index} has a kernel of {spec.kernel_height}x"
                f"{spec.kernel_width}, which is larger than its input of {shape[2]}x{shape[3]}. {MEND}"
            )
        self.unpooled[node.output[0]] = self.width(source)

    def _fit_product(self, node: Node, proto: onnx.NodeProto) -> None:
        source, weights = proto.input[0], self.shape(proto.input[PRODUCTS[node.op_type]])
        proto.input[0] = self._flat(source)
        if len(weights) != 2:
            raise InvalidModelError(
                f"The weights of the {node.title} are no matrix: {list(weights)}. {AGAIN}"
            )
        is_transposed = any(one.name == "transB" and one.i for one in proto.attribute)
        takes, neurons = weights[::-1] if is_transposed else weights
        if takes != self.width(source):
            advice = "NeatapticTS keeps the unpooled width, so remove the Pool2D mapping."
            raise InvalidModelError(
                f"The {node.title} takes {takes:,} values, and {self._gives(source)}. "
                f"{advice if self.unpooled.get(source) == takes else AGAIN}"
            )
        for bias in filter(None, proto.input[2:3] if node.op_type == "Gemm" else ()):
            if self.shape(bias) not in ((neurons,), (1, neurons)):
                raise InvalidModelError(
                    f"The {node.title} has {neurons:,} neurons, and its bias {bias!r} has the dims "
                    f"{list(self.shape(bias))}. {AGAIN}"
                )

    def _free_batch(self, node: Node, proto: onnx.NodeProto) -> None:
        target = self.weights.get(proto.input[1])
        if target is None or target.data_type != onnx.TensorProto.INT64 or len(target.dims) != 1:
            raise InvalidModelError(f"The {node.title} needs an int64 initializer as its shape. {AGAIN}")
        first, *rest = numpy_helper.to_array(target).tolist()
        is_one_row = first == 1 and min(rest, default=0) > 0 and math.prod(rest) == self.width(proto.input[0])
        if is_one_row and not self._batched:
            proto.input[1] = self._add_weight(self._fresh(f"{target.name}_any"), np.array([-1, *rest]))
            self._repairs["let {} take any batch size"][node.name] = None

    def _gives(self, source: str) -> str:
        giver = "the pool before it" if source in self.unpooled else repr(source)
        return f"{giver} gives {self.width(source):,}"

    def _flat(self, name: str) -> str:
        if not name or len(self.shape(name)) <= 2:
            return name
        if name not in self._flattened:
            self._flattened[name] = self._fresh(f"{name}_flat")
            self._append(helper.make_node("Flatten", [name], [self._flattened[name]], axis=1))
            self._repairs["flattened {}"][name] = None
        return self._flattened[name]

    def _reshaped(self, source: str, shape: list[int], result: str) -> str:
        target = self._add_weight(self._fresh(f"{result}_shape"), np.array(shape, np.int64))
        self._append(helper.make_node("Reshape", [source, target], [result]))
        return result

    def _add_weight(self, name: str, array: Array) -> str:
        tensor = self.weights[name] = numpy_helper.from_array(array, name)
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, array.shape)
        return name

    def _fresh(self, name: str) -> str:
        number, fresh = len(self._names), name
        while fresh in self._names:
            number, fresh = number + 1, f"{name}_{number}"
        self._names.add(fresh)
        return fresh

    def _append(self, proto: onnx.NodeProto) -> None:
        title = f"{proto.op_type} node {proto.name or proto.output[0]!r}"
        types = {name: self._types[name] for name in proto.input if name}
        data = {name: self.weights[name] for name in proto.input[1:2] if proto.op_type == "Reshape"}
        schema = onnx.defs.get_schema(proto.op_type, self._opset)
        try:
            results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        except ONNX_FAULTS as error:
            raise InvalidModelError(f"The {title} cannot run: {in_brief(error)}. {AGAIN}") from None
        for name in filter(None, proto.output):
            self._types[name] = results.get(name, onnx.TypeProto())
            if not self._types[name].tensor_type.HasField("shape") or not 0 < self.width(name) <= MAX_VALUES:
                raise InvalidModelError(
                    f"The {title} must give from 1 to the limit of {MAX_VALUES:,} values. {AGAIN}"
                )
        source, result = proto.input[0], proto.output[0]
        if proto.op_type == "Reshape" and self.width(source) != self.width(result):
            raise InvalidModelError(
                f"The {title} takes {self.width(result):,} values, and {self._gives(source)}. {AGAIN}"
            )
        if source in self.unpooled and proto.op_type not in (*PRODUCTS, *CONVOLUTIONS, *POOLS):
            self.unpooled[result] = self.unpooled[source]
        self.nodes.append(proto)


def in_brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
