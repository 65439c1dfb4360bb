"""Every place where a request uses an extension, with the slot that the place is."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from assay.protocol.findings import Place
from assay.protocol.model.bodies import BlackBox
from assay.protocol.model.extensions import Extension, Slot
from assay.protocol.model.operators import OnnxOperator
from assay.protocol.model.request import Request
from assay.protocol.structure import UncheckableError
from assay.rules.context import Context, derived

_Places: TypeAlias = Iterator[tuple[Place, Slot, object]]
_CONTRACT_TERMS: tuple[Slot, ...] = ("numerics", "reference", "layout", "observe")


class ExtensionUse(NamedTuple):
    at: Place
    slot: Slot
    record: Extension


@derived
def extension_uses(context: Context) -> list[ExtensionUse]:
    places = slot_places(context)
    return [ExtensionUse(at, slot, held) for at, slot, held in places if isinstance(held, Extension)]


def slot_places(context: Context) -> _Places:
    """Each place that can hold an extension or an unknown, with its slot and what it holds."""
    for places in (_in_functions, _in_operators, _in_constants, _in_state, _in_targets):
        # One unreadable section hides no place in another.
        with suppress(UncheckableError):
            yield from places(context.request)


def _in_functions(request: Request) -> _Places:
    for name, function in request.functions.items():
        at = ("functions", name)
        yield (*at, "body"), "body", function.body
        yield (*at, "quantization", "storage"), "quantization", function.quantization.storage
        for port, declared in function.inputs.items():
            yield (*at, "inputs", port, "type"), "type", declared.type
        for port, stated in function.outputs.items():
            yield (*at, "outputs", port), "type", stated
        for term in _CONTRACT_TERMS:
            yield (*at, "contract", term), term, getattr(function.contract, term)
        if isinstance(body := function.body, BlackBox):
            for effect in body.effects.__struct_fields__:
                yield (*at, "body", "effects", effect), "body", getattr(body.effects, effect)


def _in_operators(request: Request) -> _Places:
    for key, operator in request.operators.items():
        if isinstance(operator, OnnxOperator):
            yield ("operators", key, "semantics"), "operator", operator.semantics


def _in_constants(request: Request) -> _Places:
    for name, constant in request.constants.items():
        yield ("constants", name, "source"), "constant", constant.source


def _in_state(request: Request) -> _Places:
    for name, slot in request.state.items():
        yield ("state", name, "initial"), "state", slot.initial
        yield ("state", name, "reset"), "state", slot.reset


def _in_targets(request: Request) -> _Places:
    for name, target in request.optimize.items():
        yield ("optimize", name, "select"), "target", target.select
