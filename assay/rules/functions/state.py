"""State pairs, the slots that entrypoints bind them to, and what passes from one call to the next."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from assay.protocol.findings import Place, quote
from assay.protocol.model.bodies import Aliasing, BlackBox
from assay.protocol.model.extensions import UnknownRef
from assay.protocol.model.functions import Function
from assay.protocol.model.sources import ConstantSource
from assay.protocol.model.values import TypeFact
from assay.rules.context import Context, derived
from assay.rules.name_bindings import binding_faults
from assay.rules.proofs.fitting import Misfit, Receiver, own_symbol, standalone, typed
from assay.rules.proofs.signatures import Signature, signatures
from assay.rules.registry import Fault, rule


@dataclass(frozen=True)
class StatePort:
    """One side of a state pair."""

    at: Place
    function: str
    signature: Signature
    port: str
    reads: bool

    @property
    def type(self) -> TypeFact:
        function = self.signature.function
        return function.inputs[self.port].type if self.reads else function.outputs[self.port]

    def __str__(self) -> str:
        return f"the {'input' if self.reads else 'output'} {quote(self.port)} of {quote(self.function)}"


def _sides(at: Place, name: str, signature: Signature, key: str) -> list[StatePort]:
    """The read and then the write, as far as they name ports."""
    function = signature.function
    if (pair := function.state.get(key)) is None:
        return []
    named = ((pair.read, function.inputs, True), (pair.write, function.outputs, False))
    return [
        StatePort(at, name, signature, port, reads) for port, ports, reads in named if port and port in ports
    ]


@derived
def slot_uses(context: Context) -> dict[str, list[StatePort]]:
    """The ports that read or write each slot, placed where an entrypoint first binds them to it."""
    found: dict[str, dict[tuple[str, str], list[StatePort]]] = defaultdict(dict)
    for name, entrypoint in context.request.entrypoints.items():
        if signature := signatures(context).get(entrypoint.function):
            for key, slot in entrypoint.state.items():
                sides = _sides(("entrypoints", name, "state", key), entrypoint.function, signature, key)
                found[slot].setdefault((entrypoint.function, key), sides)
    return {slot: [port for sides in pairs.values() for port in sides] for slot, pairs in found.items()}


@rule("FUNCTIONS.STATE_PAIR_INVALID")
def pairs_name_ports_of_their_own(context: Context) -> Iterator[Fault]:
    """A state pair reads an input, writes an output, or does both. No port belongs to two pairs."""
    for name, function in context.request.functions.items():
        owners: dict[tuple[str, str], str] = {}
        for key, pair in function.state.items():
            at = ("functions", name, "state", key)
            if pair.read is None and pair.write is None:
                yield Fault(at, f"The pair {quote(key)} names no port.", 'State "read", "write" or both.')
            sides = (
                ("read", pair.read, "input", function.inputs),
                ("write", pair.write, "output", function.outputs),
            )
            for side, port, noun, ports in sides:
                if port is None:
                    continue
                if port not in ports:
                    repair = context.speller.name_one_of(port, ports, f"declare that {noun}")
                    yield Fault((*at, side), f"{quote(name)} has no {noun} {quote(port)}.", repair)
                elif (first := owners.setdefault((side, port), key)) != key:
                    message = f"The {noun} {quote(port)} already belongs to the pair {quote(first)}."
                    yield Fault((*at, side), message, "Give each pair its own ports.")


@rule("FUNCTIONS.ALIAS_PAIR_INVALID")
def alias_pairs_are_canonical(context: Context) -> Iterator[Fault]:
    """Each alias pair names two state pairs of the black box, the lesser first. The list is a sorted set."""
    for name, function in context.request.functions.items():
        aliasing, before = _aliasing(function), ("", "")
        for position, pair in enumerate(aliasing.pairs if aliasing else ()):
            at = ("functions", name, "body", "effects", "aliasing", "pairs", position)
            for side, state in (("first", pair.first), ("second", pair.second)):
                if state not in function.state:
                    repair = context.speller.name_one_of(state, function.state, "declare that state pair")
                    yield Fault((*at, side), f"{quote(name)} has no state pair {quote(state)}.", repair)
            names = (min(pair.first, pair.second), max(pair.first, pair.second))
            if pair.first == pair.second:
                yield Fault(at, f"The pair names {quote(pair.first)} twice.", "Name two different states.")
            elif pair.first > pair.second:
                message = f"{quote(pair.first)} comes after {quote(pair.second)} in ASCII order."
                yield Fault(at, message, 'Swap "first" and "second".')
            elif names == before:
                yield Fault(at, "The pair repeats the one before it.", "List each pair once.")
            elif names < before:
                yield Fault(at, "The pair belongs earlier in the list.", 'Sort by "first", then by "second".')
            before = names


def _aliasing(function: Function) -> Aliasing | None:
    stated = function.body.effects.aliasing if isinstance(function.body, BlackBox) else None
    return stated if isinstance(stated, Aliasing) else None


@rule("FUNCTIONS.STATE_BINDING_INVALID")
def entrypoints_bind_every_pair(context: Context) -> Iterator[Fault]:
    """An entrypoint binds each state pair of its function to a slot. Disjoint states share no slot."""
    for name, entrypoint in context.request.entrypoints.items():
        if (function := context.request.functions.get(entrypoint.function)) is None:
            continue
        at, what = ("entrypoints", name, "state"), f"a state pair of {quote(entrypoint.function)}"
        how = 'Map it to a slot of the request\'s "state".'
        yield from binding_faults(at, entrypoint.state, function.state, what, how, context.speller)
        sharers: dict[str, list[str]] = defaultdict(list)
        for key, slot in sorted(entrypoint.state.items()):
            if key not in function.state:
                continue
            if clash := next(_clashes(function, sharers[slot], key), None):
                yield Fault(
                    (*at, key), f"{clash}, and both are bound to {quote(slot)}.", "Give each its own slot."
                )
            else:
                sharers[slot].append(key)


def _clashes(function: Function, earlier: list[str], key: str) -> Iterator[str]:
    aliasing = _aliasing(function)
    listed = (
        {(pair.first, pair.second): pair.relation for pair in aliasing.pairs} if aliasing and earlier else {}
    )
    for other in earlier:
        both = f"{quote(other)} and {quote(key)}"
        if aliasing and listed.get((other, key), listed.get((key, other), aliasing.default)) == "disjoint":
            yield f"{both} are declared disjoint"
        elif (
            not isinstance(function.body, BlackBox)
            and function.state[other].write
            and function.state[key].write
        ):
            yield f"{both} each write a value"


@rule("FUNCTIONS.STATE_DOMAIN_MISMATCH")
def writes_fit_the_next_read(context: Context) -> Iterator[Fault]:
    """What a pair writes has a type and a declared range that its read, and every read of its slot, takes."""
    judged = set()
    for write, read in _handovers(context):
        handover = (write.function, write.port, read.function, read.port)
        if handover not in judged and (misfit := _misfit(write, read)):
            message = f"What is written to {write} does not fit {read} on the next call: {misfit.cause}."
            yield Fault(write.at, message, misfit.repair)
        judged.add(handover)


def _handovers(context: Context) -> Iterator[tuple[StatePort, StatePort]]:
    for name, signature in signatures(context).items():
        for key in signature.function.state:
            sides = _sides(("functions", name, "state", key), name, signature, key)
            if len(sides) == 2:
                yield sides[1], sides[0]
    for ports in slot_uses(context).values():
        yield from product((port for port in ports if not port.reads), (port for port in ports if port.reads))


def _misfit(write: StatePort, read: StatePort) -> Misfit | None:
    if isinstance(write.type, UnknownRef) or isinstance(read.type, UnknownRef):
        return None
    value = typed(write.type, partial(own_symbol, write.signature), write.port)
    misfit = Receiver(read.signature.spans).receive(value, read.type)
    # A tensor's open extent permits every size, so there a doubt is a fault.
    return misfit if misfit and (misfit.certain or isinstance(write.type, str)) else None


@rule("FUNCTIONS.STATE_INITIAL_TYPE_MISMATCH")
def initial_constants_fit_every_read(context: Context) -> Iterator[Fault]:
    """The constant that a slot starts from has a type and extents that every input which reads it takes."""
    for name, slot in context.request.state.items():
        if not isinstance(slot.initial, ConstantSource):
            continue
        constant = context.request.constants.get(slot.initial.constant)
        for read in (port for port in slot_uses(context).get(name, ()) if port.reads):
            misfit = constant and Receiver(read.signature.spans).receive(standalone(constant.type), read.type)
            if misfit and misfit.certain:
                message = f"The constant {quote(slot.initial.constant)} does not fit {read}: {misfit.cause}."
                yield Fault(("state", name, "initial"), message, misfit.repair)
