"""The extents that a function's dimensions permit, and the ones that they have in one call."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from assay.errors import InvalidModelError
from assay.protocol.findings import quote
from assay.protocol.model.examples import DimensionRange
from assay.protocol.model.functions import Dimension, Function
from assay.protocol.model.values import TypeFact
from assay.protocol.spans import ANY_EXTENT, Span
from assay.protocol.tensor_types import parse_type

Shapes = Mapping[str, Sequence[int]]
"""By port name."""


def declared_span(dimension: Dimension) -> Span | None:
    return Span.between(dimension.min, dimension.max, dimension.multiple_of)


def stated_bounds(stated: int | DimensionRange) -> tuple[int, int]:
    """The least and the greatest extent that an example's binding names."""
    return (stated.min, stated.max) if isinstance(stated, DimensionRange) else (stated, stated)


def addends(dimension: Dimension) -> list[str]:
    return dimension.equals.sum if dimension.equals else []


def given_types(function: Function) -> dict[str, TypeFact]:
    """The types of the inputs and the weights. An input hides a weight of its name."""
    weights: dict[str, TypeFact] = {name: port.type for name, port in function.weights.items()}
    return weights | {name: port.type for name, port in function.inputs.items()}


def symbols_of(stated: TypeFact) -> list[str]:
    shape = parse_type(stated).shape if isinstance(stated, str) else ()
    return [extent for extent in shape if isinstance(extent, str) and extent != "?"]


def solve_dimensions(
    function: Function,
    given: Shapes,
    returned: Shapes | None = None,
    stated: Mapping[str, int | DimensionRange] | None = None,
) -> dict[str, int]:
    """The extent of each symbol that the shapes, the example's bindings and the sums settle.

    `given` holds any of the inputs and weights, and `returned` any of the outputs. Raises InvalidModelError
    when no call can have these shapes.
    """
    solution = _Solution(function, stated or {})
    for types, shapes in ((given_types(function), given), (function.outputs, returned or {})):
        for port, shape in shapes.items():
            if isinstance(declared := types[port], str):
                solution.observe(port, declared, shape)
    while derived := next(_from_sums(function, solution.extents), None):
        solution.settle(*derived)
    return solution.extents


class _Solution:
    def __init__(self, function: Function, stated: Mapping[str, int | DimensionRange]) -> None:
        self._spans: dict[str, Span] = {}
        self._origins: dict[str, str] = {}
        self.extents: dict[str, int] = {}
        for name, dimension in function.dimensions.items():
            span = declared_span(dimension)
            if span and name in stated:
                span = span.clipped(*stated_bounds(stated[name]))
            if span is None:
                raise InvalidModelError(f"The dimension {name} permits no extent. Correct its range.")
            self._spans[name] = span
            if span.fixed is not None:
                self.settle(name, span.fixed, "the example" if name in stated else "its declaration")

    def observe(self, port: str, declared: str, shape: Sequence[int]) -> None:
        axes = parse_type(declared).shape
        if len(axes) != len(shape) or any(
            isinstance(axis, int) and axis != extent for axis, extent in zip(axes, shape, strict=True)
        ):
            raise InvalidModelError(
                f"{quote(port)} has the shape {list(shape)}, and its type is {quote(declared)}. "
                "Correct the value or the type."
            )
        for axis, extent in zip(axes, shape, strict=True):
            if isinstance(axis, str) and axis != "?":
                self.settle(axis, extent, f"the shape of {quote(port)}")

    def settle(self, name: str, extent: int, origin: str) -> None:
        found = f"The dimension {name} is {extent} by {origin}"
        if self.extents.get(name, extent) != extent:
            earlier = f"{self.extents[name]} by {self._origins[name]}"
            raise InvalidModelError(f"{found}, and {earlier}. Make them agree.")
        if extent not in (span := self._spans.get(name, ANY_EXTENT)):
            raise InvalidModelError(f"{found}, and must be {span}. Correct the value, or widen the range.")
        self.extents[name] = extent
        self._origins.setdefault(name, origin)


def _from_sums(function: Function, extents: Mapping[str, int]) -> Iterator[tuple[str, int, str]]:
    """What a sum says of its total, where that is news, or else of its one open addend."""
    for name, dimension in function.dimensions.items():
        terms = addends(dimension)
        origin = f"{name} = {' + '.join(terms)}"
        known = sum(extents.get(term, 0) for term in terms)
        unknown = Counter(term for term in terms if term not in extents)
        if terms and not unknown and extents.get(name) != known:
            yield name, known, origin
        elif len(unknown) == 1 and name in extents:
            # A remainder shows on the next round, as a total that disagrees.
            ((term, times),) = unknown.items()
            yield term, (extents[name] - known) // times, origin
