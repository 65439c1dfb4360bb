"""Find the constants that only say how data is arranged. Every other constant is a weight.

The choice rests on types and on what a value feeds, never on its elements, so retraining cannot change it.
"""

import math
from collections.abc import Set

import onnx
from onnx import AttributeProto, TensorProto

from assay.formats.onnx_import.scopes import NodeView, Scope
from assay.formats.tensor_protos import LISTED_FORMS

MAX_ELEMENTS = 16
"""Enough for the pads of eight axes. A longer list of indices may be a learned order or selection."""

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_STRUCTURAL_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS.split()},
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "CenterCropPad"), (1,)),
    **dict.fromkeys(
        ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"), (1,)
    ),
    **dict.fromkeys(("CumSum", "CumProd", "TopK", "Trilu", "OneHot", "Upsample", "AffineGrid"), (1,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "SplitToSequence"), (1,)),
    **dict.fromkeys(("SequenceInsert", "MaxUnpool", "NonMaxSuppression"), (2,)),
    **dict.fromkeys(("ConstantOfShape", "If", "BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Col2Im", "DFT", "Dropout"), (1, 2)),
    "Loop": (0, 1),
    "MelWeightMatrix": (0, 1, 2),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}
_SHAPE_ARITHMETIC = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "ReduceProd", "Cast", "Identity"}
    | {"Concat", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "ConstantOfShape"}
    | {"Equal", "Less", "Greater", "Not", "Where"}
)
_INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32)
_SETTING_TYPES = (*_INDEX_TYPES, TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_LISTED = {name: element for name, (_, _, element) in LISTED_FORMS.items()}


def is_constant(node: NodeView) -> bool:
    return node.op_type == "Constant" and not node.domain


def structural_constants(
    scope: Scope, *, inputs_override: bool, measuring_reads: bool = True
) -> dict[Scope, set[str]]:
    """The names of the structural constants of a scope and of each scope within it.

    With `inputs_override`, an initializer that is also an input is a default that callers replace: a weight.
    Without `measuring_reads`, a Shape or a Size node does not make data of the constants that reach it.
    """
    found: dict[Scope, set[str]] = {}
    _trace(scope, frozenset(), set(scope.inputs) if inputs_override else set(), found, measuring_reads)
    return found


def _trace(
    scope: Scope,
    outer_shapes: Set[str],
    replaceable: Set[str],
    found: dict[Scope, set[str]],
    measuring_reads: bool,
) -> tuple[set[str], set[str]]:
    """The captured values that the scope reads as structure, and those that it reads as data."""
    small = {
        tensor.name: tensor.data_type
        for tensor in scope.graph.initializer
        if math.prod(tensor.dims) <= MAX_ELEMENTS and tensor.name not in replaceable
    }
    # Values made only from shapes and small integers. A table that data indexes is not among them.
    shapes = {"", *(name for name in scope.captured if name in outer_shapes)}
    shapes.update(name for name, data_type in small.items() if data_type in _INDEX_TYPES)
    structure: set[str] = set()
    data = set(scope.outputs)
    arithmetic = []
    for node in scope.nodes:
        op_type = "" if node.domain else node.op_type
        if op_type == "Constant":
            data_type = _small_type(node.attributes)
            small.update(dict.fromkeys(node.outputs, data_type))
            if data_type in _INDEX_TYPES:
                shapes.update(node.outputs)
            continue
        if op_type in _SHAPE_ARITHMETIC and shapes.issuperset(node.inputs):
            shapes.update(node.outputs)
            arithmetic.append(node)
            continue
        if op_type in ("Shape", "Size"):
            shapes.update(node.outputs)
            if not measuring_reads:
                continue
        _note_reads(node.inputs, _STRUCTURAL_INPUTS.get(op_type, ()), structure, data)
        for inner in node.scopes() if node.subgraphs else ():
            inner_structure, inner_data = _trace(inner, shapes, frozenset(), found, measuring_reads)
            structure |= inner_structure
            data |= inner_data
    for node in reversed(arithmetic):
        if structure.issuperset(node.outputs) and data.isdisjoint(node.outputs):
            structure.update(node.inputs)
        else:
            shown = data if measuring_reads or not data.isdisjoint(node.outputs) else set()
            _note_reads(node.inputs, _STRUCTURAL_INPUTS.get(node.op_type, ()), structure, shown)
    found[scope] = {
        name
        for name, kind in small.items()
        if kind in _SETTING_TYPES and name in structure and name not in data
    }
    return structure & scope.captured, data & scope.captured


def _note_reads(inputs: list[str], structural: tuple[int, ...], structure: set[str], data: set[str]) -> None:
    if not structural:
        data.update(inputs)
        return
    for position, name in enumerate(inputs):
        (structure if position in structural else data).add(name)


def _small_type(attributes: list[onnx.AttributeProto]) -> int:
    """The element type of a Constant node that is small enough to be structural; otherwise `UNDEFINED`."""
    if len(attributes) != 1:
        return TensorProto.UNDEFINED
    attribute = attributes[0]
    if attribute.type == AttributeProto.TENSOR:
        tensor = attribute.t
        return tensor.data_type if math.prod(tensor.dims) <= MAX_ELEMENTS else TensorProto.UNDEFINED
    small = len(attribute.ints) + len(attribute.floats) <= MAX_ELEMENTS
    return _LISTED.get(attribute.name, TensorProto.UNDEFINED) if small else TensorProto.UNDEFINED
