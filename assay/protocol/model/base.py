"""The bases of every record, and the marks that say what a Python type cannot."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from msgspec import Meta, Struct


class Record(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """A JSON object with fixed keys. A field that may be `UNSET` is left out, and is never null."""

    min_keys: ClassVar[int] = 0
    max_keys: ClassVar[int | None] = None
    plain: ClassVar[bool] = False
    """Whether msgspec alone can check it: no mark below it, and no union of untagged records."""


class Variant(Record, frozen=True, tag_field="kind"):
    """One of several records that the key "kind" tells apart."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


@dataclass(frozen=True)
class KeyOf:
    """The text names an entry of this top-level map of the request."""

    section: str


@dataclass(frozen=True)
class Star:
    """The map also takes these keys, which hold this record and speak for many entries at once."""

    record: type[Record]
    keys: tuple[str, ...] = ("*",)


class Mark(Enum):
    UNIQUE = auto()
    SET = auto()
    """Unique, and sorted by canonical JSON."""
    SECRET = auto()
    """A faulty value may hold a credential, so no message repeats it."""


def form(pattern: str, words: str, max_length: int | None = None) -> Meta:
    """Text that matches as a whole. `$` would let a final newline through."""
    return Meta(pattern=rf"\A(?:{pattern})\Z", description=words, max_length=max_length)
