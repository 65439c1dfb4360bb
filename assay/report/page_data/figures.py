"""Numbers as the page's JSON holds them. `assets/format.js` reads them back."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

Figure = float | str | None


def figure(value: float | None, digits: int = 4) -> Figure:
    """Short, since a page can hold a million. JSON has no infinity, so those are "+", "-" and "nan"."""
    if value is None or math.isfinite(value):
        return value and float(f"{value:.{digits}g}")
    return "nan" if math.isnan(value) else "+" if value > 0 else "-"


def series(values: Iterable[float | None], digits: int) -> str:
    """With commas between. One that repeats the last is left empty, as on most nights, and None is "?"."""
    words, last = [], object()
    for value in values:
        words.append("" if value == last else _word(value, digits))
        last = value
    return ",".join(words)


def _word(value: float | None, digits: int) -> str:
    if value is None:
        return "?"
    return f"{value:.{digits}g}".replace("e+0", "e") if math.isfinite(value) else str(figure(value))


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None or empty."""
    return {key: value for key, value in fields.items() if value not in (None, "", (), [], {})}
