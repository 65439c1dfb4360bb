"""Parse each constraint, and look up its names."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from assay.protocol.constraints import Vocabulary, has_axis, slot_vocabulary
from assay.protocol.expressions import (
    Axis,
    Condition,
    ExpressionError,
    Name,
    Reference,
    parse_condition,
    references,
)
from assay.protocol.findings import Place, Speller, quote
from assay.protocol.model.extensions import UnknownRef
from assay.protocol.tensor_types import INTEGER_RANGES, parse_type
from assay.rules.context import Context, derived
from assay.rules.proofs.signatures import signatures
from assay.rules.registry import Fault, rule
from assay.rules.situations import situations


@dataclass(frozen=True)
class Statement:
    at: Place
    text: str
    condition: Condition


@dataclass
class Constraints:
    """One list of constraints, sorted into the sound ones and the faults of the others."""

    sound: list[Statement] = field(default_factory=list)
    syntax_faults: list[Fault] = field(default_factory=list)
    reference_faults: list[Fault] = field(default_factory=list)


@derived
def function_constraints(context: Context) -> dict[str, Constraints]:
    return {
        name: _read(
            ("functions", name), signature.function.constraints, signature.vocabulary, context.speller
        )
        for name, signature in signatures(context).items()
    }


@derived
def slot_constraints(context: Context) -> dict[str, Constraints]:
    return {
        name: _read(("weights", name), slot.constraints, slot_vocabulary(slot), context.speller)
        for name, slot in context.request.weights.items()
        if slot.constraints
    }


@derived
def example_constraints(context: Context) -> dict[str, Constraints]:
    return {
        one.name: _read(one.at, one.example.constraints, one.signature.vocabulary, context.speller)
        for one in situations(context)
    }


def _read(owner: Place, texts: list[str], vocabulary: Vocabulary, speller: Speller) -> Constraints:
    found = Constraints()
    for position, text in enumerate(texts):
        at = (*owner, "constraints", position)
        try:
            condition = parse_condition(text, vocabulary.ports)
        except ExpressionError as refusal:
            message = f"{quote(text)} is not a constraint. {refusal.cause}"
            found.syntax_faults.append(Fault(at, message, refusal.repair))
            continue
        flaws = (reference_flaw(one, vocabulary, speller) for one in dict.fromkeys(references(condition)))
        if faults := [Fault(at, *flaw) for flaw in flaws if flaw]:
            found.reference_faults += faults
        else:
            found.sound.append(Statement(at, text, condition))
    return found


def reference_flaw(reference: Reference, vocabulary: Vocabulary, speller: Speller) -> tuple[str, str] | None:
    """Why the reference stands for no number, and the repair. A port of unknown type may be anything."""
    name, stated = reference.name, vocabulary.ports.get(reference.name)
    if isinstance(reference, Name):
        return None if name in vocabulary.symbols else _scalar_flaw(name, vocabulary, speller)
    if stated is None:
        repair = speller.name_one_of(name, vocabulary.ports, "remove the term")
        return f"There is no port {quote(name)} here.", repair
    if (
        isinstance(reference, Axis)
        and isinstance(stated, str)
        and not has_axis(parse_type(stated).shape, reference.axis)
    ):
        return (
            f"{quote(name)} is {quote(stated)}, which has no axis {reference.axis}.",
            "Count the axes from 0.",
        )
    return None


def _scalar_flaw(name: str, vocabulary: Vocabulary, speller: Speller) -> tuple[str, str] | None:
    if name not in vocabulary.ports:
        known = sorted({*vocabulary.symbols, *vocabulary.inputs})
        repair = speller.name_one_of(name, known, "declare that dimension")
        return f"There is no shape symbol or input {quote(name)} here.", repair
    stated = port.type if (port := vocabulary.inputs.get(name)) else None
    if isinstance(stated, UnknownRef):
        return None
    if (
        isinstance(stated, str)
        and (parsed := parse_type(stated)).element in INTEGER_RANGES
        and not parsed.shape
    ):
        return None
    message = f"{quote(name)} is not a rank-zero integer input, so its value is not a term."
    return message, f"Speak of its shape, with rank({name}) or {name}.shape[AXIS]."


def _every_list(context: Context) -> Iterator[Constraints]:
    for lists in (function_constraints, slot_constraints, example_constraints):
        yield from lists(context).values()


@rule("CONSTRAINTS.SYNTAX_INVALID")
def constraints_parse(context: Context) -> Iterator[Fault]:
    """A constraint is comparisons of whole-number terms, joined by and, or, not and parentheses."""
    for constraints in _every_list(context):
        yield from constraints.syntax_faults


@rule("CONSTRAINTS.REFERENCE_INVALID")
def constraints_name_what_exists(context: Context) -> Iterator[Fault]:
    """Each name in a constraint is a shape symbol or a port of its scope, and each axis exists."""
    for constraints in _every_list(context):
        yield from constraints.reference_faults
