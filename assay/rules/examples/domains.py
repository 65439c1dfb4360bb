"""What an example says of a value, against the domain of the value's receiver."""

from collections.abc import Iterator

from assay.protocol.model.sources import GeneratedSource, UniformSource
from assay.protocol.model.values import ValueDomain
from assay.rules.context import Context
from assay.rules.examples.generators import can_generate, generated_bounds
from assay.rules.examples.receivers import Delivery, Destination, deliveries
from assay.rules.examples.statistics import statistics_flaw
from assay.rules.registry import Fault, rule
from assay.rules.value_sets import domain_flaw, element_counts, element_of
from assay.text import counted


@rule("EXAMPLES.SOURCE_VALUE_MISMATCH")
def values_lie_in_the_receivers_domain(context: Context) -> Iterator[Fault]:
    """The extents, the generator and the statistics of a value all allow it to meet its receiver's domain."""
    for delivery in deliveries(context):
        made = (
            _source_fault(delivery, one, domain)
            for one in delivery.destinations
            for domain in _domains(delivery, one)
        )
        if fault := next(filter(None, made), None):
            yield fault
        # What is measured over a group may come from any one of its members.
        measured = [_statistics_fault(delivery, destination) for destination in delivery.destinations]
        if measured and measured[0] and all(measured):
            yield measured[0]


def _domains(delivery: Delivery, destination: Destination) -> Iterator[ValueDomain]:
    """Those that restrict something, and that some tensor can meet."""
    for domain in (declaration.domain for declaration in destination.declarations):
        if domain != ValueDomain() and not domain_flaw(
            destination.type, domain, delivery.situation.signature.spans
        ):
            yield domain


def _source_fault(delivery: Delivery, destination: Destination, domain: ValueDomain) -> Fault | None:
    source, distinct = delivery.binding.source, domain.distinct
    fewest, most = element_counts(destination.type, delivery.situation.spans)
    needs = f"{destination.words} needs {counted(distinct or 0, 'distinct value')}"
    if distinct is not None and (distinct > most or (fewest and not distinct)):
        size = f"at most {counted(most, 'element')}" if distinct else "elements"
        return Fault(delivery.at, f"The value has {size} here, and {needs}.", "Change the example's extents.")
    if not isinstance(source, GeneratedSource) or not can_generate(source, element_of(destination.type)):
        return None
    at, (lower, upper) = (*delivery.at, "source"), generated_bounds(source)
    if breach := _breach(lower, domain, destination) or _breach(upper, domain, destination):
        return Fault(at, f"The generator reaches {breach}.", "Narrow its bounds, or widen the domain.")
    if distinct and not isinstance(source, UniformSource) and distinct > upper - lower + 1:
        message = f"The generator makes only {counted(int(upper - lower) + 1, 'value')}, and {needs}."
        return Fault(at, message, "Use a generator with wider bounds.")
    return None


def _statistics_fault(delivery: Delivery, destination: Destination) -> Fault | None:
    statistics = delivery.binding.statistics
    if statistics is None or statistics_flaw(statistics, destination.type):
        return None
    # A nonzero fraction below 1 shows a zero among the values.
    zero = 0 if statistics.nonzero_fraction not in (None, 1) else None
    seen = [value for value in (statistics.minimum, statistics.maximum, zero) if value is not None]
    breaches = (
        _breach(value, domain, destination) for domain in _domains(delivery, destination) for value in seen
    )
    if breach := next(filter(None, breaches), None):
        repair = "Measure again, or widen the domain: every call must obey it."
        return Fault((*delivery.at, "statistics"), f"The measured values reach {breach}.", repair)
    return None


def _breach(value: float, domain: ValueDomain, destination: Destination) -> str | None:
    if domain.minimum is not None and value < domain.minimum:
        return f"{value}, below the minimum {domain.minimum} of {destination.words}"
    if domain.maximum is not None and value > domain.maximum:
        return f"{value}, above the maximum {domain.maximum} of {destination.words}"
    return None
