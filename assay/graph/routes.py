"""Follow a value's elements forward, through nodes that only move or rescale them, to all that read them."""

import math
import operator as compare
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import onnx_ir as ir

from assay.graph.nodes import (
    MALFORMED,
    OWNER,
    attribute,
    constant_numbers,
    operand,
    operator,
    operators,
    subgraph,
)

_ROUTES_A_VALUE = 4
_MAX_MIXING = 6
_HUGE = 1e9
"""Stands in for an infinity or a type's least value, which would swamp the arithmetic."""

_IN_PLACE = operators(
    "Cast CastLike Ceil Clip Dropout Floor Identity Imputer Mod Optional OptionalGetElement Relu Round "
    "SequenceAt StringNormalizer"
)
_MOVING = operators(
    "ArrayFeatureExtractor Compress ConcatFromSequence Expand Flatten Gather GatherElements GatherND Pad "
    "ReduceMax ReduceMin Reshape ReverseSequence Slice Split SplitToSequence Squeeze Tile Transpose Trilu "
    "StringSplit Unique Unsqueeze ms.Tokenizer"
)
_JOINING = frozenset({"Concat", "Max", "Min", "SequenceConstruct", "SequenceInsert"})
_MIXING = operators(
    "Add AveragePool CumSum Div GlobalAveragePool MaxPool Mean Mul ReduceMean ReduceProd ReduceSum Sqrt Sum"
)
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "Equal": compare.eq,
    "Greater": compare.gt,
    "GreaterOrEqual": compare.ge,
    "Less": compare.lt,
    "LessOrEqual": compare.le,
}


@dataclass(frozen=True, slots=True)
class Route:
    """What became of an element x on its way to a node: it arrives as `scale * x + offset`."""

    scale: float = 1
    offsets: tuple[float, float] = (0, 0)
    """The least and the greatest offset, which differ after a constant vector is added."""
    kind: Literal["exact", "logical", "mixed"] = "exact"
    """A logical route holds only for x of 0 or 1. A mixed one also met other values, and keeps only signs."""
    columns: tuple[int, ...] | None = None
    """The positions of the source's last axis that come this way; None for all."""
    aligned: bool = True
    """The last axis still lists those positions."""

    def at(self, element: float) -> float:
        return self.scale * element + self.offsets[0]

    def sources(self, low: float, high: float) -> tuple[float, float]:
        """The elements that arrive between these bounds."""
        ends = (low - self.offsets[0]) / self.scale, (high - self.offsets[1]) / self.scale
        return ends if self.scale > 0 else ends[::-1]

    @property
    def unchanged(self) -> bool:
        return self.kind == "exact" and self.scale == 1 and self.offsets == (0, 0)


@dataclass(frozen=True, slots=True)
class Use:
    node: ir.Node
    operator: str
    index: int
    route: Route

    @property
    def slot(self) -> tuple[str, int]:
        return self.operator, self.index


def trace_uses(source: ir.Value, rank: int | None = None, limit: int = 100_000) -> list[Use]:
    """The nearest `limit` readers of a value's elements, in subgraphs too. `rank` is the value's own."""
    uses: list[Use] = []
    pending = deque([(source, Route(), 0)])
    seen: set[tuple[ir.Value, Route]] = set()
    arrivals: Counter[tuple[ir.Value, tuple[int, ...] | None]] = Counter()
    while pending and len(uses) < limit:
        value, route, mixings = pending.popleft()
        if (value, route) in seen or arrivals[value, route.columns] >= _ROUTES_A_VALUE:
            continue
        seen.add((value, route))
        arrivals[value, route.columns] += 1
        pending.extend((outer, replace(route, aligned=False), mixings) for outer in _returned_as(value))
        for node, index in value.uses():
            uses.append(use := Use(node, operator(node), index, route))
            try:
                onward = list(_onward(use, rank))
            except MALFORMED:
                continue
            mixed = mixings + (use.operator in _MIXING)
            for result, way in onward:
                if way.kind != "mixed":
                    pending.append((result, way, 0))
                elif mixed <= _MAX_MIXING:
                    pending.append((result, way, mixed))
    return uses


def _returned_as(value: ir.Value) -> Iterator[ir.Value]:
    """Where a subgraph's output goes: to its node's outputs and, in a loop, to the next iteration."""
    graph = value.graph
    if not value.is_graph_output() or graph is None or (owner := graph.meta.get(OWNER)) is None:
        return
    place = list(graph.outputs).index(value)
    if operator(owner) != "Loop":
        yield from owner.outputs[place : place + 1]
    elif place:
        yield from owner.outputs[place - 1 : place]
        yield from list(graph.inputs)[place + 1 : place + 2]


def _onward(use: Use, rank: int | None) -> Iterator[tuple[ir.Value, Route]]:
    node, name, route = use.node, use.operator, use.route
    if name in ("Loop", "Scan", "SequenceMap"):
        body = subgraph(node, "body")
        if body is not None and (name != "Loop" or use.index >= 2):
            yield body.inputs[use.index], replace(route, aligned=False)
    elif name == "Split" and use.index == 0:
        yield from ((part, replace(route, aligned=False)) for part in node.outputs)
    elif (way := _next_route(use, rank)) is not None:
        finite = math.isfinite(way.scale) and all(map(math.isfinite, way.offsets))
        if finite and way.scale:
            yield node.outputs[0], way


def _next_route(use: Use, rank: int | None) -> Route | None:
    name, route = use.operator, use.route
    if name == "Cast" and attribute(use.node, "to") == ir.DataType.BOOL:
        return _logical(route, bool)
    if use.index == 0 and name in _IN_PLACE:
        return route
    if use.index == 0 and name in _MOVING:
        return _selected(use, rank) or replace(route, aligned=False)
    if name in _JOINING or (name == "Where" and use.index > 0):
        return replace(route, aligned=False)
    return _computed(use) or _decided(use) or _mixed(use)


def _selected(use: Use, rank: int | None) -> Route | None:
    """The route of a node that picks columns, as converters of tabular models do for each feature."""
    node, route = use.node, use.route
    if not route.aligned or rank is None:
        return None
    picks = constant_numbers(operand(node, 1)) or []
    if use.operator == "Slice":
        ends, axes, steps = (constant_numbers(operand(node, index)) for index in (2, 3, 4))
        if len(picks) != 1 or not ends or axes not in ([-1], [rank - 1]) or steps not in (None, [1]):
            return None
        picks = list(range(int(picks[0]), int(ends[0]))) if 0 <= picks[0] < ends[0] <= 4096 else []
    elif use.operator != "ArrayFeatureExtractor" and not (
        use.operator == "Gather" and attribute(node, "axis", 0) in (-1, rank - 1)
    ):
        return None
    if not picks or min(picks) < 0:
        return None
    columns = tuple(int(pick) if route.columns is None else route.columns[int(pick)] for pick in picks)
    return replace(route, columns=columns, aligned=len(columns) > 1)


def _computed(use: Use) -> Route | None:
    """Arithmetic with a constant."""
    name, route = use.operator, use.route
    if name == "Neg":
        return _affine(route, -1, 0, 0)
    if name not in ("Add", "Sub", "Mul", "Div") or not (numbers := _constants(use.node, 1 - use.index)):
        return None
    low, high = min(numbers), max(numbers)
    if name == "Add":
        return _affine(route, 1, low, high)
    if name == "Sub":
        return _affine(route, -1, low, high) if use.index else _affine(route, 1, -high, -low)
    if low != high or (name == "Div" and use.index):
        return None
    return _affine(route, low if name == "Mul" else 1 / low, 0, 0)


def _affine(route: Route, scale: float, low: float, high: float) -> Route:
    least, greatest = sorted(scale * offset for offset in route.offsets)
    return replace(route, scale=route.scale * scale, offsets=(least + low, greatest + high))


def _decided(use: Use) -> Route | None:
    """Logic, which is how a mask travels."""
    name, route = use.operator, use.route
    if name == "Not":
        return _logical(route, lambda element: not element)
    if name in ("And", "Or"):
        return _logical(route, bool)
    if name in _COMPARISONS and len(other := _constants(use.node, 1 - use.index)) == 1:
        test = _COMPARISONS[name]
        return _logical(route, lambda x: test(other[0], x) if use.index else test(x, other[0]))
    if name == "Where" and len(fills := _constants(use.node, 1)[:1] + _constants(use.node, 2)[:1]) == 2:
        return _logical(route, lambda element: fills[0] if element else fills[1])
    return None


def _logical(route: Route, function: Callable[[float], float]) -> Route | None:
    if route.kind == "mixed":
        return None
    off, on = (float(function(route.at(element))) for element in (0, 1))
    return replace(route, scale=on - off, offsets=(off, off), kind="logical")


def _mixed(use: Use) -> Route | None:
    squares = use.operator == "Mul" and operand(use.node, 0) is operand(use.node, 1)
    if use.operator not in _MIXING or squares or use.route.kind == "logical":
        return None
    if use.index and use.operator not in ("Add", "Div", "Mean", "Mul", "Sum"):
        return None
    return replace(use.route, kind="mixed", aligned=False)


def _constants(node: ir.Node, index: int) -> list[float]:
    numbers = constant_numbers(operand(node, index)) or []
    return [min(max(number, -_HUGE), _HUGE) for number in numbers]
