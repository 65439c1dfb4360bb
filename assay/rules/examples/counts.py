"""The quantities that an example has measured on its samples."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from assay.protocol.constraints import Vocabulary
from assay.protocol.expressions import Comparison, ExpressionError, Name, Term, parse_term, references
from assay.protocol.findings import quote
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.extensions import UnknownRef
from assay.rules.constraints.reading import example_constraints, function_constraints, reference_flaw
from assay.rules.context import Context, derived
from assay.rules.registry import Fault, rule
from assay.rules.situations import Situation, situations

_UNSTATED = UnknownRef("")


@dataclass
class _Faults:
    terms: list[Fault] = field(default_factory=list)
    values: list[Fault] = field(default_factory=list)
    dimensions: list[Fault] = field(default_factory=list)


@derived
def _faults(context: Context) -> _Faults:
    faults = _Faults()
    for situation in situations(context):
        if situation.example.counts:
            vocabulary, terms = _vocabulary(situation, context), {}
            for text in situation.example.counts:
                try:
                    terms[text] = _read(text, vocabulary, situation, context)
                except ExpressionError as refusal:
                    message = f"{quote(text)} cannot be measured. {refusal.cause}"
                    faults.terms.append(Fault((*situation.at, "counts", text), message, refusal.repair))
            _judge(terms, vocabulary, situation, context, faults)
    return faults


def _vocabulary(situation: Situation, context: Context) -> Vocabulary:
    """The function's own, and the values of its main graph, whether or not it states their types."""
    own, body = situation.signature.vocabulary, situation.function.body
    if not isinstance(body, GraphBody) or (graph := context.graphs.get(body.graph)) is None:
        return own
    stated = {name: kind for name, kind in graph.main.types.items() if isinstance(kind, str)}
    return replace(own, ports={**dict.fromkeys(graph.main.producers, _UNSTATED), **stated, **own.ports})


def _read(text: str, vocabulary: Vocabulary, situation: Situation, context: Context) -> Term:
    term = parse_term(text, vocabulary.ports)
    named = list(references(term))
    if not named:
        raise ExpressionError("It names nothing.", "Name a dimension, PORT.shape[AXIS] or rank(PORT).")
    ports, body = situation.signature.vocabulary.ports, situation.function.body
    graph_is_elsewhere = isinstance(body, GraphBody) and body.graph not in context.graphs
    for reference in named:
        name, is_bare = reference.name, isinstance(reference, Name)
        if (is_bare and name in vocabulary.symbols) or (
            graph_is_elsewhere and not is_bare and name not in ports
        ):
            continue
        if flaw := reference_flaw(reference, vocabulary, context.speller):
            raise ExpressionError(*flaw)
        if not isinstance(ports.get(name, ""), str):
            raise ExpressionError(f"The port {quote(name)} has no known rank.", "State its tensor type.")
    return term


def _judge(
    terms: dict[str, Term], vocabulary: Vocabulary, situation: Situation, context: Context, faults: _Faults
) -> None:
    facts, _ = situation.signature.facts(situation.narrowed, vocabulary)
    inherited = function_constraints(context)[situation.entrypoint.function]
    for statement in (*inherited.sound, *example_constraints(context)[situation.name].sound):
        facts.admit(statement.condition)
    for text, term in sorted(terms.items()):
        at, count = (*situation.at, "counts", text), situation.example.counts[text]
        if facts.admit(Comparison("==", (term, count))):
            continue
        measured, repair = (
            f"{quote(text)} is measured as {count}",
            "Measure again, or correct what rules it out.",
        )
        bare = term.name if isinstance(term, Name) else None
        reach = facts.reach(term)
        why = (
            f"it must be {reach}"
            if reach and count not in reach
            else "the sums, constraints or other counts exclude that"
        )
        is_value = bool(reach and reach.fixed is not None) if bare is None else bare not in vocabulary.symbols
        (faults.values if is_value else faults.dimensions).append(
            Fault(at, f"{measured}, and {why}.", repair)
        )


@rule("EXAMPLES.COUNT_TERM_INVALID")
def counts_are_terms(context: Context) -> Iterator[Fault]:
    """A count is a term over dimensions, ports of known rank, graph values and rank-zero integer inputs."""
    yield from _faults(context).terms


@rule("EXAMPLES.COUNT_VALUE_MISMATCH")
def counts_agree_with_fixed_values(context: Context) -> Iterator[Fault]:
    """A measured rank, extent or input value agrees with what the types, bindings and domains settle."""
    yield from _faults(context).values


@rule("EXAMPLES.DIMENSION_COUNT_MISMATCH")
def measured_dimensions_are_permitted(context: Context) -> Iterator[Fault]:
    """A measured dimension is one that the ranges, the sums, the constraints and the other counts allow."""
    yield from _faults(context).dimensions
