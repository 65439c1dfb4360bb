"""The types of weights, the references to them, and the ties between them."""

from collections.abc import Container, Iterator

from assay.protocol.findings import Place, quote, quote_all
from assay.protocol.model.values import ValueDomain, WeightPort
from assay.protocol.spans import ANY_EXTENT, Span
from assay.protocol.tensor_types import parse_type
from assay.protocol.weight_names import Weight, parse_weight
from assay.rules.context import Context
from assay.rules.proofs.signatures import signatures
from assay.rules.registry import Fault, rule
from assay.rules.value_sets import domain_flaw

_SHARED_TERMS = ("private", "supplied", "lives")


def open_extents(stated: str, declared: Container[str]) -> list[str]:
    shape = dict.fromkeys(parse_type(stated).shape)
    return [extent for extent in shape if isinstance(extent, str) and extent not in declared]


@rule("WEIGHTS.PORT_DIMENSION_INVALID")
def weight_extents_are_declared(context: Context) -> Iterator[Fault]:
    """Each extent of a weight port is a number or a dimension of its function. A slot has numbers only."""
    for name, function in context.request.functions.items():
        for key, port in function.weights.items():
            if stray := open_extents(port.type, function.dimensions):
                message = f"The weight's type has {quote_all(stray)}, which {quote(name)} does not declare."
                repair = 'Write a number, or a symbol that "dimensions" declares.'
                yield Fault(("functions", name, "weights", key, "type"), message, repair)
    for key, slot in context.request.weights.items():
        if stray := open_extents(slot.type, ()):
            message = f"The slot's type has {quote_all(stray)}, and no function owns a slot to declare that."
            yield Fault(("weights", key, "type"), message, "Write a number for every extent.")


@rule("WEIGHTS.REFERENCE_NOT_FOUND")
def references_name_weights(context: Context) -> Iterator[Fault]:
    """Each key of a graph body's "weights" is a weight port, and each side of a tie is a port or a slot."""
    for use in context.graph_functions:
        for name in use.body.weights:
            if name not in use.function.weights:
                message = f"{quote(use.name)} has no weight port {quote(name)}."
                repair = context.speller.name_one_of(name, use.function.weights, "declare that port")
                yield Fault((*use.at, "weights", name), message, repair)
    for position, pair in enumerate(context.request.tied_weights):
        for side, reference in (("first", pair.first), ("second", pair.second)):
            if (weight := parse_weight(reference)).declaration(context.request) is None:
                yield _dangling(("tied_weights", position, side), weight, context)


def _dangling(at: Place, weight: Weight, context: Context) -> Fault:
    request, speller, name = context.request, context.speller, weight.name
    if weight.function is None:
        repair = speller.name_one_of(name, request.weights, "declare that slot")
        return Fault(at, f'"weights" has no slot {quote(name)}.', repair)
    if not weight.function:
        repair = f'Write "/weights/{name}" or "/functions/FUNCTION/weights/{name}".'
        return Fault(at, "Only an example can name a weight by its short name.", repair)
    if (owner := request.functions.get(weight.function)) is None:
        repair = speller.name_one_of(weight.function, request.functions, "add that function")
        return Fault(at, f'"functions" has no entry {quote(weight.function)}.', repair)
    repair = speller.name_one_of(name, owner.weights, "declare that port")
    return Fault(at, f"{quote(weight.function)} has no weight port {quote(name)}.", repair)


@rule("WEIGHTS.TIED_CONTRACT_MISMATCH")
def tied_weights_can_be_equal(context: Context) -> Iterator[Fault]:
    """A tie joins two weights that agree in type, privacy, supply and lifetime, and whose domains meet."""
    tied: dict[Weight, dict[Weight, WeightPort]] = {}
    for position, pair in enumerate(context.request.tied_weights):
        at, weights = ("tied_weights", position), (parse_weight(pair.first), parse_weight(pair.second))
        first, second = (weight.declaration(context.request) for weight in weights)
        if first is None or second is None:
            continue
        if weights[0] == weights[1]:
            yield Fault(
                at, f"{quote(pair.first)} is tied to itself.", "Name two weights, or remove the pair."
            )
            continue
        differing = [term for term in _SHARED_TERMS if getattr(first, term) != getattr(second, term)]
        if not _types_meet(first, second, *(_spans(weight, context) for weight in weights)):
            differing.insert(0, "type")
        both = f"{quote(pair.first)} and {quote(pair.second)} hold the same values"
        if differing:
            contrasts = (
                f"{term} is {quote(getattr(first, term))} against {quote(getattr(second, term))}"
                for term in differing
            )
            yield Fault(
                at, f"{both}, but {', and '.join(contrasts)}.", "Declare both alike, or remove the pair."
            )
            continue
        # Ties are transitive, so a pair joins all that either side is already tied to.
        group = tied.get(weights[0], {weights[0]: first}) | tied.get(weights[1], {weights[1]: second})
        if _domains_meet(first.type, {port.domain for port in group.values()}):
            tied.update(dict.fromkeys(group, group))
        else:
            where = "both domains" if len(group) == 2 else "the domains of all the weights tied to them"
            yield Fault(
                at, f"{both}, but no tensor lies in {where}.", "Correct a domain, or remove the pair."
            )


def _spans(weight: Weight, context: Context) -> dict[str, Span]:
    return signatures(context)[weight.function].spans if weight.function else {}


def _types_meet(first: WeightPort, second: WeightPort, one: dict[str, Span], other: dict[str, Span]) -> bool:
    """A symbol means nothing outside its function, so only its range is compared."""

    def span(extent: int | str, spans: dict[str, Span]) -> Span:
        return Span.single(extent) if isinstance(extent, int) else spans.get(extent, ANY_EXTENT)

    left, right = parse_type(first.type), parse_type(second.type)
    if left.element != right.element or len(left.shape) != len(right.shape):
        return False
    return all(span(a, one) & span(b, other) for a, b in zip(left.shape, right.shape, strict=True))


def _domains_meet(stated: str, domains: set[ValueDomain]) -> bool:
    if any(domain_flaw(stated, domain, {}) for domain in domains):
        return True
    counts = {domain.distinct for domain in domains} - {None}
    shared = ValueDomain(
        finite=any(domain.finite for domain in domains),
        minimum=max((domain.minimum for domain in domains if domain.minimum is not None), default=None),
        maximum=min((domain.maximum for domain in domains if domain.maximum is not None), default=None),
        distinct=next(iter(counts), None),
    )
    return len(counts) < 2 and domain_flaw(stated, shared, {}) is None
