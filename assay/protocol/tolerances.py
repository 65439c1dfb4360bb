"""Limits on metrics, and the protocol's text for them: `max_abs <= 1e-5 and cosine >= 0.999`."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from assay.errors import InvalidModelError
from assay.text import suggestion

METRICS = (
    "max_abs",
    "max_rel",
    "rmse",
    "cosine",
    "sqnr_db",
    "mismatch_fraction",
    "top1_agreement",
    "worst_row_cosine",
)

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_LIMIT = re.compile(
    rf"(?P<metric>\w+)\s*(?:\(\s*rtol\s*=\s*(?P<rtol>{_NUMBER})\s*,\s*atol\s*=\s*(?P<atol>{_NUMBER})\s*\))?"
    rf"\s*(?P<sign><=|>=)\s*(?P<bound>{_NUMBER})"
)


@dataclass(frozen=True)
class Closeness:
    """Two floats match when `|output - reference| <= atol + rtol * |reference|`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Limit:
    metric: str
    at_most: bool
    bound: float

    def allows(self, value: float) -> bool:
        """NaN meets no limit."""
        return value <= self.bound if self.at_most else value >= self.bound


@dataclass(frozen=True)
class Tolerance:
    limits: tuple[Limit, ...]
    closeness: Closeness | None = None
    """What `mismatch_fraction` counts as a match, when not the element type's default."""


def elementwise(closeness: Closeness) -> str:
    """The text of the tolerance that every element must be close."""
    return f"mismatch_fraction(rtol={closeness.rtol!r}, atol={closeness.atol!r}) <= 0"


def parts_of(text: str) -> list[str]:
    return re.split(r"\s+and\s+", text.strip().lower())


def parse_tolerance(text: str, known: Collection[str] = METRICS) -> Tolerance:
    limits, closeness = [], None
    for part in parts_of(text):
        found = _LIMIT.fullmatch(part)
        numbers = [float(one) for one in found.group("bound", "rtol", "atol") if one] if found else []
        if found is None or not all(map(math.isfinite, numbers)):
            raise InvalidModelError(
                f"The tolerance {text!r} cannot be read. "
                "Write METRIC <= X or METRIC >= X, and join several with 'and'."
            )
        metric = found["metric"]
        if metric not in known:
            plain = (
                one
                for one in known
                if not one.startswith("baseline_") and not one.endswith(("_low", "_high"))
            )
            advice = suggestion(metric, known) or f" The metrics are {', '.join(dict.fromkeys(plain))}."
            raise InvalidModelError(f"The tolerance {text!r} names the unknown metric {metric!r}.{advice}")
        if found["rtol"]:
            stated = Closeness(*numbers[1:])
            if metric != "mismatch_fraction" or closeness not in (None, stated):
                raise InvalidModelError(f"In {text!r}, only one mismatch_fraction can take rtol and atol.")
            closeness = stated
        limits.append(Limit(metric, found["sign"] == "<=", numbers[0]))
    return Tolerance(tuple(limits), closeness)
