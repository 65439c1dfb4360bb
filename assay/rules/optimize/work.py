"""The work table: the kinds of work, and what an example must give for each."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import UNSET

from assay.errors import InvalidModelError
from assay.protocol.dimensions import given_types, solve_dimensions
from assay.protocol.example_values import weight_supplies
from assay.protocol.findings import quote, quote_all
from assay.protocol.model.examples import Example
from assay.protocol.model.quantization import FileTensor
from assay.protocol.model.sources import NoSource
from assay.protocol.overlays import stored_tensors
from assay.protocol.tensor_types import parse_type
from assay.protocol.weight_names import Weight
from assay.rules.context import Context, derived
from assay.rules.optimize.locating import Located, located_targets
from assay.rules.quantization.suppliers import ports_behind
from assay.rules.registry import Fault, rule

Lack = tuple[str, str]
"""What an example does not give, and the repair."""


def _open_extents(example: Example, context: Context) -> Lack | None:
    request = context.request
    function = request.functions[request.entrypoints[example.entrypoint].function]
    try:
        settled = solve_dimensions(function, {}, stated=example.dimensions)
    except InvalidModelError:
        # The EXAMPLES and FUNCTIONS rules report extents that no call can have.
        return None
    if unbound := [name for name in function.dimensions if name not in settled]:
        return f"leaves {quote_all(unbound, 6)} open", 'Bind each to one extent under its "dimensions".'
    for port, stated in given_types(function).items():
        shape = parse_type(stated).shape if isinstance(stated, str) else ()
        if any(isinstance(extent, str) and extent not in settled for extent in shape):
            repair = "Name each extent of that type, declare it as a dimension, and bind it in the example."
            return f"does not fix the shape of {quote(port)}", repair
    return None


def _absent_inputs(example: Example, _: Context) -> Lack | None:
    absent = [name for name, binding in example.inputs.items() if isinstance(binding.source, NoSource)]
    return _no_values(absent)


def _absent_weights(example: Example, context: Context) -> Lack | None:
    supplies = weight_supplies(context.request, example)
    absent = [weight for weight, supply in supplies.items() if isinstance(supply.binding.source, NoSource)]
    behind = ports_behind(context, example.entrypoint) if absent else {}
    return _no_values(
        [weight.name for weight in absent if not _is_published(weight, behind[weight], context)]
    )


def _is_published(weight: Weight, ports: list[Weight], context: Context) -> bool:
    """Whether public codes stand in for a weight: at its own port, or wherever a body reads it."""
    functions = context.request.functions

    def has_public_codes(port: Weight) -> bool:
        entry = functions[str(port.function)].quantization.weights.get(port.name)
        return entry is not None and all(isinstance(use.tensor, FileTensor) for use in stored_tensors(entry))

    readers = [port for port in ports if functions[str(port.function)].body.kind != "steps"]
    at_own_port = weight.function is not None and has_public_codes(weight)
    return at_own_port or (bool(readers) and all(map(has_public_codes, readers)))


def _no_values(names: list[str]) -> Lack | None:
    return (
        (f"has no value for {quote_all(names, 6)}", 'Give each a source other than "none".')
        if names
        else None
    )


WORK_TABLE: dict[str, Callable[[Example, Context], Lack | None]] = {
    "input_values": _absent_inputs,
    "shape": _open_extents,
    "weight_values": _absent_weights,
}


@derived
def _lacks(context: Context) -> dict[str, dict[str, Lack | None]]:
    """By example, then by kind of work. An example that cannot be judged lacks nothing."""
    found: dict[str, dict[str, Lack | None]] = {}
    for name, example in context.request.examples.items():
        found[name] = dict.fromkeys(WORK_TABLE)
        with suppress(InvalidModelError):
            found[name] = {kind: lack(example, context) for kind, lack in WORK_TABLE.items()}
    return found


def _examples_of(located: Located, context: Context) -> list[str]:
    """One whose entrypoint is mistyped may be meant for any target."""
    request = context.request
    return [
        name
        for name, example in request.examples.items()
        if example.entrypoint in located.entrypoints or example.entrypoint not in request.entrypoints
    ]


def permitted_work(located: Located, context: Context) -> list[str]:
    lacks = [_lacks(context)[name] for name in _examples_of(located, context)]
    return [kind for kind in WORK_TABLE if any(lack[kind] is None for lack in lacks)]


@rule("OPTIMIZE.WORK_UNKNOWN")
def wanted_work_is_in_the_table(context: Context) -> Iterator[Fault]:
    """A target wants only these kinds of work: input_values, shape and weight_values."""
    for name, target in context.request.optimize.items():
        for position, kind in enumerate(() if target.wants is UNSET else target.wants):
            if kind not in WORK_TABLE:
                repair = f"{context.speller.hint(kind, WORK_TABLE)}The kinds are {quote_all(WORK_TABLE)}."
                yield Fault(
                    ("optimize", name, "wants", position), f"{quote(kind)} is no kind of work.", repair
                )


@rule("OPTIMIZE.WORK_UNAVAILABLE")
def wanted_work_has_an_example(context: Context) -> Iterator[Fault]:
    """For each kind of work that a target wants, one example of its entrypoint gives what that needs.

    shape needs one extent for every dimension, and input_values and weight_values a source for each value.
    """
    for located in located_targets(context):
        if located.target.wants is UNSET or not context.request.entrypoints.keys() >= set(
            located.entrypoints
        ):
            continue
        permitted = permitted_work(located, context)
        for position, kind in enumerate(located.target.wants):
            if kind in WORK_TABLE and kind not in permitted:
                cause, repair = _explain(kind, located, context)
                message = f"The target wants {quote(kind)} work, and {cause}."
                yield Fault(
                    ("optimize", located.name, "wants", position), message, f"{repair} Or drop the want."
                )


def _explain(kind: str, located: Located, context: Context) -> Lack:
    for name in _examples_of(located, context):
        if lack := _lacks(context)[name][kind]:
            return f"no example allows it: {quote(name)} {lack[0]}", lack[1]
    if not located.entrypoints:
        return (
            f"no entrypoint reaches {quote(located.function_name)}",
            "Call it from one that has an example.",
        )
    return f"there is no example of {quote_all(located.entrypoints, 6)}", "Add one."
