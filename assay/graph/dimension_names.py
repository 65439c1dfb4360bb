"""Read a dimension's name as arithmetic on other names, as in "past_sequence_length + 1"."""

import ast
import re
from collections.abc import Collection, Mapping

import onnx

from assay.graph.extents import UNKNOWN, Dim, quotient, symbol, symbols_of

_ARITHMETIC = re.compile(r"(?:\s*(?:[A-Za-z_]\w*\b|\d{1,9}\b|[-+*/()]))+", re.ASCII)
_MAX_LENGTH = 200
_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "None", "none", "null"})
"""Exporters write these for "any extent"; two of them need not be equal."""


def stated_dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """An extent, a name, or neither."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    named = isinstance(dim.dim_param, str) and dim.dim_param not in _PLACEHOLDERS
    return dim.dim_param if named else None


def formula(name: str, known: Collection[str]) -> Dim | None:
    """The expression that a name spells, or None when it is only a name.

    "num-boxes" is no subtraction: a formula has a number in it, or a name that is `known` by itself.
    """
    if len(name) > _MAX_LENGTH or name.isidentifier() or not _ARITHMETIC.fullmatch(name):
        return None
    try:
        tree = ast.parse(name.strip(), mode="eval")
    except (SyntaxError, MemoryError, RecursionError):
        return None
    dim = _expression(tree.body)
    if dim is UNKNOWN or (isinstance(dim, int) and dim < 1):
        return None
    has_number = any(isinstance(node, ast.Constant) for node in ast.walk(tree))
    return dim if has_number or any(part in known for part in symbols_of(dim)) else None


def formulas(names: Collection[str]) -> Mapping[str, Dim]:
    return {name: dim for name in names if (dim := formula(name, names)) is not None}


def _expression(node: ast.expr) -> Dim:
    match node:
        case ast.Name(id=name):
            return symbol(name)
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=ast.USub()):
            return -_expression(node.operand)
        case ast.Call(func=ast.Name(id="floor"), args=[argument]):
            return _expression(argument)
        case ast.BinOp(op=ast.Add()):
            return _expression(node.left) + _expression(node.right)
        case ast.BinOp(op=ast.Sub()):
            return _expression(node.left) - _expression(node.right)
        case ast.BinOp(op=ast.Mult()):
            return _expression(node.left) * _expression(node.right)
        case ast.BinOp(op=ast.Div() | ast.FloorDiv()):
            return quotient(_expression(node.left), _expression(node.right))
    return UNKNOWN
