"""The wiring of steps bodies: every name resolves, every port is bound, and nothing waits for itself."""

from collections import defaultdict
from collections.abc import Iterator

from assay.protocol.findings import Place, pointer, quote
from assay.protocol.model.bodies import ConstantRef, InputRef, StepOutputRef, ValueRef
from assay.protocol.steps import step_dependencies, steps_of
from assay.rules.compositions import Composition, calls, compositions
from assay.rules.context import Context
from assay.rules.cycles import cycles, route
from assay.rules.name_bindings import binding_faults
from assay.rules.registry import Fault, rule

_HOW_TO_BIND = 'Bind it to {"input": NAME}, {"step": NAME, "output": NAME} or {"constant": NAME}.'


@rule("FUNCTIONS.INPUT_BINDING_INVALID")
def steps_bind_every_input(context: Context) -> Iterator[Fault]:
    """A step binds each input of the function that it calls, and nothing else."""
    for call in calls(context):
        what = f"an input of {quote(call.step.call)}"
        at, due = (*call.at, "inputs"), call.callee.inputs
        yield from binding_faults(at, call.step.inputs, due, what, _HOW_TO_BIND, context.speller)


@rule("FUNCTIONS.OUTPUT_BINDING_INVALID")
def bodies_bind_every_output(context: Context) -> Iterator[Fault]:
    """A steps body binds each output of its function, and nothing else."""
    for owner in compositions(context):
        what = f"an output of {quote(owner.name)}"
        at, due = (*owner.at, "outputs"), owner.function.outputs
        yield from binding_faults(at, owner.body.outputs, due, what, _HOW_TO_BIND, context.speller)


@rule("FUNCTIONS.INPUT_NOT_FOUND")
def inputs_exist(context: Context) -> Iterator[Fault]:
    """An "input" reference names an input of the function whose body it is in."""
    for owner in compositions(context):
        inputs = owner.function.inputs
        for at, source in owner.reads():
            if isinstance(source, InputRef) and source.input not in inputs:
                message = f"{quote(owner.name)} has no input {quote(source.input)}."
                repair = context.speller.name_one_of(source.input, inputs, "declare that input")
                yield Fault((*at, "input"), message, repair)


@rule("FUNCTIONS.STEP_NOT_FOUND")
def steps_exist(context: Context) -> Iterator[Fault]:
    """A "step" reference, and each member of "after", names a step of the same body."""
    for owner in compositions(context):
        for at, name in _named_steps(owner):
            if name not in owner.body.steps:
                repair = context.speller.name_one_of(name, owner.body.steps, "add that step")
                yield Fault(at, f"{quote(owner.name)} has no step {quote(name)}.", repair)


def _named_steps(owner: Composition) -> Iterator[tuple[Place, str]]:
    for at, source in owner.reads():
        if isinstance(source, StepOutputRef):
            yield (*at, "step"), source.step
    for name, step in owner.body.steps.items():
        for position, earlier in enumerate(step.after):
            yield (*owner.at, "steps", name, "after", position), earlier


@rule("FUNCTIONS.OUTPUT_NOT_FOUND")
def outputs_exist(context: Context) -> Iterator[Fault]:
    """An "output" reference names an output of the function that its step calls."""
    for owner in compositions(context):
        for at, source in owner.reads():
            if not isinstance(source, StepOutputRef) or (call := owner.calls.get(source.step)) is None:
                continue
            if source.output not in call.callee.outputs:
                message = (
                    f"The step {quote(source.step)} calls {quote(call.step.call)}, "
                    f"which has no output {quote(source.output)}."
                )
                repair = context.speller.name_one_of(
                    source.output, call.callee.outputs, "declare that output"
                )
                yield Fault((*at, "output"), message, repair)


@rule("FUNCTIONS.STEP_CYCLE")
def steps_are_acyclic(context: Context) -> Iterator[Fault]:
    """No step waits for itself, through the values that it reads or through "after"."""
    for owner in compositions(context):
        for cycle in cycles(step_dependencies(owner.body)):
            message = f"Each of these steps waits for the next: {route(cycle)}."
            repair = 'Remove one of the "after" members or data edges between them.'
            yield Fault((*owner.at, "steps", cycle[0]), message, repair)


@rule("FUNCTIONS.CALL_CYCLE")
def calls_are_acyclic(context: Context) -> Iterator[Fault]:
    """No function calls itself, directly or through others."""
    callees = {
        name: {step.call: key for key, step in steps_of(function).items()}
        for name, function in context.request.functions.items()
    }
    for cycle in cycles(callees):
        step = callees[cycle[0]][cycle[1 % len(cycle)]]
        message = f"Each of these functions calls the next: {route(cycle)}."
        repair = "Remove one of the calls, or repeat the work in a Loop node."
        yield Fault(("functions", cycle[0], "body", "steps", step, "call"), message, repair)


@rule("FUNCTIONS.STATE_READ_REUSED")
def state_has_one_consumer(context: Context) -> Iterator[Fault]:
    """A value that a step reads as state goes nowhere else. A constant is exempt: each use is a copy."""
    for owner in compositions(context):
        consumers: dict[ValueRef, list[Place]] = defaultdict(list)
        for at, source in owner.reads():
            consumers[source].append(at)
        for call in owner.calls.values():
            for port in (pair.read for pair in call.callee.state.values()):
                state = call.step.inputs.get(port or "")
                if port is None or state is None or isinstance(state, ConstantRef):
                    continue
                at = (*call.at, "inputs", port)
                if other := next((place for place in consumers.pop(state, ()) if place != at), None):
                    message = f"The step takes this value as state, and {pointer(other)} reads it too."
                    yield Fault(at, message, "Let the other reader take the state that this step writes.")
