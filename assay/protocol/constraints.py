"""What the names in a constraint stand for, and whether the constraint holds in one call."""

import math
import operator
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from assay.protocol.dimensions import Shapes, given_types, symbols_of
from assay.protocol.expressions import And, Axis, Comparison, Condition, Name, Not, Product, Rank, Sum, Term
from assay.protocol.model.functions import Function
from assay.protocol.model.values import InputPort, TypeFact, WeightSlot

SLOT_TERM = "value"

_COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Vocabulary:
    """The names that a constraint may use. A bare name is a symbol first, and an input second."""

    symbols: Set[str]
    inputs: Mapping[str, InputPort | WeightSlot]
    ports: Mapping[str, TypeFact]
    """Of ports that share a name, an input hides a weight, and a weight hides an output."""


def function_vocabulary(function: Function) -> Vocabulary:
    given = given_types(function)
    used = (
        symbol for stated in (*given.values(), *function.outputs.values()) for symbol in symbols_of(stated)
    )
    return Vocabulary({*function.dimensions, *used}, function.inputs, function.outputs | given)


def slot_vocabulary(slot: WeightSlot) -> Vocabulary:
    return Vocabulary(frozenset(), {SLOT_TERM: slot}, {SLOT_TERM: slot.type})


@dataclass(frozen=True)
class CallValues:
    """What is known of one call so far."""

    extents: Mapping[str, int] = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)
    scalars: Mapping[str, int] = field(default_factory=dict)
    """The values of the rank-zero integer inputs."""


def holds(condition: Condition, call: CallValues) -> bool | None:
    """None when the answer waits on something that is not known yet, such as the shape of an output."""
    if isinstance(condition, Comparison):
        left, right = (evaluate(part, call) for part in condition.parts)
        return None if left is None or right is None else bool(_COMPARE[condition.operator](left, right))
    answers = [holds(part, call) for part in condition.parts]
    if isinstance(condition, Not):
        return None if answers[0] is None else not answers[0]
    decisive = not isinstance(condition, And)
    if decisive in answers:
        return decisive
    return None if None in answers else not decisive


def evaluate(term: Term, call: CallValues) -> int | None:
    match term:
        case Name(name):
            return call.extents.get(name, call.scalars.get(name))
        case Rank(name):
            return len(call.shapes[name]) if name in call.shapes else None
        case Axis(name, axis):
            shape = call.shapes.get(name, ())
            return shape[axis] if has_axis(shape, axis) else None
        case Sum(parts) | Product(parts):
            known = [value for part in parts if (value := evaluate(part, call)) is not None]
            if len(known) < len(parts):
                return None
            return sum(known) if isinstance(term, Sum) else math.prod(known)
        case _:
            return term


def has_axis(shape: Sequence[object], axis: int) -> bool:
    """A negative axis counts from the end."""
    return -len(shape) <= axis < len(shape)
