"""The functions whose bodies are steps, and the calls that they make."""

from collections.abc import Iterator
from dataclasses import dataclass

from assay.protocol.findings import Place
from assay.protocol.model.bodies import Step, StepsBody, ValueRef
from assay.protocol.model.functions import Function
from assay.rules.context import Context, derived


@dataclass(frozen=True)
class Call:
    at: Place
    step: Step
    owner: str
    """The name of the caller."""
    caller: Function
    callee: Function


@dataclass(frozen=True)
class Composition:
    name: str
    function: Function
    body: StepsBody
    calls: dict[str, Call]
    """By step name. A step that calls no known function is left out."""

    @property
    def at(self) -> Place:
        return ("functions", self.name, "body")

    def reads(self) -> Iterator[tuple[Place, ValueRef]]:
        """Every use of a value: the inputs of the steps, then the outputs of the body."""
        for name, step in self.body.steps.items():
            for port, source in step.inputs.items():
                yield (*self.at, "steps", name, "inputs", port), source
        for port, source in self.body.outputs.items():
            yield (*self.at, "outputs", port), source


@derived
def compositions(context: Context) -> list[Composition]:
    functions, found = context.request.functions, []
    for name, function in functions.items():
        if isinstance(body := function.body, StepsBody):
            made = {
                key: Call(
                    ("functions", name, "body", "steps", key), step, name, function, functions[step.call]
                )
                for key, step in body.steps.items()
                if step.call in functions
            }
            found.append(Composition(name, function, body, made))
    return found


def calls(context: Context) -> Iterator[Call]:
    return (call for owner in compositions(context) for call in owner.calls.values())
