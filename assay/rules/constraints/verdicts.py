"""Each constraint is proved, violated or unproved."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from assay.protocol.constraints import slot_vocabulary
from assay.protocol.expressions import And, Comparison, Name
from assay.protocol.findings import Place, quote
from assay.protocol.model.sources import FixedSource, IntegerSource
from assay.rules.constraints.reading import (
    Statement,
    example_constraints,
    function_constraints,
    reference_flaw,
    slot_constraints,
)
from assay.rules.context import Context, derived
from assay.rules.proofs.facts import Facts
from assay.rules.proofs.signatures import effort, signatures
from assay.rules.registry import Fault, rule
from assay.rules.situations import Situation, situations
from assay.rules.step_typing import step_typing


@dataclass
class _Verdicts:
    violated: list[Fault] = field(default_factory=list)
    unproved: list[Fault] = field(default_factory=list)
    possible: dict[Place, list[Statement]] = field(default_factory=dict)
    """The constraints of each owner that can hold together."""

    def judge(self, owner: Place, statements: list[Statement], facts: Facts, known: str) -> None:
        """`known` is the facts in words. All are proved first, so that none serves to prove another."""
        open_ones = [statement for statement in statements if not facts.proves(statement.condition)]
        alone = {statement.at: facts.refutes(statement.condition) for statement in open_ones}
        possible = self.possible.setdefault(owner, [])
        for statement in open_ones:
            text = quote(statement.text)
            if alone[statement.at] or not facts.admit(statement.condition):
                given = known if alone[statement.at] else "the constraints before it"
                repair = "Correct the constraint, or the facts that rule it out."
                self.violated.append(Fault(statement.at, f"{text} can never hold, given {given}.", repair))
            else:
                possible.append(statement)
                repair = "Nothing is needed: each call is checked. Narrower ranges may prove it."
                self.unproved.append(Fault(statement.at, f"{text} is not proved by {known}.", repair))

    def inherit(self, function: str, facts: Facts, at: Place, caller: str) -> None:
        """Hold a function's constraints against the narrower facts of an example or a step."""
        for statement in self.possible.get(("functions", function), ()):
            if not facts.admit(statement.condition):
                message = (
                    f"{quote(function)} demands {quote(statement.text)}, which this {caller} cannot meet."
                )
                self.violated.append(Fault(at, message, f"Change the {caller}, or loosen the constraint."))


@derived
def _of_functions(context: Context) -> _Verdicts:
    verdicts = _Verdicts()
    for name, constraints in function_constraints(context).items():
        if constraints.sound:
            facts, _ = signatures(context)[name].facts()
            verdicts.judge(("functions", name), constraints.sound, facts, "the types and the declared ranges")
    return verdicts


@derived
def _of_slots_and_steps(context: Context) -> _Verdicts:
    verdicts = _Verdicts(possible=dict(_of_functions(context).possible))
    for name, constraints in slot_constraints(context).items():
        facts = Facts(slot_vocabulary(context.request.weights[name]), {}, effort(context))
        verdicts.judge(("weights", name), constraints.sound, facts, "the slot's type and domain")
    for call, narrowed in step_typing(context).extents:
        if call.callee.constraints:
            facts, _ = signatures(context)[call.step.call].facts(narrowed)
            verdicts.inherit(call.step.call, facts, call.at, "step")
    return verdicts


@derived
def _of_examples(context: Context) -> _Verdicts:
    verdicts = _Verdicts(possible=dict(_of_functions(context).possible))
    for situation in situations(context):
        if not situation.function.constraints and not situation.example.constraints:
            continue
        facts, _ = situation.signature.facts(situation.narrowed)
        verdicts.inherit(situation.entrypoint.function, facts, situation.at, "example")
        own = example_constraints(context)[situation.name].sound
        verdicts.judge(situation.at, own, facts, "the function's terms and the example's extents")
        verdicts.violated += _generated_scalars(situation, facts, context)
    return verdicts


def _generated_scalars(situation: Situation, facts: Facts, context: Context) -> Iterator[Fault]:
    """A generator promises nothing about other runs, so it can break a constraint but not prove one."""
    vocabulary = situation.signature.vocabulary
    unconstrained, _ = situation.signature.facts()
    for name, binding in situation.example.inputs.items():
        source, term = binding.source, Name(name)
        if not isinstance(source, FixedSource | IntegerSource) or name in vocabulary.symbols:
            continue
        if reference_flaw(term, vocabulary, context.speller):
            continue
        low, high = (
            (int(source.value),) * 2 if isinstance(source, FixedSource) else (source.lower, source.upper)
        )
        made = And((Comparison(">=", (term, low)), Comparison("<=", (term, high))))
        if not facts.admit(made) and not unconstrained.refutes(made):
            message = f"No value that this generator gives {quote(name)} meets the constraints."
            yield Fault(
                (*situation.at, "inputs", name, "source"), message, "Generate a value that they allow."
            )


_SCOPES = (_of_functions, _of_slots_and_steps, _of_examples)


@rule("CONSTRAINTS.VIOLATION")
def constraints_can_hold(context: Context) -> Iterator[Fault]:
    """The constraints can hold together: in their function, and at each example and step that calls it."""
    for scope in _SCOPES:
        yield from scope(context).violated


@rule("CONSTRAINTS.UNPROVED", "warning")
def constraints_are_proved(context: Context) -> Iterator[Fault]:
    """The known facts prove each constraint. One that they leave open must be checked at every call."""
    for scope in _SCOPES:
        yield from scope(context).unproved
