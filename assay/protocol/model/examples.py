"""Examples: the extents, values and references of one call."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import UNSET, UnsetType

from assay.protocol.model.base import Record, Star, form
from assay.protocol.model.scalars import (
    WEIGHT_NAME,
    DimensionName,
    EntrypointName,
    Expression,
    Fraction,
    Id,
    Nat,
    Text,
)
from assay.protocol.model.sources import GroupSource, OutputSource, ValueSource

PORT_GROUP = "*"
SLOT_GROUP = "/weights/*"

WeightKey = Annotated[
    str, form(WEIGHT_NAME, 'PORT, "/weights/SLOT", "/functions/FUNCTION/weights/PORT", "*" or "/weights/*"')
]


class DimensionRange(Record, frozen=True):
    min: Nat
    max: Nat


class Statistics(Record, frozen=True):
    """What was measured on some values. It promises nothing about others."""

    minimum: float | None = None
    maximum: float | None = None
    nonzero_fraction: Fraction | None = None
    distinct: Nat | None = None


class ValueBinding(Record, frozen=True):
    source: ValueSource
    holds: Literal["example", "every_run"] = "example"
    statistics: Statistics | None = None


class GroupBinding(ValueBinding, frozen=True):
    """Supplies every weight port, or every slot, that has no source of its own."""

    source: GroupSource


class OutputBinding(Record, frozen=True):
    source: OutputSource
    statistics: Statistics | None = None
    tolerance: Text | UnsetType = UNSET


class Example(Record, frozen=True):
    entrypoint: EntrypointName
    inputs: dict[Id, ValueBinding]
    dimensions: dict[DimensionName, Nat | DimensionRange] = {}
    weights: Annotated[dict[WeightKey, ValueBinding], Star(GroupBinding, (PORT_GROUP, SLOT_GROUP))] = {}
    """Elaboration keeps the two group keys."""
    state: dict[Id, ValueBinding] = {}
    outputs: dict[Id, OutputBinding] | UnsetType = UNSET
    constraints: list[Expression] = []
    counts: dict[Expression, Nat] = {}
    note: str | UnsetType = UNSET
