"""The shapes that a JSON value can be asked to have. Each reads a value and reports all that is wrong."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

from msgspec import Meta

from assay.protocol.canonical import canonical_json
from assay.protocol.findings import Finding, Place, Speller, error, quote_all, quote_at
from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.base import Mark
from assay.text import counted

UNREADABLE: Final[Any] = object()
"""What a shape returns for a value that cannot take its type, once the reason is reported."""

_JSON_TYPES = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "an array",
    tuple: "an array",
    dict: "an object",
    type(None): "null",
}


@dataclass
class Reading:
    """What reading one document has turned up so far."""

    findings: list[Finding] = field(default_factory=list)
    references: list[tuple[str, str, Place]] = field(default_factory=list)
    """Each name that must be a key of a top-level map: the map, the name and its place."""
    speller: Speller = field(default_factory=Speller)

    def report(self, code: str, at: Place, message: str, repair: str) -> object:
        self.findings.append(error(code, at, message, repair))
        return UNREADABLE


def json_type(value: object) -> str:
    exact = _JSON_TYPES.get(type(value))
    return exact or next((name for base, name in _JSON_TYPES.items() if isinstance(value, base)), "not JSON")


class Shape:
    takes: ClassVar[str]
    """The JSON type that the shape starts from."""

    def accepts(self, found: str) -> bool:
        return found == self.takes

    def describe(self) -> str:
        return self.takes

    def read(self, value: Any, at: Place, reading: Reading) -> Any:
        found = json_type(value)
        if self.accepts(found):
            return self.convert(value, at, reading)
        message = f"This is {found}, where {self.describe()} belongs."
        return reading.report("SCHEMA.TYPE_INVALID", at, message, f"Write {self.describe()}.")

    def convert(self, value: Any, at: Place, reading: Reading) -> Any:
        """Read a value that has the right JSON type."""
        return value


class Anything(Shape):
    takes = "any JSON value"

    def accepts(self, found: str) -> bool:
        return True


class Null(Shape):
    takes = "null"


class Flag(Shape):
    takes = "true or false"


@dataclass
class Choice(Shape):
    options: tuple[Any, ...]

    def accepts(self, found: str) -> bool:
        return found == json_type(self.options[0])

    def describe(self) -> str:
        listed = quote_all(self.options, most=30)
        return listed if len(self.options) == 1 else f"one of {listed}"

    def convert(self, value: Any, at: Place, reading: Reading) -> Any:
        if value in self.options:
            return value
        hint = reading.speller.hint(value, self.options) if len(self.options) > 1 else ""
        message = f"{quote_at(value, at)} is not allowed here."
        return reading.report("SCHEMA.VALUE_INVALID", at, message, f"{hint}Write {self.describe()}.")


@dataclass
class Number(Shape):
    takes = "a number"
    meta: Meta
    whole: bool

    def describe(self) -> str:
        low, high = self.meta.ge, self.meta.le
        words = "a whole number" if self.whole else "a number"
        if high is not None:
            return f"{words} from {low} to {high}".replace(str(MAX_SAFE_INTEGER), "(2^53 - 1)")
        return words if low is None else f"{words} of at least {low}"

    def convert(self, value: float, at: Place, reading: Reading) -> Any:
        low, high = self.meta.ge, self.meta.le
        if (self.whole and value % 1) or (low is not None and value < low) or (high and value > high):
            message = f"{quote_at(value, at)} is not allowed here."
            return reading.report("SCHEMA.VALUE_INVALID", at, message, f"Write {self.describe()}.")
        # 2.0 and 2 are one number in JSON, with one canonical form.
        return int(value) if self.whole else value


@dataclass
class Text(Shape):
    takes = "text"
    meta: Meta
    section: str | None
    secret: bool

    def __post_init__(self) -> None:
        self._matches = re.compile(self.meta.pattern or "").match

    def describe(self) -> str:
        return self.meta.description or "text"

    def convert(self, value: str, at: Place, reading: Reading) -> Any:
        if not _length_fits(value, "character", self.meta, at, reading):
            return UNREADABLE
        if not self._matches(value):
            message = (
                f"{'The text' if self.secret else quote_at(value, at)} does not have the form needed here."
            )
            return reading.report("SCHEMA.VALUE_INVALID", at, message, f"Write {self.describe()}.")
        if self.section:
            reading.references.append((self.section, value, at))
        return value


@dataclass
class ListOf(Shape):
    takes = "an array"
    item: Shape
    meta: Meta
    order: Mark | None

    def convert(self, value: Sequence[Any], at: Place, reading: Reading) -> Any:
        fits = _length_fits(value, "item", self.meta, at, reading)
        items = [self.item.read(item, (*at, index), reading) for index, item in enumerate(value)]
        if self.order:
            self._check_members([item for item in value if isinstance(item, str)], at, reading)
        return items if fits and UNREADABLE not in items else UNREADABLE

    def _check_members(self, members: list[str], at: Place, reading: Reading) -> None:
        counts = Counter(members)
        if repeated := [member for member, count in counts.items() if count > 1]:
            message = f"The list repeats {quote_all(repeated)}."
            reading.report("SCHEMA.SET_DUPLICATE", at, message, "Keep one of each.")
        if self.order is Mark.SET and (ordered := sorted(counts, key=canonical_json)) != list(counts):
            repair = f"Write them in this order: {quote_all(ordered, most=100)}."
            reading.report("SCHEMA.SET_UNSORTED", at, "The members of this set are out of order.", repair)


@dataclass
class MapOf(Shape):
    takes = "an object"
    key: Shape
    member: Shape
    meta: Meta
    stars: Mapping[str, Shape]

    def convert(self, value: dict[str, Any], at: Place, reading: Reading) -> Any:
        readable = _length_fits(value, "key", self.meta, at, reading)
        members = {}
        for key, member in value.items():
            place = (*at, key)
            if key not in self.stars and self.key.read(key, place, reading) is UNREADABLE:
                readable = False
            members[key] = self.stars.get(key, self.member).read(member, place, reading)
        return members if readable and UNREADABLE not in members.values() else UNREADABLE


@dataclass
class Either(Shape):
    """Alternatives that differ in JSON type, so that the value picks one and only its faults are told."""

    options: list[Shape]

    def accepts(self, found: str) -> bool:
        return any(option.accepts(found) for option in self.options)

    def describe(self) -> str:
        return ", or ".join(option.describe() for option in self.options)

    def convert(self, value: Any, at: Place, reading: Reading) -> Any:
        found = json_type(value)
        return next(option for option in self.options if option.accepts(found)).convert(value, at, reading)


def _length_fits(value: Sized, unit: str, meta: Meta, at: Place, reading: Reading) -> bool:
    if meta.min_length and len(value) < meta.min_length:
        message, repair = "This is empty.", f"Write at least {counted(meta.min_length, unit)}."
    elif meta.max_length and len(value) > meta.max_length:
        message, repair = f"This has {counted(len(value), unit)}.", f"Keep at most {meta.max_length}."
    else:
        return True
    reading.report("SCHEMA.VALUE_INVALID", at, message, repair)
    return False
