"""How steps depend on each other, and what a call reaches through them."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from assay.errors import InvalidModelError
from assay.protocol.findings import quote_all
from assay.protocol.model.bodies import Step, StepOutputRef, StepsBody
from assay.protocol.model.functions import Function
from assay.topological import reachable


def steps_of(function: Function) -> dict[str, Step]:
    """Empty for any other kind of body."""
    return function.body.steps if isinstance(function.body, StepsBody) else {}


def step_dependencies(body: StepsBody) -> dict[str, list[str]]:
    """For each step, the steps of this body that it reads from or waits for. All in name order."""
    found = {}
    for name, step in sorted(body.steps.items()):
        sources = {source.step for source in step.inputs.values() if isinstance(source, StepOutputRef)}
        found[name] = sorted(other for other in sources.union(step.after) if other in body.steps)
    return found


def ordered_steps(body: StepsBody) -> list[str]:
    """An order to run the steps in, whatever the order of keys. Raises InvalidModelError on a cycle."""
    try:
        return list(TopologicalSorter(step_dependencies(body)).static_order())
    except CycleError as cause:
        names = quote_all(cause.args[1][1:])
        raise InvalidModelError(f"The steps {names} wait for each other. Break the cycle.") from cause


def reached_functions(functions: Mapping[str, Function], starts: Iterable[str]) -> list[str]:
    """These functions, and all that they call."""
    return reachable(starts, lambda name: (step.call for step in steps_of(functions[name]).values()))


def reached_slots(functions: Mapping[str, Function], steps: Collection[Step]) -> list[str]:
    """The weight slots that the steps bind, themselves or further down, in name order."""
    called = reached_functions(functions, (step.call for step in steps))
    below = (step for name in called for step in steps_of(functions[name]).values())
    bound = (source for step in (*steps, *below) for source in step.weights.values())
    return sorted({source for source in bound if isinstance(source, str)})
