"""What a check says about one place in a document."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Literal, TypeAlias

from assay.errors import InvalidModelError
from assay.text import storable

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a value."""
Severity: TypeAlias = Literal["error", "warning"]

_LONGEST_QUOTE = 140


@dataclass(frozen=True)
class Finding:
    """One fault: the rule that it breaks, its place as a JSON Pointer, its cause and its repair."""

    code: str
    severity: Severity
    pointer: str
    message: str
    repair: str

    def __str__(self) -> str:
        place = f" at {self.pointer}" if self.pointer else ""
        return f"{self.code}{place}: {self.message} {self.repair}"


class DocumentError(InvalidModelError):
    """A document cannot be read. The message gives the first cause, and `findings` gives them all."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        others = len(self.findings) - 1
        return str(self.findings[0]) + (f" ({others} more; `assay check` lists them.)" if others else "")


def error(code: str, at: Place, message: str, repair: str) -> Finding:
    return Finding(code, "error", pointer(at), message, repair)


def pointer(at: Place) -> str:
    return "".join("/" + storable(str(step)).replace("~", "~0").replace("/", "~1") for step in at)


def quote(value: str | float | None) -> str:
    """A scalar as JSON spells it, short enough for a message."""
    text = json.dumps(value[:_LONGEST_QUOTE] if isinstance(value, str) else value, ensure_ascii=False)
    return storable(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def quote_at(value: str | float | None, at: Place) -> str:
    """As the subject of a sentence. An attribute's elements may be trained values, and are never shown."""
    return "This value" if is_attribute_element(at) else quote(value)


def is_attribute_element(at: Place) -> bool:
    keys = [step for step in at if isinstance(step, str)]
    is_in_attribute = "attributes" in keys or "attribute_defaults" in keys
    return is_in_attribute and keys[-1] in ("value", "values", "real", "imaginary")


def quote_all(values: Collection[str], most: int = 12) -> str:
    listed = ", ".join(map(quote, islice(values, most)))
    return listed if len(values) <= most else f"{listed} and {len(values) - most} more"


class Speller:
    """Suggests the name that was meant. It tires, so that a document full of faults stays cheap."""

    def __init__(self) -> None:
        self._comparisons_left = 20_000

    def closest(self, name: str, known: Collection[str]) -> str | None:
        if len(known) > self._comparisons_left or len(name) > _LONGEST_QUOTE:
            return None
        self._comparisons_left -= len(known)
        folded = {candidate.lower(): candidate for candidate in known}
        matches: Iterable[str] = get_close_matches(name.lower(), folded, n=1, cutoff=0.7)
        return next((folded[match] for match in matches), None)

    def hint(self, name: str, known: Collection[str]) -> str:
        """A sentence to put before a repair, or nothing."""
        meant = self.closest(name, known)
        return "" if meant is None else f"Did you mean {quote(meant)}? "

    def name_one_of(self, name: str, known: Collection[str], otherwise: str) -> str:
        """The repair for a name that stands for nothing. `otherwise` is a phrase, such as "add that step"."""
        if not known:
            return f"{otherwise[0].upper()}{otherwise[1:]}."
        return f"{self.hint(name, known)}Name one of {quote_all(known, 6)}, or {otherwise}."
