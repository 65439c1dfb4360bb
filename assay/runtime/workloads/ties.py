"""Which of an entrypoint's weights must hold the same values."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from assay.protocol.model.request import Request
from assay.protocol.steps import steps_of
from assay.protocol.weight_names import Weight, parse_weight

_Call = dict[str, Weight]
"""The entrypoint's weight behind each port of a function, in one call of it."""


def tied_groups(request: Request, entrypoint: str) -> dict[Weight, list[Weight]]:
    """The whole group of each tied weight, in a fixed order. A slot that no step binds can be a member."""
    if not request.tied_weights:
        return {}
    calls = _calls(request, request.entrypoints[entrypoint].function)
    groups: dict[Weight, list[Weight]] = {}
    for pair in request.tied_weights:
        for one, other in _behind(parse_weight(pair.first), parse_weight(pair.second), calls):
            merged = sorted({*groups.get(one, [one]), *groups.get(other, [other])}, key=str)
            groups |= dict.fromkeys(merged, merged)
    return groups


def _behind(first: Weight, second: Weight, calls: dict[str, list[_Call]]) -> Iterator[tuple[Weight, ...]]:
    if first.function and first.function == second.function:
        # Two ports of a shared layer are tied within each call, and the calls need not agree.
        return ((call[first.name], call[second.name]) for call in calls[first.function])
    sides = (
        {call[weight.name] for call in calls[weight.function]} if weight.function else {weight}
        for weight in (first, second)
    )
    return product(*sides)


def _calls(request: Request, start: str) -> dict[str, list[_Call]]:
    calls: defaultdict[str, list[_Call]] = defaultdict(list)
    waiting = [(start, {port: Weight(start, port) for port in request.functions[start].weights})]
    while waiting:
        name, call = waiting.pop()
        if call not in calls[name]:
            calls[name].append(call)
            for step in steps_of(request.functions[name]).values():
                bound = {
                    port: Weight(None, origin) if isinstance(origin, str) else call[origin.port]
                    for port, origin in step.weights.items()
                }
                waiting.append((step.call, bound))
    return calls
