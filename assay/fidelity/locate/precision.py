"""Tell where a model computes in fewer bits than 32."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import TensorProto

from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.onnx_walk import all_nodes, all_tensors, within

HALF, QUANTIZED, SUB_BYTE = "16-bit", "quantized", "quantized below 8 bits"

_QUANTIZING = ("Quant", "quantize", "QLinear", "Integer", "QGemm", "QAttention", "QOrdered", "QEmbed", "QMoE")
_PACKING = ("NBits", "Bnb4", "FpQ4")


def narrow_forms(model: onnx.ModelProto) -> set[str]:
    elements = [tensor.data_type for tensor in all_tensors(model)]
    elements += [one.type.tensor_type.elem_type for one in (*model.graph.input, *model.graph.output)]
    return _forms(all_nodes(model), elements)


def narrow_forms_of(index: GraphIndex, steps: Iterable[Step]) -> set[str]:
    """Of some steps and their weights. A step that only passes 16-bit values on does not show it."""
    listed = list(steps)
    weights = (index.weights[name] for step in listed for name in step.reads if name in index.weights)
    elements = [tensor.data_type for tensor in map(tensor_of, weights) if tensor is not None]
    return _forms((node for step in listed for node in within(step.node)), elements)


def narrow_forms_named(operators: Iterable[str]) -> set[str]:
    names = " ".join(operators)
    if any(part in names for part in _PACKING):
        return {QUANTIZED, SUB_BYTE}
    return {QUANTIZED} if any(part in names for part in _QUANTIZING) else set()


def _forms(nodes: Iterable[onnx.NodeProto], elements: list[int]) -> set[str]:
    operators = set()
    for node in nodes:
        operators.add(node.op_type)
        if node.op_type == "Cast":
            elements += (one.i for one in node.attribute if one.name == "to")
    forms = narrow_forms_named(operators)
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
