"""Shapes for records, and the way from an annotation of the typed model to its shape."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import UNSET, Meta, UnsetType

from assay.protocol.findings import Place, quote, quote_all
from assay.protocol.model.base import KeyOf, Mark, Record, Star
from assay.protocol.shapes import (
    UNREADABLE,
    Anything,
    Choice,
    Either,
    Flag,
    ListOf,
    MapOf,
    Null,
    Number,
    Reading,
    Shape,
    Text,
)

_T = TypeVar("_T")
_SELECTORS = ("kind", "generator")


@dataclass(frozen=True)
class _Field:
    shape: Shape
    required: bool
    absent_only: bool


@dataclass
class RecordOf(Shape):
    takes = "an object"
    record: type[Record]

    @cached_property
    def fields(self) -> dict[str, _Field]:
        """Built on first use, since a graph holds graphs."""
        tag = self.record.__struct_config__.tag
        fields = {} if tag is None else {"kind": _Field(Choice((tag,)), True, False)}
        for info in msgspec.structs.fields(self.record):
            absent_only = info.default is UNSET and not self.record.max_keys
            fields[info.name] = _Field(shape_of(info.type), info.required, absent_only)
        return fields

    @cached_property
    def required(self) -> list[str]:
        return [key for key, field in self.fields.items() if field.required]

    def describe(self) -> str:
        return f"an object with {quote_all(self.required)}" if self.required else self.takes

    def convert(self, value: dict[str, Any], at: Place, reading: Reading) -> Any:
        if self.record.plain:
            # msgspec is far faster, and stops at the first fault. It only ever decides "sound".
            with suppress(msgspec.ValidationError, OverflowError):
                return msgspec.convert(value, self.record)
        has_right_keys = self.check_keys(value, at, reading)
        members = self.read_members(value, at, reading)
        if not has_right_keys or UNREADABLE in members.values():
            return UNREADABLE
        if self.record.__struct_config__.tag is not None:
            del members["kind"]
        return self.record(**members)

    def read_members(self, value: dict[str, Any], at: Place, reading: Reading) -> dict[str, Any]:
        members = {}
        for key, member in value.items():
            if (field := self.fields.get(key)) is None:
                continue
            if field.absent_only and (member is None or (member == [] and isinstance(field.shape, ListOf))):
                message = f"{quote(key)} has no empty form."
                members[key] = reading.report("SCHEMA.ABSENT_ONLY", (*at, key), message, "Leave the key out.")
            else:
                members[key] = field.shape.read(member, (*at, key), reading)
        return members

    def check_keys(self, value: dict[str, Any], at: Place, reading: Reading) -> bool:
        missing = [key for key in self.required if key not in value]
        unknown = [key for key in value if key not in self.fields]
        for key in unknown:
            meant = reading.speller.closest(key, [known for known in self.fields if known not in value])
            _report_unknown(key, meant, list(self.fields), at, reading)
            # A mistyped key is one fault, not also a missing one.
            missing = [known for known in missing if known != meant]
        for key in missing:
            repair = f"Add {quote(key)}: {self.fields[key].shape.describe()}."
            reading.report("SCHEMA.KEY_MISSING", at, f"The required key {quote(key)} is missing.", repair)
        return not missing and not unknown and self._check_key_count(value, at, reading)

    def _check_key_count(self, value: dict[str, Any], at: Place, reading: Reading) -> bool:
        if len(value) < self.record.min_keys:
            repair = f"Add one of {quote_all(self.fields)}."
            reading.report("SCHEMA.KEY_MISSING", at, "The object is empty.", repair)
        elif self.record.max_keys and len(value) > self.record.max_keys:
            message = f"The keys {quote_all(value)} exclude each other."
            reading.report("SCHEMA.KEY_CONFLICT", at, message, "Keep one of them.")
        else:
            return True
        return False

    def selected_by(self, key: str) -> tuple[Any, ...]:
        shape = self.fields[key].shape if key in self.fields else None
        return shape.options if isinstance(shape, Choice) else ()


@dataclass
class OneOfRecords(Shape):
    """Picks the record that the author meant, by its kind or else by its keys, and tells only its faults."""

    takes = "an object"
    options: Sequence[RecordOf]

    def convert(self, value: dict[str, Any], at: Place, reading: Reading) -> Any:
        options = self.options
        for key in _SELECTORS:
            choices = tuple(dict.fromkeys(name for option in options for name in option.selected_by(key)))
            if choices and key in value:
                if Choice(choices).read(value[key], (*at, key), reading) is UNREADABLE:
                    return UNREADABLE
                options = [option for option in options if value[key] in option.selected_by(key)]
            elif len(options) > 1 and all(option.selected_by(key) for option in options):
                return self._report_no_selector(key, choices, value, at, reading)
        shared_keys = [len(value.keys() & option.fields.keys()) for option in options]
        if max(shared_keys):
            return options[shared_keys.index(max(shared_keys))].convert(value, at, reading)
        return self._report_no_match(value, at, reading)

    @staticmethod
    def _report_no_selector(
        key: str, choices: tuple[str, ...], value: dict[str, Any], at: Place, reading: Reading
    ) -> object:
        if mistyped := reading.speller.closest(key, value):
            return _report_unknown(mistyped, key, [key], at, reading)
        repair = f"Add {quote(key)}: {Choice(choices).describe()}."
        return reading.report("SCHEMA.KEY_MISSING", at, f"The required key {quote(key)} is missing.", repair)

    def _report_no_match(self, value: dict[str, Any], at: Place, reading: Reading) -> object:
        for option in self.options:
            if any(reading.speller.closest(key, option.fields) for key in value):
                return option.convert(value, at, reading)
        repair = f"Write {', or '.join(option.describe() for option in self.options)}."
        return reading.report("SCHEMA.KEY_MISSING", at, "The object has none of the keys it needs.", repair)


def _report_unknown(key: str, meant: str | None, known: list[str], at: Place, reading: Reading) -> object:
    repair = f"Did you mean {quote(meant)}?" if meant else f"Remove it. The keys are {quote_all(known, 30)}."
    return reading.report("SCHEMA.KEY_UNKNOWN", (*at, key), f"{quote(key)} is not a key here.", repair)


@cache
def record_shape(record: type[Record]) -> RecordOf:
    return RecordOf(record)


def shape_of(annotation: Any, marks: Sequence[object] = ()) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    meta = _first(Meta, marks) or Meta()
    if origin is Annotated:
        return shape_of(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return _union_shape(arguments)
    if origin is Literal:
        return Choice(arguments)
    if origin is list:
        return ListOf(shape_of(arguments[0]), meta, _first(Mark, marks))
    if origin is dict:
        star = _first(Star, marks)
        stars = dict.fromkeys(star.keys, record_shape(star.record)) if star else {}
        return MapOf(shape_of(arguments[0]), shape_of(arguments[1]), meta, stars)
    if annotation is str:
        reference = _first(KeyOf, marks)
        return Text(meta, reference.section if reference else None, Mark.SECRET in marks)
    if annotation in (int, float):
        return Number(meta, whole=annotation is int)
    return {Any: Anything(), NoneType: Null(), bool: Flag()}.get(annotation) or record_shape(annotation)


def _union_shape(members: Sequence[Any]) -> Shape:
    # Beside float, int only tells msgspec to keep a whole number exact, which Number does anyway.
    dropped = (UnsetType, int) if float in members else (UnsetType,)
    shapes = [shape_of(member) for member in members if member not in dropped]
    records = [shape for shape in shapes if isinstance(shape, RecordOf)]
    if len(records) > 1:
        shapes = [*(shape for shape in shapes if not isinstance(shape, RecordOf)), OneOfRecords(records)]
    return shapes[0] if len(shapes) == 1 else Either(shapes)


def _first(kind: type[_T], marks: Sequence[object]) -> _T | None:
    return next((mark for mark in marks if isinstance(mark, kind)), None)
