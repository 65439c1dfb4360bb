"""Where each value of an example's call comes from, with state slots and weight groups resolved."""

from dataclasses import dataclass

from msgspec.structs import replace

from assay.protocol.findings import Place
from assay.protocol.model.examples import PORT_GROUP, SLOT_GROUP, Example, GroupBinding, ValueBinding
from assay.protocol.model.functions import Entrypoint, Function
from assay.protocol.model.request import Request
from assay.protocol.model.sources import FileSource, GeneratedSource, LocalSource, NoSource, ValueSource
from assay.protocol.seeds import derive_seed
from assay.protocol.steps import reached_slots, steps_of
from assay.protocol.weight_names import Weight, parse_weight

_ABSENT = ValueBinding(NoSource())


@dataclass(frozen=True)
class Supply:
    """How an example supplies one input or weight."""

    name: str
    """Of the port, or of the weight slot."""
    binding: ValueBinding = _ABSENT
    """As written. For a member of a group it is the group's, which also prefixes quantization tensors."""
    at: Place | None = None
    """The binding's place within the example. None when there is none, which means the source none."""

    @property
    def source(self) -> ValueSource:
        """The source of this one value: a group's, with the member's own binding, key or seed."""
        source = self.binding.source
        if not isinstance(self.binding, GroupBinding):
            return source
        if isinstance(source, LocalSource):
            return replace(source, binding=f"{source.binding}.{self.name}")
        if isinstance(source, FileSource):
            return replace(source, key=self.name)
        if isinstance(source, GeneratedSource):
            return replace(source, seed=derive_seed(source.seed, self.name))
        return source


def read_slots(entrypoint: Entrypoint, function: Function) -> dict[str, str]:
    """The state slot behind each input that is the read side of a bound pair."""
    pairs = function.state.items()
    return {
        pair.read: entrypoint.state[name] for name, pair in pairs if pair.read and name in entrypoint.state
    }


def input_supplies(request: Request, example: Example) -> dict[str, Supply]:
    """For every input of the entrypoint's function, the read sides of state pairs included."""
    entrypoint = request.entrypoints[example.entrypoint]
    function = request.functions[entrypoint.function]
    slots = read_slots(entrypoint, function)
    supplies = {}
    for port in function.inputs:
        key = slots.get(port, port)
        part, bindings = ("state", example.state) if port in slots else ("inputs", example.inputs)
        supplies[port] = Supply(port, bindings[key], (part, key)) if key in bindings else Supply(port)
    return supplies


def entrypoint_weights(request: Request, entrypoint: str) -> list[Weight]:
    """The ports of the entrypoint's function, and the slots that its steps bind at any depth."""
    name = request.entrypoints[entrypoint].function
    ports = [Weight(name, port) for port in request.functions[name].weights]
    slots = reached_slots(request.functions, steps_of(request.functions[name]).values())
    return ports + [Weight(None, slot) for slot in slots]


def weight_supplies(request: Request, example: Example) -> dict[Weight, Supply]:
    """For every weight of the entrypoint. An entry of its own wins over the group's."""
    function = request.entrypoints[example.entrypoint].function
    own = {parse_weight(key, function): key for key in reversed(example.weights)}
    supplies = {}
    for weight in entrypoint_weights(request, example.entrypoint):
        key = own.get(weight, SLOT_GROUP if weight.function is None else PORT_GROUP)
        binding = example.weights.get(key)
        supplies[weight] = Supply(weight.name, binding, ("weights", key)) if binding else Supply(weight.name)
    return supplies
