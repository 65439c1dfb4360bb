"""Small questions about one node or value, asked so that a malformed graph gives no answer, not an error."""

import math
from typing import Any, TypeAlias

import onnx_ir as ir
from numpy.typing import NDArray

from assay.errors import AssayError

Array: TypeAlias = NDArray[Any]

MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
"""What reading a node raises when its inputs or attributes are not those of its operator."""

OWNER = "assay.owner"
"""The key in a subgraph's `meta` of the node that holds it, which onnx-ir does not record."""

NAMES = "assay.names"
"""The key in a loaded graph's `meta` of its values by the model's names, which inlining does not keep."""

_RUNTIME_DOMAINS = frozenset({"", "ai.onnx", "ai.onnx.ml", "ai.onnx.contrib"})
_RELABELLING = frozenset({"Cast", "CastLike", "Identity", "Squeeze", "Unsqueeze"})
_CONTRIB_TWINS = frozenset(
    {"DequantizeLinear", "Gelu", "GatherND", "GridSample", "QuantizeLinear", "Range", "Trilu"}
)


def operators(text: str) -> frozenset[str]:
    """A set of operators, written with spaces between them."""
    return frozenset(text.split())


def slots(text: str) -> frozenset[tuple[str, int]]:
    """A set of operands, each written as `Operator:index`."""
    return frozenset((name, int(index)) for name, index in (slot.split(":") for slot in text.split()))


def operator(node: ir.Node) -> str:
    """A node's operator: bare for ONNX's own, `ms.Name` for ONNX Runtime's, else with its whole domain."""
    if node.domain in _RUNTIME_DOMAINS:
        return node.op_type
    if node.domain == "com.microsoft":
        return node.op_type if node.op_type in _CONTRIB_TWINS else f"ms.{node.op_type}"
    return f"{node.domain}.{node.op_type}"


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if 0 <= index < len(node.inputs) else None


def subgraph(node: ir.Node, name: str) -> ir.Graph | None:
    found = attribute(node, name)
    return found if isinstance(found, ir.Graph) else None


def constant(value: ir.Value | None, limit: int = 4096) -> Array | None:
    """A stored value of at most `limit` elements. Weights are larger, so they stay on disk."""
    tensor = None if value is None else value.const_value
    if tensor is None or math.prod(tensor.shape.numpy()) > limit:
        return None
    try:
        return tensor.numpy()
    except (AssayError, OSError, *MALFORMED):
        return None


def constant_numbers(value: ir.Value | None) -> list[float] | None:
    """The elements of a small numeric constant, which exporters often cast or unsqueeze before use."""
    for _ in range(4):
        producer = None if value is None else value.producer()
        if producer is not None and operator(producer) in _RELABELLING:
            value = operand(producer, 0)
    array = constant(value)
    if array is None or not array.size or array.dtype.kind in "OSUc":
        return None
    numbers: list[float] = (array if array.dtype.kind in "iu" else array.astype(float)).ravel().tolist()
    return None if any(map(math.isnan, numbers)) else numbers
