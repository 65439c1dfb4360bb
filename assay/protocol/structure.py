"""From parsed JSON to typed documents, with a SCHEMA finding for everything that does not fit.

A fault spoils only its own top-level section of a request. The others can still be checked, and code that
touches a spoiled one stops with UncheckableError instead of drawing a false conclusion from it.
"""

from typing import Any, NoReturn, TypeGuard

from assay.errors import InvalidModelError
from assay.protocol.findings import Place, quote
from assay.protocol.model.base import Record
from assay.protocol.model.graph import GraphDocument
from assay.protocol.model.request import Request
from assay.protocol.record_shapes import record_shape
from assay.protocol.shapes import UNREADABLE, Reading


class UncheckableError(InvalidModelError):
    """A part of the request cannot be used, for a reason that a finding already gives."""


class _Spoiled:
    def _stop(self, *_: object) -> NoReturn:
        raise UncheckableError("This part of the request has a fault in its structure.")

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = __eq__ = _stop


SPOILED: Any = _Spoiled()


class _DanglingTarget(dict[str, Any]):
    """A section that some reference misses. Rules may then follow references without a guard."""

    def __missing__(self, name: str) -> NoReturn:
        raise UncheckableError(f"{quote(name)} names nothing.")


def resembles(value: Any, document: type[Record]) -> TypeGuard[dict[str, Any]]:
    """Whether the value was meant as this kind of document, so that listing its faults would help."""
    shape = record_shape(document)
    if not isinstance(value, dict):
        return False
    present = sum(key in value for key in shape.required)
    return value.get("kind") in shape.selected_by("kind") or 2 * present > len(shape.required)


def read_graph(value: dict[str, Any], at: Place, reading: Reading) -> GraphDocument | None:
    document = record_shape(GraphDocument).read(value, at, reading)
    return None if document is UNREADABLE else document


def read_request(value: Any, reading: Reading) -> Request | None:
    """The request with defaults filled and "*" entries still in place. None if it is no request at all."""
    if not resembles(value, Request):
        repair = 'Give a workload.json, whose "kind" is "runlocal.workload". `assay import` makes one.'
        reading.report("SCHEMA.DOCUMENT_INVALID", (), "This JSON is not a workload request.", repair)
        return None
    shape = record_shape(Request)
    shape.check_keys(value, (), reading)
    sections = shape.read_members(value, (), reading)
    # Under a mistyped key may lie any section that seems absent.
    doubtful = shape.fields if value.keys() - shape.fields.keys() else shape.required
    sections = dict.fromkeys(doubtful, UNREADABLE) | sections
    for section in _check_references(value, sections, reading):
        if sections.get(section) is not UNREADABLE:
            sections[section] = _DanglingTarget(sections.get(section, {}))
    return Request(**{key: SPOILED if part is UNREADABLE else part for key, part in sections.items()})


def _check_references(written: dict[str, Any], sections: dict[str, Any], reading: Reading) -> set[str]:
    """Returns the sections that lack a name asked of them."""
    missed = set()
    for section, name, at in reading.references:
        names = written.get(section, None if section in sections else {})
        if isinstance(names, dict) and name not in names:
            missed.add(section)
            repair = reading.speller.name_one_of(name, names, "add that entry")
            message = f"{quote(section)} has no entry {quote(name)}."
            reading.report("SCHEMA.REFERENCE_NOT_FOUND", at, message, repair)
    return missed
