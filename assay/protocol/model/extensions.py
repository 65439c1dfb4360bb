"""The two ways out of the base protocol: an extension, and an admitted unknown."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from assay.protocol.model.base import Mark, Record, Variant
from assay.protocol.model.scalars import ExtensionName, FileName, KnowledgeName

Slot = Literal[
    "body", "constant", "constraint", "layout", "numerics", "observe",
    "operator", "quantization", "reference", "state", "target", "type",
]  # fmt: skip


class Extension(Variant, frozen=True, tag="extension"):
    """One use of an extension."""

    extension: ExtensionName
    payload: Any


class UnknownRef(Record, frozen=True):
    unknown: KnowledgeName


class ExtensionDefinition(Record, frozen=True):
    slot: Slot
    name: str
    version: str
    schema: FileName
    specification: FileName
    depends_on: Annotated[list[ExtensionName], Mark.SET] = []
    note: str | UnsetType = UNSET
