"""Declarations of values: input ports, weights, state and constants."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Literal

from msgspec import UNSET, UnsetType

from assay.protocol.model.base import Record
from assay.protocol.model.extensions import Extension, UnknownRef
from assay.protocol.model.scalars import Expression, Nat, TensorType, WeightName
from assay.protocol.model.sources import ConstantSource, FileSource, NoSource

TypeFact = TensorType | Extension | UnknownRef
Lifetime = Literal["per_call", "per_session"]


class ValueDomain(Record, frozen=True):
    """What every value must obey. A bound also rules out NaN."""

    finite: bool = False
    minimum: float | None = None
    maximum: float | None = None
    distinct: Nat | None = None


class InputPort(Record, frozen=True):
    type: TypeFact
    private: bool = True
    domain: ValueDomain = ValueDomain()


class WeightTerms(Record, frozen=True):
    """All of a weight but its type, and so what a "*" entry can share."""

    private: bool = True
    domain: ValueDomain = ValueDomain()
    access: Literal["read"] = "read"
    supplied: Literal["at_runtime", "prepared_locally"] = "at_runtime"
    lives: Lifetime = "per_session"


class WeightPort(WeightTerms, frozen=True, kw_only=True):
    type: TensorType


class WeightSlot(WeightPort, frozen=True, kw_only=True):
    """A weight of the whole program, which steps bind to ports."""

    constraints: list[Expression] = []
    note: str | UnsetType = UNSET


class TiedPair(Record, frozen=True):
    first: WeightName
    second: WeightName


class StateSlot(Record, frozen=True):
    lives: Lifetime
    initial: NoSource | ConstantSource | Extension
    reset: Literal["new_instance", "reinitialize"] | Extension
    private: bool = True
    domain: ValueDomain = ValueDomain()
    note: str | UnsetType = UNSET


class Constant(Record, frozen=True):
    type: TensorType
    source: FileSource | Extension
