"""Tell where a model computes in fewer bits than 32."""

import math
from collections.abc import Iterable, Iterator

import onnx
from onnx import TensorProto

from assay.onnx_walk import all_nodes, all_tensors
from assay.protocol.model.request import Request

HALF, QUANTIZED, SUB_BYTE = "16-bit", "quantized", "quantized below 8 bits"

_QUANTIZING = ("Quant", "quantize", "QLinear", "Integer", "QGemm", "QAttention", "QOrdered", "QEmbed", "QMoE")
_WIDE = {
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
    TensorProto.STRING,
}
_PACKING = ("NBits", "Bnb4", "FpQ4")


def narrow_forms(model: onnx.ModelProto) -> set[str]:
    elements = [tensor.data_type for tensor in all_tensors(model)]
    elements += [one.type.tensor_type.elem_type for one in (*model.graph.input, *model.graph.output)]
    return narrow_forms_in(all_nodes(model), elements)


def narrowness(model: onnx.ModelProto) -> tuple[float, int]:
    """The share of its stored numbers that have fewer bits than 32, and how many of its nodes approximate."""
    sizes = [(math.prod(one.dims), one.data_type not in _WIDE) for one in all_tensors(model)]
    approximate = sum(
        one.op_type == "FastGelu" or is_quantized_operator(one.op_type) for one in all_nodes(model)
    )
    return sum(size for size, is_narrow in sizes if is_narrow) / max(
        1, sum(size for size, _ in sizes)
    ), approximate


def narrow_forms_of_request(request: Request) -> set[str]:
    forms = _forms_named(request.operators)
    for function in request.functions.values():
        if function.quantization.weights or function.quantization.values:
            forms.add(QUANTIZED)
        types = [port.type for port in function.weights.values()]
        if "float16" in str([*types, *(port.type for port in function.inputs.values())]):
            forms.add(HALF)
    return forms


def is_quantized_operator(operator: str) -> bool:
    return bool(_forms_named([operator]))


def _forms_named(operators: Iterable[str]) -> set[str]:
    names = " ".join(operators)
    if any(part in names for part in _PACKING):
        return {QUANTIZED, SUB_BYTE}
    return {QUANTIZED} if any(part in names for part in _QUANTIZING) else set()


def narrow_forms_in(nodes: Iterable[onnx.NodeProto], elements: list[int]) -> set[str]:
    """`elements` are the types of the tensors that those nodes read."""
    operators = set()
    for node in nodes:
        operators.add(node.op_type)
        if node.op_type == "Cast":
            elements += (one.i for one in node.attribute if one.name == "to")
    forms = _forms_named(operators)
    return forms.union(*map(_forms_of_element, set(elements) & set(TensorProto.DataType.values())))


def _forms_of_element(element: int) -> Iterator[str]:
    """An 8-bit integer says nothing: masks and images have that type too."""
    name = TensorProto.DataType.Name(element)
    if name.endswith("FLOAT16"):
        yield HALF
    elif name.startswith("FLOAT8"):
        yield QUANTIZED
    elif name.endswith(("INT4", "INT2")) or name.startswith(("FLOAT4", "FLOAT6")):
        yield from (QUANTIZED, SUB_BYTE)
