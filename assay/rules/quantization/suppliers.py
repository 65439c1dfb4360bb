"""Which weight of an entrypoint stands behind each quantized port that its call reaches."""

from collections import defaultdict

from assay.protocol.example_values import entrypoint_weights
from assay.protocol.steps import reached_functions, steps_of
from assay.protocol.weight_names import Weight
from assay.rules.context import Context, derived
from assay.topological import reachable


@derived
def _receivers(context: Context) -> dict[str, dict[Weight, list[Weight]]]:
    """For each function, the called ports that its steps hand each slot or own port to."""
    found = {}
    for name, function in context.request.functions.items():
        handed: dict[Weight, list[Weight]] = defaultdict(list)
        for step in steps_of(function).values():
            for port, source in step.weights.items():
                origin = Weight(None, source) if isinstance(source, str) else Weight(name, source.port)
                handed[origin].append(Weight(step.call, port))
        found[name] = handed
    return found


def ports_behind(context: Context, entrypoint: str) -> dict[Weight, list[Weight]]:
    """For each weight that an example supplies, every function port that receives it, itself included."""
    request = context.request
    handed: dict[Weight, list[Weight]] = defaultdict(list)
    for name in reached_functions(request.functions, [request.entrypoints[entrypoint].function]):
        for origin, ports in _receivers(context)[name].items():
            handed[origin] += ports
    return {
        weight: [port for port in reachable([weight], lambda port: handed.get(port, ())) if port.function]
        for weight in entrypoint_weights(request, entrypoint)
    }
