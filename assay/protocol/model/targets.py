"""The parts of a model that a request asks to have optimized."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from assay.protocol.model.base import Mark, Record, form
from assay.protocol.model.extensions import Extension
from assay.protocol.model.scalars import EntrypointName, FunctionName, Id

WorkKind = Annotated[str, form("[a-z][a-z0-9_]{0,63}", 'a kind of work, such as "shape"')]


class EveryCall(Record, frozen=True):
    function: FunctionName


class CallSite(Record, frozen=True):
    """An entrypoint, or the one call that a path of step names reaches from it."""

    entrypoint: EntrypointName
    path: list[Id] = []


class StepSelection(Record, frozen=True):
    steps: Annotated[list[Id], Mark.SET]


class NodeSelection(Record, frozen=True):
    """Node names, or paths such as /graph/node/17."""

    nodes: Annotated[list[str], Mark.SET]


class Target(Record, frozen=True):
    where: EveryCall | CallSite
    select: Literal["body"] | StepSelection | NodeSelection | Extension = "body"
    wants: Annotated[list[WorkKind], Meta(min_length=1), Mark.SET] | UnsetType = UNSET
    note: str | UnsetType = UNSET
