"""What Assay concludes about an example or a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from assay.errors import AssayError, InvalidModelError, MissingValueError, UnsupportedModelError
from assay.outside_faults import raise_if_outside_fault


class Status(StrEnum):
    """Worst first."""

    INVALID = "invalid"
    ERROR = "error"
    FAIL = "fail"
    REGRESSED = "regressed"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    MEASURED = "measured"
    PASS = "pass"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return _RANKS[self]

    @property
    def is_bad(self) -> bool:
        return self.rank <= Status.REGRESSED.rank


_RANKS = {status: rank for rank, status in enumerate(Status)}
_OF_ERRORS = {
    InvalidModelError: Status.INVALID,
    UnsupportedModelError: Status.UNSUPPORTED,
    MissingValueError: Status.SKIPPED,
}


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""


@dataclass(frozen=True)
class Measurement:
    """One metric of one output. `limit` and `passed` are None when no limit applies to the metric."""

    example: str
    output: str
    comparison: str | None
    metric: str
    value: float
    limit: float | None = None
    passed: bool | None = None
    target: str | None = None
    """Of a `device` comparison, the name that the settings give its target."""


def verdict_for(error: AssayError) -> Verdict:
    """An outside fault is no verdict, and is raised."""
    raise_if_outside_fault(error)
    status = next((status for kind, status in _OF_ERRORS.items() if isinstance(error, kind)), Status.ERROR)
    return Verdict(status, str(error))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first of the worst verdicts, with a count of the others that are as bad."""
    first, *others = sorted(verdicts, key=lambda verdict: verdict.status.rank)
    alike = sum(other.status is first.status and other.message != first.message for other in others)
    return Verdict(first.status, f"{first.message} ({alike} more like it.)") if alike else first
