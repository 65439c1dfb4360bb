"""Whether the statistics of a binding could have been measured on any values."""

from collections.abc import Iterator

from assay.protocol.findings import Place
from assay.protocol.model.examples import Statistics
from assay.protocol.model.values import TypeFact, ValueDomain
from assay.rules.context import Context
from assay.rules.examples.receivers import deliveries
from assay.rules.registry import Fault, rule
from assay.rules.situations import situations
from assay.rules.value_sets import value_set
from assay.text import counted


@rule("EXAMPLES.SOURCE_STATISTICS_INVALID")
def statistics_are_possible(context: Context) -> Iterator[Fault]:
    """Measured bounds are values of the element type, and agree with the other statistics."""
    for at, statistics, types in _measurements(context):
        # What is measured over a group may come from any one of its members.
        flaws = [statistics_flaw(statistics, stated) for stated in types or [None]]
        if flaws[0] and all(flaws):
            yield Fault((*at, "statistics"), flaws[0], "Measure again, or leave that statistic out.")


def _measurements(context: Context) -> Iterator[tuple[Place, Statistics, list[TypeFact | None]]]:
    for delivery in deliveries(context):
        if statistics := delivery.binding.statistics:
            yield delivery.at, statistics, [destination.type for destination in delivery.destinations]
    for situation in situations(context):
        for name, reference in (situation.example.outputs or {}).items():
            if reference.statistics:
                yield (
                    (*situation.at, "outputs", name),
                    reference.statistics,
                    [situation.function.outputs.get(name)],
                )


def statistics_flaw(statistics: Statistics, stated: TypeFact | None) -> str | None:
    return _bounds_flaw(statistics, stated) or _distinct_flaw(statistics, stated) or _zeros_flaw(statistics)


def _bounds_flaw(statistics: Statistics, stated: TypeFact | None) -> str | None:
    low, high = statistics.minimum, statistics.maximum
    if low is not None and high is not None and low > high:
        return f"The minimum {low} is above the maximum {high}."
    for name, bound in (("minimum", low), ("maximum", high)):
        if bound is None:
            continue
        values = value_set(stated, ValueDomain(finite=True, minimum=bound, maximum=bound))
        if not values.is_ordered:
            return f"Values of {values.element} have no {name}."
        if not values.size:
            return f"The {name} {bound} is not a value of {values.element}."
    return None


def _distinct_flaw(statistics: Statistics, stated: TypeFact | None) -> str | None:
    low, high, distinct = statistics.minimum, statistics.maximum, statistics.distinct
    if distinct is None:
        return None
    most = value_set(stated, ValueDomain(minimum=low, maximum=high)).size
    measured = f"The statistics count {counted(distinct, 'distinct value')}"
    if distinct > most:
        return f"{measured}, and the element type and the bounds leave only {most:.0f}."
    if distinct < (seen := len({low, high} - {None})):
        return f"{measured}, and their bounds show {seen}."
    if distinct < 2 and 0 < (statistics.nonzero_fraction or 0) < 1:
        return f"{measured}, and their nonzero fraction shows at least 2."
    return None


def _zeros_flaw(statistics: Statistics) -> str | None:
    low, high, fraction = statistics.minimum, statistics.maximum, statistics.nonzero_fraction
    if fraction is None:
        return None
    if fraction < 1 and ((low or 0) > 0 or (high or 0) < 0):
        return f"The bounds leave no room for a zero, and the nonzero fraction is {fraction}."
    if fraction == 1 and 0 in (low, high):
        return "One bound is zero, and the nonzero fraction says that no element is."
    if fraction == 0 and (low or high):
        return "One bound is not zero, and the nonzero fraction says that every element is."
    if fraction > 0 and low == high == 0:
        return f"Both bounds are zero, and the nonzero fraction is {fraction}."
    return None
