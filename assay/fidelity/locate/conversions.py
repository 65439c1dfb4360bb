"""See through the casts, scales and integer operators that a change of precision puts into a graph."""

import re

from assay.formats.graph_index import GraphIndex, Step

CONVERSIONS = frozenset(
    {"Cast", "CastLike", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
)
"""The operators that a change of precision puts around the real ones."""

_VARIANT = re.compile(
    r"^(?:QLinear|DynamicQuantize|Q(?=Gemm))(?!Linear)|(?:IntegerToFloat|Integer|NBits|Bnb4)$"
)


def family_of(step: Step) -> str:
    """MatMul for MatMulInteger, Conv for QLinearConv, and so on."""
    return _VARIANT.sub("", step.node.op_type)


def before_conversion(index: GraphIndex, name: str) -> str | None:
    """The value that this one is a conversion of, or that it is the scale or zero point of."""
    step = index.producers.get(name)
    return step.reads[0] if step and step.reads and step.node.op_type in CONVERSIONS else None


def origin_of(index: GraphIndex, step: Step) -> Step:
    """The integer operator whose result this step turns into floats. For any other step, itself."""
    if step.node.op_type == "DequantizeLinear":
        source = index.producers.get(step.reads[0])
        return source if source and source.depth and source.node.op_type not in CONVERSIONS else step
    if step.node.op_type == "Mul":
        for cast in (need for need in step.needs if need.node.op_type == "Cast"):
            if cast.needs and cast.needs[0].node.op_type.endswith("Integer"):
                return cast.needs[0]
    return step
