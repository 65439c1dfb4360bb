"""Write each quantized or 16-bit operator as float32 operators between explicit conversions.

Every tool's form of a layer then looks the same, and none depends on a CPU's integer kernels.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from assay.formats.values import Array
from assay.onnx_walk import label

QUANTIZE, DEQUANTIZE, QUANTIZE_DYNAMICALLY = "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"
# These exist only here. Each takes codes, a scale and a zero point, and gives floats.
CENTER, UNPACK_BITS, UNPACK_TABLE = "SubtractZeroPoint", "UnpackNBits", "UnpackBnb4"
DECODERS = frozenset({DEQUANTIZE, CENTER, UNPACK_BITS, UNPACK_TABLE})

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "ReduceMean", "AveragePool", "GlobalAveragePool")


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: helper.get_attribute_value(one) for one in node.attribute if not one.ref_attr_name}


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.name.endswith("float16")


def wide(array: Array) -> Array:
    return array.astype(np.float32) if is_half(array.dtype) else array


def widened(node: onnx.NodeProto) -> onnx.NodeProto:
    """The node with float32 wherever it states a 16-bit float."""
    places = [
        place
        for place, one in enumerate(node.attribute)
        if (one.name in ("to", "dtype", "output_dtype") and one.i in _HALVES)
        or (node.op_type == "ConstantOfShape" and one.t.data_type in _HALVES)
    ]
    if not places:
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for attribute in map(copy.attribute.__getitem__, places):
        if attribute.HasField("t"):
            attribute.t.CopyFrom(numpy_helper.from_array(wide(numpy_helper.to_array(attribute.t))))
        else:
            attribute.i = TensorProto.FLOAT
    return copy


def lowered(node: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
    """The nodes all have the name of the one that they stand for. An operator with no rule stays as it is."""
    if node.op_type not in _RULES:
        return [widened(node)]
    parts = _Parts(node)
    _RULES[node.op_type](parts)
    parts.nodes[-1].output[:] = node.output
    return parts.nodes


def stated_name(value: str) -> str:
    """For a value inside a lowered node, the name that the file gives to that node's result."""
    return re.sub(r"#\d+$", "", value)


class _Parts:
    """Builds the nodes that stand for one. An operand is a name, or the place of one of its inputs."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.node, self.nodes, self.attributes = node, list[onnx.NodeProto](), attributes_of(node)

    def name(self, operand: int | str) -> str:
        if isinstance(operand, str):
            return operand
        return self.node.input[operand] if operand < len(self.node.input) else ""

    def add(self, operator: str, *operands: int | str, **attributes: Any) -> str:
        names, result = list(map(self.name, operands)), f"{self.node.output[0]}#{len(self.nodes)}"
        while not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(operator, names, [result], label(self.node), **attributes))
        return result

    def floats(self, codes: int | str, scale: int | str, zero: int | str, axis: int = -1) -> str:
        return self.name(codes) and self.add(DEQUANTIZE, codes, scale, zero, axis=axis)

    def triple(self, first: int, axis: int = -1) -> str:
        return self.floats(first, first + 1, first + 2, axis)

    def main(self, operator: str, *operands: int | str, **attributes: Any) -> str:
        kept = {key: one for key, one in self.attributes.items() if key not in ("opset", "channels_last")}
        first, *others = operands
        if self.attributes.get("channels_last"):
            first = self.turned(first, channels_first=True)
        return self.add(operator, first, *others, **kept | attributes)

    def turned(self, value: int | str, *, channels_first: bool) -> str:
        places = range(2, 2 + len(self.attributes.get("kernel_shape", self.attributes.get("strides", "hw"))))
        order = [0, *places, 1]
        return self.add("Transpose", value, perm=np.argsort(order).tolist() if channels_first else order)

    def codes(self, value: str, scale: int) -> None:
        if self.attributes.get("channels_last"):  # It meets the baseline's value before it is turned back.
            rounded = self.floats(self.add(QUANTIZE, value, scale, scale + 1), scale, scale + 1)
            value = self.turned(rounded, channels_first=False)
        if self.name(scale):
            self.add(QUANTIZE, value, scale, scale + 1)

    def bias(self, codes: int) -> str:
        """Its scale is the product of those of the first two operands."""
        return self.name(codes) and self.floats(codes, self.add("Mul", 1, 4), "")

    def product(self, first: int | str, second: str, bias: int) -> None:
        result = self.add("MatMul", first, second)
        if self.name(bias):
            self.add("Add", result, bias)


def _binary(parts: _Parts) -> None:
    operator = parts.node.op_type.removeprefix("QLinear")
    parts.codes(parts.main(operator, parts.triple(0), parts.triple(3)), 6)


def _unary(parts: _Parts) -> None:
    parts.codes(parts.main(parts.node.op_type.removeprefix("QLinear"), parts.triple(0)), 3)


def _gemm(parts: _Parts) -> None:
    weight = parts.triple(3, 0 if parts.attributes.get("transB") else 1)
    beta = parts.attributes.get("alpha", 1.0)
    parts.codes(parts.main("Gemm", parts.triple(0), weight, parts.bias(6), beta=beta), 7)


def _concat(parts: _Parts) -> None:
    parts.codes(parts.main("Concat", *map(parts.triple, range(2, len(parts.node.input), 3))), 0)


def _integer(parts: _Parts) -> None:
    operator = parts.node.op_type.removesuffix("Integer")
    weight = parts.add(CENTER, 1, "", 3, axis=0 if operator == "Conv" else -1)
    parts.main(operator, parts.add(CENTER, 0, "", 2, axis=0), weight)


def _lstm(parts: _Parts) -> None:
    weights = (parts.floats(codes, scale, scale + 1, 0) for codes, scale in ((1, 8), (2, 10)))
    parts.main("LSTM", 0, *(parts.add("Transpose", one, perm=[0, 2, 1]) for one in weights), *range(3, 8))


def _attention(parts: _Parts) -> None:
    parts.main("Attention", parts.floats(0, 3, 6), parts.floats(1, 4, 7), 2, 5, 8, domain="com.microsoft")


def _embedding(parts: _Parts) -> None:
    tables = (parts.floats(place, place + 6, place + 11) for place in range(2, 7))
    parts.main("EmbedLayerNormalization", 0, 1, *tables, 7, domain="com.microsoft")


def _gather(parts: _Parts) -> None:
    stated = parts.attributes
    blocks = {"axis": stated.get("quantize_axis", 1), "block_size": stated.get("block_size", 128)}
    table = parts.add(DEQUANTIZE, 0, 2, 3, packed_bits=stated.get("bits", 4), **blocks)
    parts.add("Gather", table, 1, axis=stated.get("gather_axis", 0))


_RULES: dict[str, Callable[[_Parts], object]] = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul", "QLinearMatMul"), _binary),
    **dict.fromkeys((f"QLinear{operator}" for operator in _UNARY), _unary),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), _integer),
    "QLinearConv": lambda it: it.codes(it.main("Conv", it.triple(0), it.triple(3, 0), it.bias(8)), 6),
    "QLinearWhere": lambda it: it.codes(it.main("Where", 0, it.triple(1), it.triple(4)), 7),
    "QLinearConcat": _concat,
    "NhwcMaxPool": lambda it: it.turned(
        it.main("MaxPool", it.turned(0, channels_first=True)), channels_first=False
    ),
    "QGemm": _gemm,
    "MatMulIntegerToFloat": lambda it: it.product(it.floats(0, 2, 4), it.floats(1, 3, 5), 6),
    "DynamicQuantizeMatMul": lambda it: it.product(0, it.triple(1), 4),
    "MatMulNBits": lambda it: it.product(0, it.main(UNPACK_BITS, 1, 2, 3, 4), 5),
    "MatMulBnb4": lambda it: it.product(0, it.main(UNPACK_TABLE, 1, 2), 3),
    "DynamicQuantizeLSTM": _lstm,
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embedding,
    "GatherBlockQuantized": _gather,
}
