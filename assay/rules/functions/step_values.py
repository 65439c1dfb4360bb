"""The values that pass through steps and state slots: their types, privacy and domains."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.bodies import ConstantRef, InputRef
from assay.protocol.model.sources import ConstantSource
from assay.rules.compositions import calls
from assay.rules.context import Context
from assay.rules.functions.state import slot_uses
from assay.rules.registry import Fault, rule
from assay.rules.step_typing import step_typing
from assay.rules.value_sets import policy_gap

_MAKE_PUBLIC = 'A constant is part of the request: write "private": false on what receives it.'


@rule("FUNCTIONS.STEP_TYPE_MISMATCH")
def values_fit_their_destinations(context: Context) -> Iterator[Fault]:
    """A value that a step reads, or a steps body returns, has the declared type at every extent."""
    for at, destination, misfit in step_typing(context).values:
        if misfit.certain:
            yield Fault(at, f"The value does not fit {destination}: {misfit.cause}.", misfit.repair)


@rule("FUNCTIONS.STEP_TYPE_UNPROVED", "warning")
def fits_are_proved(context: Context) -> Iterator[Fault]:
    """The types and ranges prove that each value of a steps body fits. If not, each call must be checked."""
    for at, destination, misfit in step_typing(context).values:
        if not misfit.certain:
            yield Fault(at, f"The value may not fit {destination}: {misfit.cause}.", misfit.repair)


@rule("FUNCTIONS.VALUE_POLICY_MISMATCH")
def sources_meet_their_receivers_terms(context: Context) -> Iterator[Fault]:
    """No private value goes to a public port, no constant to a private one, no domain to a narrower one."""
    yield from _step_policies(context)
    yield from _state_policies(context)


def _step_policies(context: Context) -> Iterator[Fault]:
    """The output of a step states no terms, so only the run can check it."""
    for call in calls(context):
        for name, source in call.step.inputs.items():
            if (port := call.callee.inputs.get(name)) is None:
                continue
            at, receiver = (*call.at, "inputs", name), f"the input {quote(name)} of {quote(call.step.call)}"
            if isinstance(source, ConstantRef) and port.private:
                yield Fault(at, f"A constant is bound to {receiver}, which is private.", _MAKE_PUBLIC)
            own = call.caller.inputs.get(source.input) if isinstance(source, InputRef) else None
            if own and (gap := policy_gap(own, port, port.type)):
                yield Fault(at, f"This input cannot supply {receiver}: {gap[0]}.", gap[1])


def _state_policies(context: Context) -> Iterator[Fault]:
    for name, slot in context.request.state.items():
        from_constant = isinstance(slot.initial, ConstantSource)
        if from_constant and slot.private:
            message = f"The slot {quote(name)} is private, and starts from a constant."
            yield Fault(("state", name, "initial"), message, _MAKE_PUBLIC)
        for use in slot_uses(context).get(name, ()):
            if not use.reads:
                continue
            port = use.signature.function.inputs[use.port]
            if gap := policy_gap(slot, port, port.type):
                yield Fault(use.at, f"The slot {quote(name)} cannot supply {use}: {gap[0]}.", gap[1])
            elif from_constant and port.private and not slot.private:
                yield Fault(
                    use.at, f"The slot's initial constant reaches {use}, which is private.", _MAKE_PUBLIC
                )
