"""The values that an element type and a value domain leave possible."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.values import InputPort, StateSlot, TypeFact, ValueDomain, WeightPort
from assay.protocol.spans import ANY_EXTENT, Span
from assay.protocol.tensor_types import ELEMENT_BITS, FLOAT_FORMATS, INTEGER_RANGES, parse_type
from assay.text import counted

Declaration = InputPort | WeightPort | StateSlot
"""Whatever states a privacy and a domain."""

_WHOLE_RANGES = {**INTEGER_RANGES, "bool": range(2)}


@dataclass(frozen=True)
class ValueSet:
    element: str | None
    """None when the type is not a known tensor type."""
    low: float
    high: float

    @property
    def is_whole(self) -> bool:
        return self.element in _WHOLE_RANGES

    @property
    def is_ordered(self) -> bool:
        return self.element is None or self.is_whole or self.element in FLOAT_FORMATS

    @property
    def is_finite(self) -> bool:
        return self.element == "string" or (math.isfinite(self.low) and math.isfinite(self.high))

    @property
    def integers(self) -> Span | None:
        return Span.between(int(self.low), int(self.high)) if self.is_whole else None

    @property
    def size(self) -> float:
        """No more different values than this are possible."""
        if self.is_whole or self.low >= self.high:
            return max(0, self.high - self.low + 1) if self.low <= self.high else 0
        return 1 << ELEMENT_BITS[self.element] if self.element in ELEMENT_BITS else math.inf


def element_of(stated: TypeFact | None) -> str | None:
    return parse_type(stated).element if isinstance(stated, str) else None


def value_set(stated: TypeFact | None, domain: ValueDomain) -> ValueSet:
    element = element_of(stated)
    low = -math.inf if domain.minimum is None else domain.minimum
    high = math.inf if domain.maximum is None else domain.maximum
    if held := _WHOLE_RANGES.get(element or ""):
        return ValueSet(element, math.ceil(max(low, held[0])), math.floor(min(high, held[-1])))
    form = FLOAT_FORMATS.get(element or "")
    if form and (domain.finite or not form.has_infinity):
        # A bound just past the largest value, such as 3.4028235e38, still rounds to it.
        return ValueSet(element, max(low, -form.overflows_at), min(high, form.overflows_at))
    return ValueSet(element, low, high)


def element_counts(stated: TypeFact | None, spans: Mapping[str, Span]) -> tuple[int, int]:
    """The fewest and the most elements that a tensor can have, up to 2^53 - 1."""
    if not isinstance(stated, str):
        return 0, MAX_SAFE_INTEGER
    fewest = most = 1
    for extent in parse_type(stated).shape:
        span = Span.single(extent) if isinstance(extent, int) else spans.get(extent, ANY_EXTENT)
        fewest, most = min(fewest * span.low, MAX_SAFE_INTEGER), min(most * span.high, MAX_SAFE_INTEGER)
    return fewest, most


def policy_gap(source: Declaration, receiver: Declaration, stated: TypeFact) -> tuple[str, str] | None:
    """Why the source's terms do not give what the receiver's ask, and the repair. `stated` is the type."""
    if source.private and not receiver.private:
        return "the source is private, and the receiver is public", 'Give both the same "private".'
    if source.domain == receiver.domain:
        return None
    given, wanted = value_set(stated, source.domain), receiver.domain
    # A bound that only the element type sets still lets NaN through.
    bounded = (
        given.is_whole
        or source.domain.finite
        or (source.domain.minimum, source.domain.maximum) != (None, None)
    )
    promises = {
        "finite values": not wanted.finite or source.domain.finite or (bounded and given.is_finite),
        f"a minimum of {wanted.minimum}": wanted.minimum is None or (bounded and given.low >= wanted.minimum),
        f"a maximum of {wanted.maximum}": wanted.maximum is None
        or (bounded and given.high <= wanted.maximum),
        f"{wanted.distinct} distinct values": wanted.distinct in (None, source.domain.distinct),
    }
    if not (lacking := [words for words, kept in promises.items() if not kept]):
        return None
    cause = f"the receiver asks for {' and '.join(lacking)}, which the source does not promise"
    return cause, "Narrow the source's \"domain\", or widen the receiver's."


def domain_flaw(
    stated: TypeFact | None, domain: ValueDomain, spans: Mapping[str, Span]
) -> tuple[str, str] | None:
    """Why no tensor of the type can meet the domain, and the repair."""
    if domain == ValueDomain():
        return None
    values, distinct = value_set(stated, domain), domain.distinct
    if domain.minimum is not None and domain.maximum is not None and domain.minimum > domain.maximum:
        return f"The minimum {domain.minimum} is above the maximum {domain.maximum}.", "Swap or correct them."
    if not values.is_ordered and (domain.minimum, domain.maximum) != (None, None):
        return f"Values of {values.element} have no order.", 'Remove "minimum" and "maximum".'
    if not values.size:
        return f"No {values.element} value lies within the bounds.", "Correct the bounds or the type."
    if distinct is None:
        return None
    fewest, most = element_counts(stated, spans)
    wanted, repair = (
        f"The domain asks for {counted(distinct, 'distinct value')}",
        'Correct or remove "distinct".',
    )
    if distinct > values.size:
        return f"{wanted}, and its type and bounds leave only {values.size:.0f}.", repair
    if distinct > most:
        return f"{wanted}, and the tensor has at most {counted(most, 'element')}.", repair
    if fewest and not distinct:
        return f"{wanted}, and the tensor is never empty.", repair
    return None
