"""Keep an input that indexes tables within all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from assay.graph.nodes import MALFORMED, attribute, operand, slots
from assay.graph.routes import Use
from assay.runtime.inputs.made_up.recipes import Coordinates, Counting, Recipe, Whole
from assay.runtime.inputs.made_up.sizing import Sizing

SEQUENCE_LENGTH = 3

_TABLES: dict[tuple[str, int], tuple[int, int | str]] = {
    ("ArrayFeatureExtractor", 1): (0, -1),
    ("Gather", 1): (0, "axis"),
    ("GatherElements", 1): (0, "axis"),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("RoiAlign", 2): (0, 0),
    ("RotaryEmbedding", 3): (1, 0),
    ("Scatter", 1): (0, "axis"),
    ("ScatterElements", 1): (0, "axis"),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
    ("ms.EmbedLayerNormalization", 0): (2, 0),
    ("ms.EmbedLayerNormalization", 1): (4, 0),
    ("ms.EmbedLayerNormalization", 8): (3, 0),
    ("ms.GatherBlockQuantized", 1): (0, "gather_axis"),
    ("ms.GroupQueryAttention", 9): (7, 0),
    ("ms.QEmbedLayerNormalization", 0): (2, 0),
    ("ms.QEmbedLayerNormalization", 1): (4, 0),
    ("ms.RotaryEmbedding", 1): (2, 0),
}
"""For each operand that holds indices, the operand that they index, and its axis or the attribute with it."""

_IN_SEQUENCES = slots("SequenceAt:1 SequenceErase:1 SequenceInsert:2")
_ROWS_OF_INDICES = slots("GatherND:1 ScatterND:1")
_POSITIONS = slots(
    "RotaryEmbedding:3 ms.EmbedLayerNormalization:8 ms.GroupQueryAttention:9 ms.RotaryEmbedding:1"
)
_UNKNOWN_ROWS = 2
"""A table of unknown size has at least this many rows, or it would not need an index."""


@dataclass(frozen=True)
class _Bound:
    low: int
    high: int
    shift: float


def index_recipe(uses: Sequence[Use], sizing: Sizing, shape: tuple[int, ...]) -> Recipe | None:
    exact = [use for use in uses if use.route.kind == "exact"]
    if not (bounds := sorted(_bounds(exact, sizing), key=lambda bound: bound.shift)):
        return None
    low, high = bounds[0].low, bounds[0].high
    for bound in bounds:
        # One that leaves nothing belongs to the other side of a Where, which wraps negative indices.
        if max(low, bound.low) <= min(high, bound.high):
            low, high = max(low, bound.low), min(high, bound.high)
    if low < 0 < high:
        low = 0
    return _arranged([use for use in exact if use.route.unchanged], sizing, shape) or Whole(low, high)


def is_mixed_into_index(uses: Sequence[Use]) -> bool:
    return any(use.route.kind == "mixed" and use.slot in _TABLES.keys() | _ROWS_OF_INDICES for use in uses)


def holds_positions(uses: Sequence[Use]) -> bool:
    return any(use.route.kind == "exact" and use.slot in _POSITIONS for use in uses)


def _bounds(uses: Sequence[Use], sizing: Sizing) -> Iterator[_Bound]:
    for use in uses:
        if use.slot not in _TABLES and use.slot not in _IN_SEQUENCES | _ROWS_OF_INDICES | {("OneHot", 0)}:
            continue
        try:
            rows = _rows(use, sizing) or _UNKNOWN_ROWS
        except MALFORMED:
            rows = _UNKNOWN_ROWS
        low, high = (min(max(end, -(2.0**53)), 2.0**53) for end in use.route.sources(0, rows - 1))
        if (first := math.ceil(low)) <= (last := math.floor(high)):
            yield _Bound(first, last, abs(use.route.offsets[0]))
        else:  # The offsets span a table that several fields share, so each field has at least its first row.
            yield _Bound(0, 0, math.inf)


def _rows(use: Use, sizing: Sizing) -> int | None:
    if use.slot in _IN_SEQUENCES:
        return SEQUENCE_LENGTH
    if use.slot in _ROWS_OF_INDICES:
        return min(_grid(use, sizing))
    if use.operator == "OneHot":
        depth = sizing.shapes.fact(operand(use.node, 1)).contents
        return None if depth is None else sizing.number(depth.item())
    table, axis = _TABLES[use.slot]
    along = int(attribute(use.node, axis, 0)) if isinstance(axis, str) else axis
    return sizing.shape(operand(use.node, table))[along]


def _grid(use: Use, sizing: Sizing) -> tuple[int, ...]:
    """The extents that one row of indices spans."""
    table = sizing.shape(operand(use.node, 0))[int(attribute(use.node, "batch_dims", 0)) :]
    depth = sizing.shape(operand(use.node, 1))[-1:]
    return tuple(extent or _UNKNOWN_ROWS for extent in table[: depth[0] if depth else None])


def _arranged(uses: Sequence[Use], sizing: Sizing, shape: tuple[int, ...]) -> Recipe | None:
    """Indices that need more than a range: a scatter that writes a cell twice may keep either value."""
    readers = [use for use in uses if use.slot in _TABLES or use.slot in _ROWS_OF_INDICES]
    recipes: set[Recipe | None] = set()
    for use in readers:
        try:
            recipes.add(_arrangement(use, sizing, shape))
        except MALFORMED:
            return None
    return recipes.pop() if len(recipes) == 1 else None


def _arrangement(use: Use, sizing: Sizing, shape: tuple[int, ...]) -> Recipe | None:
    if not shape or sizing.shape(operand(use.node, use.index)) != shape:
        return None
    if use.slot in _ROWS_OF_INDICES:
        grid = _grid(use, sizing)
        return Coordinates(grid) if len(grid) == shape[-1] > 0 else None
    if use.operator in ("Scatter", "ScatterElements") and (rows := _rows(use, sizing)):
        return Counting(1, range(len(shape))[int(attribute(use.node, "axis", 0))], 0, rows - 1)
    return None
