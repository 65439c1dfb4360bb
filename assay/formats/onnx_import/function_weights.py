"""Hand weights down to local functions, which capture nothing: each call passes them as further inputs."""

from dataclasses import dataclass, field

from assay.errors import ConversionError
from assay.formats.onnx_import.literals import Json
from assay.onnx_walk import FunctionKey


@dataclass
class Body:
    """The main graph or one function, together with the graphs nested in it."""

    opsets: dict[str, int]
    weights: list[str] = field(default_factory=list)
    calls: list[tuple[FunctionKey, Json]] = field(default_factory=list)


def pass_weights(main: Body, functions: list[tuple[Json, Body]]) -> None:
    if not any(body.weights for _, body in functions):
        return
    written = {(record["domain"], record["name"], record["overload"]): record for record, _ in functions}
    if len(written) < len(functions):
        raise ConversionError("Two local functions have the same domain, name and overload. Remove one.")
    bodies = dict(zip(written, (body for _, body in functions), strict=True))
    needs = {identity: _weights_reached(identity, bodies) for identity in bodies}
    for body in (main, *bodies.values()):
        for callee, node in body.calls:
            if needs[callee]:
                node["inputs"] = _padded(node["inputs"], written[callee]) + needs[callee]
    for identity, record in written.items():
        record["inputs"] += needs[identity]


def _weights_reached(start: FunctionKey, bodies: dict[FunctionKey, Body]) -> list[str]:
    reached, seen = [start], {start}
    for identity in reached:
        for callee, _ in bodies[identity].calls:
            if callee not in seen:
                seen.add(callee)
                reached.append(callee)
    return [name for identity in reached for name in bodies[identity].weights]


def _padded(inputs: list[str], function: Json) -> list[str]:
    absent = len(function["inputs"]) - len(inputs)
    if absent < 0:
        raise ConversionError(
            f"A call of the local function {function['name']} has more inputs than the function takes. "
            "Export the model again."
        )
    return inputs + [""] * absent
