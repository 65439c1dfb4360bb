"""Whether a generator can make values of its receiver's element type."""

from collections.abc import Iterator

from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.sources import FixedSource, GeneratedSource, IntegerSource, UniformSource
from assay.protocol.tensor_types import INTEGER_RANGES
from assay.rules.context import Context
from assay.rules.element_values import misfits
from assay.rules.examples.receivers import deliveries
from assay.rules.registry import Fault, rule
from assay.rules.value_sets import element_of

_FLOATS = ("float", "double", "float16", "bfloat16")
_ELEMENTS = {
    "uniform": _FLOATS,
    "integer": tuple(element for element in INTEGER_RANGES if element not in ("int2", "uint2")),
    "fixed": (*_FLOATS, *INTEGER_RANGES),
}
_WIDEST_SPAN = 2**32


@rule("EXAMPLES.SOURCE_GENERATOR_INVALID")
def generators_suit_their_receivers(context: Context) -> Iterator[Fault]:
    """A generator makes the element type of all that it supplies, between ordered bounds that fit it."""
    for delivery in deliveries(context):
        if not isinstance(source := delivery.binding.source, GeneratedSource):
            continue
        at = (*delivery.at, "source")
        if flaw := _bounds_flaw(source):
            yield Fault(at, *flaw)
            continue
        # A group is judged once for each element type, however many weights have it.
        for element, words in {
            element_of(one.type): one.words for one in reversed(delivery.destinations)
        }.items():
            if flaw := _element_flaw(source, element):
                yield Fault(
                    at, f"The {source.generator} generator cannot supply {words}: {flaw[0]}.", flaw[1]
                )


def generated_bounds(source: GeneratedSource) -> tuple[float, float]:
    return (source.value, source.value) if isinstance(source, FixedSource) else (source.lower, source.upper)


def can_generate(source: GeneratedSource, element: str | None) -> bool:
    return not (_bounds_flaw(source) or _element_flaw(source, element))


def _bounds_flaw(source: GeneratedSource) -> tuple[str, str] | None:
    lower, upper = generated_bounds(source)
    if lower > upper:
        return f"The lower bound {lower} is above the upper bound {upper}.", "Swap them."
    if isinstance(source, UniformSource) and lower == upper:
        return (
            f"The upper bound is excluded, so nothing lies from {lower} to {upper}.",
            "Use the fixed generator.",
        )
    if isinstance(source, IntegerSource) and upper - lower + 1 > _WIDEST_SPAN:
        return f"The bounds span {upper - lower + 1:,} values.", f"Span at most {_WIDEST_SPAN:,}."
    return None


def _element_flaw(source: GeneratedSource, element: str | None) -> tuple[str, str] | None:
    if element is None:
        return "its element type is not known", "State its tensor type, or choose another source."
    if element not in _ELEMENTS[source.generator]:
        able = [name for name, elements in _ELEMENTS.items() if element in elements]
        instead = f"the {' or the '.join(able)} generator" if able else "a local or a file source"
        return f"it makes no {element} values", f"Use {instead} for it."
    bounds = generated_bounds(source)
    if not (outside := misfits(bounds, element)):
        return None
    cause = f"{bounds[outside[0]]} does not fit {element}"
    if held := INTEGER_RANGES.get(element):
        low, high = max(held[0], -MAX_SAFE_INTEGER), min(held[-1], MAX_SAFE_INTEGER)
        return cause, f"Write whole numbers from {low} to {high}."
    return cause, "Write a smaller magnitude."
