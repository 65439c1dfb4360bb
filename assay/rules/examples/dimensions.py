"""The extents that an example binds."""

from collections.abc import Iterator

from assay.protocol.dimensions import stated_bounds
from assay.protocol.findings import quote
from assay.rules.context import Context
from assay.rules.registry import Fault, rule
from assay.rules.situations import situations


@rule("EXAMPLES.DIMENSION_NOT_FOUND")
def bound_dimensions_are_declared(context: Context) -> Iterator[Fault]:
    """An example binds only dimensions that its entrypoint's function declares."""
    for situation in situations(context):
        declared = situation.function.dimensions
        for symbol in situation.example.dimensions:
            if symbol not in declared:
                message = f"{quote(situation.entrypoint.function)} declares no dimension {quote(symbol)}."
                repair = context.speller.name_one_of(
                    symbol, declared, "declare it in the function, with its range"
                )
                yield Fault((*situation.at, "dimensions", symbol), message, repair)


@rule("EXAMPLES.DIMENSION_RANGE_INVALID")
def bound_extents_are_permitted(context: Context) -> Iterator[Fault]:
    """An example's extent or range lies within the function's range, and holds one of its multiples."""
    for situation in situations(context):
        for symbol, stated in situation.example.dimensions.items():
            span = situation.signature.spans.get(symbol)
            if span is None or symbol in situation.narrowed:
                continue
            at, (low, high) = (*situation.at, "dimensions", symbol), stated_bounds(stated)
            if low > high:
                yield Fault(at, f"The range runs backwards, from {low} to {high}.", 'Swap "min" and "max".')
            else:
                message = (
                    f"{symbol} is {low if low == high else f'{low} to {high}'} here, and must be {span}."
                )
                yield Fault(at, message, "Choose within that, or widen the function's dimension.")


@rule("EXAMPLES.DIMENSION_RELATION_INVALID")
def bound_extents_add_up(context: Context) -> Iterator[Fault]:
    """An example's extents leave every sum of its function possible."""
    for situation in situations(context):
        signature = situation.signature
        _, conflicts = signature.facts(situation.narrowed)
        for symbol, reach in conflicts.items():
            due = situation.narrowed.get(symbol, signature.spans[symbol])
            others = ", and the other sums leave no such value" if due & reach else ""
            message = f"{symbol} must be {due}, while {signature.spell_sum(symbol)} is {reach} here{others}."
            at = (*situation.at, "dimensions", *([symbol] if symbol in situation.narrowed else []))
            yield Fault(at, message, "Bind extents that add up. A total that is left out is derived.")
