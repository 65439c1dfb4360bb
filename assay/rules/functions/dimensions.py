"""The dimensions that a function declares, and the sums between them."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.rules.context import Context
from assay.rules.cycles import cycles, route
from assay.rules.proofs.signatures import signatures
from assay.rules.registry import Fault, rule


@rule("FUNCTIONS.DIMENSION_RANGE_INVALID")
def ranges_hold_an_extent(context: Context) -> Iterator[Fault]:
    """Between a dimension's min and max lies at least one multiple of its multiple_of."""
    for name, signature in signatures(context).items():
        for symbol, declared in signature.function.dimensions.items():
            at, ends = ("functions", name, "dimensions", symbol), f"from {declared.min} to {declared.max}"
            if declared.min > declared.max:
                yield Fault(at, f"The range of {symbol} runs backwards, {ends}.", 'Swap "min" and "max".')
            elif signature.is_faulty(symbol):
                message = f"No extent of {symbol} {ends} is a multiple of {declared.multiple_of}."
                yield Fault(at, message, 'Widen the range, or correct "multiple_of".')


@rule("FUNCTIONS.DIMENSION_NOT_FOUND")
def sums_add_declared_dimensions(context: Context) -> Iterator[Fault]:
    """Every member of a sum is a dimension that the same function declares."""
    for name, signature in signatures(context).items():
        declared = signature.function.dimensions
        for symbol, terms in signature.addends.items():
            for term in dict.fromkeys(terms):
                if term not in declared:
                    at = ("functions", name, "dimensions", symbol, "equals", "sum", terms.index(term))
                    repair = (
                        f'{context.speller.hint(term, declared)}Declare it in "dimensions", with its range.'
                    )
                    yield Fault(at, f"{quote(name)} declares no dimension {quote(term)}.", repair)


@rule("FUNCTIONS.DIMENSION_CYCLE")
def sums_are_acyclic(context: Context) -> Iterator[Fault]:
    """No dimension is a member of its own sum, directly or through other sums."""
    for name, signature in signatures(context).items():
        for cycle in cycles(signature.addends):
            message = f"Each of these dimensions is a sum of the next: {route(cycle)}."
            repair = 'Keep "equals" only on the total. A grown extent needs a new name, such as T1 = T + S.'
            yield Fault(("functions", name, "dimensions", cycle[0], "equals"), message, repair)


@rule("FUNCTIONS.DIMENSION_RELATION_INVALID")
def sums_can_hold(context: Context) -> Iterator[Fault]:
    """A dimension with a sum permits at least one extent that the sum can have."""
    for name, signature in signatures(context).items():
        for symbol, reach in signature.conflicts.items():
            own, terms = signature.spans[symbol], signature.spell_sum(symbol)
            others = ", and the ranges and the other sums leave no such value" if own & reach else ""
            message = f"{symbol} must be {own}, while {terms} is {reach}{others}."
            repair = f"Change the range of {symbol}, or those of its members, until they meet."
            yield Fault(("functions", name, "dimensions", symbol), message, repair)
