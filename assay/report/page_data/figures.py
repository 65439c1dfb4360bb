"""Numbers as the page's JSON holds them. `assets/format.js` reads them back."""

import math
from collections.abc import Mapping
from typing import Any

Figure = float | str | None


def figure(value: float | None, digits: int = 4) -> Figure:
    """Short, since a page can hold a million. JSON has no infinity, so those are "+", "-" and "nan"."""
    if value is None or math.isfinite(value):
        return value and float(f"{value:.{digits}g}")
    return "nan" if math.isnan(value) else "+" if value > 0 else "-"


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None or empty."""
    return {key: value for key, value in fields.items() if value not in (None, "", (), [], {})}
