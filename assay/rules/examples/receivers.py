"""Each binding of each example, with the declarations that receive its value."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from assay.protocol.example_values import input_supplies, weight_supplies
from assay.protocol.findings import Place, quote
from assay.protocol.model.bodies import ParentWeight
from assay.protocol.model.examples import ValueBinding
from assay.protocol.model.values import TypeFact
from assay.protocol.weight_names import Weight
from assay.rules.compositions import calls
from assay.rules.context import Context, derived
from assay.rules.situations import Situation, situations
from assay.rules.value_sets import Declaration


@dataclass(frozen=True)
class Destination:
    """One input or weight that a binding supplies."""

    words: str
    type: TypeFact
    declarations: tuple[Declaration, ...]
    """A state value has two: its slot's and its port's."""
    private_as: str | None
    """The first declaration of the value that is private, in words."""


@dataclass(frozen=True)
class Delivery:
    situation: Situation
    at: Place
    binding: ValueBinding
    destinations: list[Destination]
    """One, or each member of a group. Empty for a key that names nothing."""


@derived
def deliveries(context: Context) -> list[Delivery]:
    found = []
    for situation in situations(context):
        destinations: dict[Place | None, list[Destination]] = defaultdict(list)
        for at, destination in (*_inputs(situation, context), *_weights(situation, context)):
            destinations[at].append(destination)
        for part in ("inputs", "state", "weights"):
            for key, binding in getattr(situation.example, part).items():
                found.append(
                    Delivery(situation, (*situation.at, part, key), binding, destinations[part, key])
                )
    return found


def _inputs(situation: Situation, context: Context) -> Iterator[tuple[Place | None, Destination]]:
    for name, supply in input_supplies(context.request, situation.example).items():
        port, words = situation.function.inputs[name], f"the input {quote(name)}"
        declared: dict[str, Declaration] = {words: port}
        if supply.at and supply.at[0] == "state" and (slot := context.request.state.get(str(supply.at[1]))):
            declared[f"the slot {quote(supply.at[1])}"] = slot
        private_as = next((key for key, declaration in declared.items() if declaration.private), None)
        yield supply.at, Destination(words, port.type, tuple(declared.values()), private_as)


def _weights(situation: Situation, context: Context) -> Iterator[tuple[Place | None, Destination]]:
    if not situation.example.weights:
        return
    private_below = _private_below(context)
    for weight, supply in weight_supplies(context.request, situation.example).items():
        if declared := weight.declaration(context.request):
            words = f"the {'weight' if weight.function else 'slot'} {quote(weight.name)}"
            private_as = words if declared.private else private_below.get(weight)
            yield supply.at, Destination(words, declared.type, (declared,), private_as)


@derived
def _private_below(context: Context) -> dict[Weight, str]:
    """For each weight that steps pass on to a private port, at any depth, that port in words."""
    suppliers: dict[Weight, list[Weight]] = defaultdict(list)
    for call in calls(context):
        for port, source in call.step.weights.items():
            given = (
                Weight(call.owner, source.port) if isinstance(source, ParentWeight) else Weight(None, source)
            )
            suppliers[Weight(call.step.call, port)].append(given)
    waiting = [
        (port, f"the weight {quote(port.name)} of {quote(port.function)}")
        for port in suppliers
        if (declared := port.declaration(context.request)) and declared.private
    ]
    found: dict[Weight, str] = {}
    for receiver, words in waiting:
        for given in suppliers.get(receiver, ()):
            if given not in found:
                found[given] = words
                waiting.append((given, words))
    return found
