"""The slots and ports that steps bind to the weight ports of their callees."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.bodies import ParentWeight
from assay.protocol.model.values import WeightPort
from assay.protocol.pointers import follow
from assay.rules.compositions import calls, compositions
from assay.rules.context import Context
from assay.rules.name_bindings import binding_faults
from assay.rules.registry import Fault, rule
from assay.rules.step_typing import step_typing
from assay.rules.value_sets import policy_gap


@rule("WEIGHTS.PORT_BINDING_INVALID")
def steps_bind_every_weight(context: Context) -> Iterator[Fault]:
    """A step binds each weight port of the function that it calls, and nothing else. None is inherited."""
    how = 'Bind it to a slot or to {"port": NAME}, or add "*": {"lift": PREFIX}.'
    for call in calls(context):
        at, what = (*call.at, "weights"), f"a weight port of {quote(call.step.call)}"
        yield from binding_faults(at, call.step.weights, call.callee.weights, what, how, context.speller)


@rule("WEIGHTS.PORT_NOT_FOUND")
def parent_ports_exist(context: Context) -> Iterator[Fault]:
    """A "port" binding names a weight port that the enclosing function declares or lifts."""
    for owner in compositions(context):
        ports = owner.function.weights
        for key, step in owner.body.steps.items():
            for name, source in step.weights.items():
                if isinstance(source, ParentWeight) and source.port not in ports:
                    message = f"{quote(owner.name)} has no weight port {quote(source.port)}."
                    repair = context.speller.name_one_of(source.port, ports, "declare that port")
                    yield Fault((*owner.at, "steps", key, "weights", name, "port"), message, repair)


@rule("WEIGHTS.PORT_CONTRACT_MISMATCH")
def bound_weights_meet_the_ports_terms(context: Context) -> Iterator[Fault]:
    """A bound weight has the port's type and supply, and meets its privacy, lifetime and value domain."""
    misfits = step_typing(context).weights
    for call in calls(context):
        for name, source in call.step.weights.items():
            if isinstance(source, ParentWeight):
                words, given = f"port {quote(source.port)}", call.caller.weights.get(source.port)
            else:
                words, given = f"slot {quote(source)}", context.request.weights.get(source)
            at, port = (*call.at, "weights", name), call.callee.weights.get(name)
            if given is None or port is None:
                continue
            misfit = misfits.get(at)
            if gap := (misfit.cause, misfit.repair) if misfit and misfit.certain else _terms_gap(given, port):
                receiver = f"the weight {quote(name)} of {quote(call.step.call)}"
                # A lifted binding has no place of its own in the written request.
                taken, _ = follow(context.written, tuple(map(str, at)))
                place = at if taken == len(at) else (*at[:-1], "*")
                yield Fault(place, f"The {words} cannot supply {receiver}: {gap[0]}.", gap[1])


def _terms_gap(given: WeightPort, port: WeightPort) -> tuple[str, str] | None:
    if given.supplied != port.supplied:
        cause = f"it is supplied {quote(given.supplied)}, and the receiver {quote(port.supplied)}"
        return cause, 'Give both the same "supplied".'
    if (given.lives, port.lives) == ("per_call", "per_session"):
        return (
            "it can change at each call, and the receiver is fixed for a session",
            'Give both the same "lives".',
        )
    return policy_gap(given, port, port.type)
