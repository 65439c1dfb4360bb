"""The operators that a NeatapticTS file may use, and one of its nodes as ONNX has it."""

import onnx
from onnx import AttributeProto, helper

from assay.errors import InvalidModelError, UnsupportedModelError
from assay.formats.neataptic.mappings import CONVOLUTIONS, POOLS
from assay.formats.neataptic.schema import AGAIN, Attribute, Node

ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "Relu", "Softplus", "Softsign", "Selu", "Mish", "Gelu")
"""Those that a NeatapticTS network has too."""
PRODUCTS = {"Gemm": 1, "MatMul": 1, "QLinearMatMul": 3}
"""Where each has its weights among its inputs."""
JOINS = ("Add", "Sub", "Mul", "Div", "Concat")
ALONG_AN_AXIS = ("Concat", "Softmax", "LogSoftmax")

# The repairs add a batch axis, so only operators whose meaning is known to survive that are let in.
_KNOWN = {
    *(*ACTIVATIONS, *PRODUCTS, *JOINS, *ALONG_AN_AXIS, *CONVOLUTIONS, *POOLS),
    *("Abs", "Celu", "Cos", "Elu", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu", "Neg", "Sign", "Sin"),
    *("Cast", "Flatten", "Reshape", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"),
}
_FIELDS = {"FLOAT": "f", "INT": "i", "STRING": "s", "FLOATS": "floats", "INTS": "ints", "STRINGS": "strings"}


def onnx_node(node: Node, opset: int) -> onnx.NodeProto:
    is_standard = node.domain in ("", "ai.onnx")
    if is_standard and not onnx.defs.has(node.op_type):
        raise InvalidModelError(f"The node {node.name!r} has the unknown op_type {node.op_type!r}. {AGAIN}")
    if not is_standard or node.op_type not in _KNOWN:
        raise UnsupportedModelError(
            f"The output depends on the {node.title}, which Assay does not read from NeatapticTS. "
            "Give it the model as a .onnx file."
        )
    if not onnx.defs.has(node.op_type, opset):
        raise InvalidModelError(
            f"The file states opset {opset}, which lacks the {node.title}. Export it with a later opset."
        )
    proto = helper.make_node(node.op_type, node.input, node.output, node.name)
    proto.attribute.extend(_attribute(node, attribute) for attribute in node.attributes or ())
    return proto


def _attribute(node: Node, attribute: Attribute) -> AttributeProto:
    filled = [kind for kind, field in _FIELDS.items() if getattr(attribute, field) is not None]
    kind = attribute.type or (filled[0] if len(filled) == 1 else "")
    if kind not in filled:
        raise InvalidModelError(
            f"The attribute {attribute.name!r} of the {node.title} has no number, text or list "
            f"that matches its type. {AGAIN}"
        )
    value = getattr(attribute, _FIELDS[kind])
    return helper.make_attribute(attribute.name, value, attr_type=AttributeProto.AttributeType.Value(kind))
