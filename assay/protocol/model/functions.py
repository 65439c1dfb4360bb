"""Functions, their interfaces, and the entrypoints that call them."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field

from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.base import Record, Star
from assay.protocol.model.bodies import Body
from assay.protocol.model.extensions import Extension, UnknownRef
from assay.protocol.model.quantization import QuantizationOverlay
from assay.protocol.model.scalars import DimensionName, Expression, FunctionName, Id, Nat, StateSlotName
from assay.protocol.model.values import InputPort, TypeFact, WeightPort, WeightTerms


class DimensionSum(Record, frozen=True):
    sum: Annotated[list[DimensionName], Meta(min_length=1, max_length=64)]


class Dimension(Record, frozen=True):
    min: Nat
    max: Nat
    multiple_of: Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)] = 1
    equals: DimensionSum | None = None


class StatePair(Record, frozen=True):
    """The input that holds a state before a call, and the output that holds it after."""

    min_keys = 1

    read: Id | None = None
    write: Id | None = None


class Contract(Record, frozen=True):
    """The terms on which a replacement is judged."""

    numerics: Literal["as_written"] | Extension | UnknownRef = "as_written"
    reference: Literal["math"] | Extension | UnknownRef = "math"
    layout: Literal["any"] | Extension | UnknownRef = "any"
    observe: Literal["outputs"] | Extension | UnknownRef = "outputs"


class Function(Record, frozen=True):
    inputs: dict[Id, InputPort]
    outputs: dict[Id, TypeFact]
    body: Body
    dimensions: dict[DimensionName, Dimension] = {}
    weights: Annotated[dict[Id, WeightPort], Star(WeightTerms)] = {}
    state: dict[Id, StatePair] = {}
    constraints: list[Expression] = []
    contract: Contract = Contract()
    quantization: QuantizationOverlay = field(default_factory=QuantizationOverlay)
    note: str | UnsetType = UNSET


class Entrypoint(Record, frozen=True):
    function: FunctionName
    state: dict[Id, StateSlotName] = {}
    note: str | UnsetType = UNSET
