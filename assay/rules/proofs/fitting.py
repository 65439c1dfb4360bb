"""Whether a value has the type that its receiver declares, at every extent that the value can have."""

from collections.abc import Callable
from dataclasses import dataclass

from assay.protocol.findings import quote
from assay.protocol.model.extensions import Extension, UnknownRef
from assay.protocol.model.values import TypeFact
from assay.protocol.spans import Span
from assay.protocol.tensor_types import parse_type
from assay.rules.proofs.polynomials import Polynomial
from assay.rules.proofs.signatures import Signature

_UNNAMED = "?"
_SAME_EXTENT = "Give both the same number or symbol."
_OWN_SYMBOL = "An extent that a step brings in is its own: give each a separate symbol."


@dataclass(frozen=True)
class Extent:
    """One axis of a value, in the terms of the function that holds the value."""

    label: str
    value: Polynomial
    span: Span | None
    """None where nothing is declared."""
    step: str | None = None
    """The step that brings it in, if only that step's outputs have it."""

    @staticmethod
    def number(extent: int) -> "Extent":
        return Extent(str(extent), Polynomial.number(extent), Span.single(extent))

    @property
    def is_unnamed(self) -> bool:
        return self.label == _UNNAMED


@dataclass(frozen=True)
class Typed:
    stated: TypeFact
    extents: tuple[Extent | None, ...] = ()
    """None for an extent that an earlier fault leaves unknown. It fits anything."""


@dataclass(frozen=True)
class Misfit:
    cause: str
    repair: str
    certain: bool = True
    """False when the value may fit, and nothing proves it."""


def typed(stated: TypeFact, symbol: Callable[[str], Extent | None], owner: str) -> Typed:
    """`owner` names the value, so that each "?" equals only itself."""

    def extent(axis: int, written: int | str) -> Extent | None:
        if written == _UNNAMED:
            return Extent(_UNNAMED, Polynomial.variable(f"{owner}[{axis}]"), None)
        return Extent.number(written) if isinstance(written, int) else symbol(written)

    shape = parse_type(stated).shape if isinstance(stated, str) else ()
    return Typed(stated, tuple(extent(axis, written) for axis, written in enumerate(shape)))


def own_symbol(signature: Signature, name: str, value: Polynomial | None = None) -> Extent | None:
    """A symbol as its own function sees it."""
    if signature.is_faulty(name):
        return None
    span = signature.spans.get(name)
    if span and span.fixed is not None:
        return Extent(name, Polynomial.number(span.fixed), span)
    return Extent(name, value or Polynomial.variable(name), span)


def standalone(stated: str) -> Typed:
    """The type of a constant or a slot. Neither may have a symbol, and other rules say so."""
    shape = parse_type(stated).shape
    return Typed(
        stated, tuple(Extent.number(extent) if isinstance(extent, int) else None for extent in shape)
    )


class Receiver:
    """The ports of one call. Each of their symbols takes the first extent that reaches it."""

    def __init__(
        self, spans: dict[str, Span], equal: Callable[[Polynomial, Polynomial], bool] = Polynomial.__eq__
    ) -> None:
        self.spans = spans
        self.bound: dict[str, Extent] = {}
        self._equal = equal

    def receive(self, value: Typed, declared: TypeFact) -> Misfit | None:
        """The worst misfit, if there is one."""
        if not isinstance(value.stated, str) or not isinstance(declared, str):
            return _opaque_misfit(value.stated, declared)
        found, wanted = parse_type(value.stated), parse_type(declared)
        if found.element != wanted.element or len(found.shape) != len(wanted.shape):
            cause = f"it is {quote(value.stated)}, where {quote(declared)} is declared"
            return Misfit(cause, "Make the types agree: nothing is cast or reshaped on the way.")
        axes = enumerate(zip(value.extents, wanted.shape, strict=True))
        misfits = [misfit for axis, (one, due) in axes if one and (misfit := self._axis(axis, one, due))]
        return max(misfits, key=lambda misfit: misfit.certain, default=None)

    def _axis(self, axis: int, extent: Extent, due: int | str) -> Misfit | None:
        if due == _UNNAMED:
            return None
        if isinstance(due, int):
            return self._differs(axis, extent, Extent.number(due), str(due))
        if earlier := self.bound.get(due):
            return self._differs(
                axis, extent, earlier, earlier.label if earlier.label == due else f"{due} = {earlier.label}"
            )
        self.bound[due] = extent
        return self._exceeds(axis, extent, due)

    def _differs(self, axis: int, extent: Extent, due: Extent, words: str) -> Misfit | None:
        if self._equal(extent.value, due.value):
            return None
        cause = f"axis {axis} is {extent.label}, where {words} is due"
        repair = _OWN_SYMBOL if extent.step and due.step else _SAME_EXTENT
        return Misfit(cause, repair, certain=not (extent.is_unnamed or due.is_unnamed))

    def _exceeds(self, axis: int, extent: Extent, symbol: str) -> Misfit | None:
        if (allowed := self.spans.get(symbol)) is None or (extent.span and extent.span <= allowed):
            return None
        if extent.span is None:
            cause = (
                f"axis {axis} is {extent.label}, which has no declared range, and {symbol} must be {allowed}"
            )
            return Misfit(cause, "Name the extent, and declare a range within that one.", certain=False)
        varies = "" if extent.label == str(extent.span) else f", which can be {extent.span}"
        cause = f"axis {axis} is {extent.label}{varies}, and {symbol} must be {allowed}"
        return Misfit(cause, f"Narrow the source, or widen the range of {symbol}.")


def _opaque_misfit(found: TypeFact, declared: TypeFact) -> Misfit | None:
    if isinstance(found, UnknownRef) or isinstance(declared, UnknownRef):
        return Misfit("one of the two types is unknown", "State both types.", certain=False)
    if found == declared:
        return None
    if (
        isinstance(found, Extension)
        and isinstance(declared, Extension)
        and found.extension == declared.extension
    ):
        cause = f"the two types differ in their payloads, which only {quote(found.extension)} can compare"
        return Misfit(cause, "Write the same payload on both.", certain=False)
    return Misfit(f"it is {_spell(found)}, where {_spell(declared)} is declared", "Make the types agree.")


def _spell(stated: str | Extension) -> str:
    return quote(stated) if isinstance(stated, str) else f"a type of the extension {quote(stated.extension)}"
