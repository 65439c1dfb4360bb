"""What `assay report` says. These records are public: fields may be added, never changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from assay.fidelity.events import group_by_event
from assay.fidelity.results import Cause, Regression, Run

ReportVerdict = Literal["good", "bad", "unknown"]


class Event(Struct, frozen=True, kw_only=True):
    """One change, and the models that regressed with it."""

    cause: Cause
    event: str
    since: str
    models: tuple[str, ...]


class AcceptedRegression(Struct, frozen=True, kw_only=True):
    regression: Regression
    by: str
    reason: str
    accepted_at: datetime


class Unjudged(Struct, frozen=True, kw_only=True):
    """A question about a model that the store cannot answer."""

    model: str
    message: str


class Report(Run, frozen=True, kw_only=True):
    """A run as it stands now. Its `regressions` are those that nobody has accepted."""

    verdict: ReportVerdict
    events: tuple[Event, ...] = ()
    accepted: tuple[AcceptedRegression, ...] = ()
    against: str | None = None
    """The run that stands in for the accepted results."""
    rejudged: bool = False
    """Whether other limits than the run's own were given."""
    unjudged: tuple[Unjudged, ...] = ()
    damaged: tuple[str, ...] = ()
    """A sentence for each file of the store that could not be read."""
    unread_runs: tuple[str, ...] = ()
    """Newer runs that would have been reported, could they be read."""
    trend_runs: tuple[str, ...] = ()
    store: str = ""
    written: dict[str, str] = field(default_factory=dict)
    """The paths of the files written, by form."""


def report_of(run: Run, **more: Any) -> Report:
    """`more` has the report's own fields, but for the two that follow from the rest."""
    has_gaps = more.get("unread_runs") or more.get("unjudged")
    return Report(
        **asdict(run),
        verdict="bad" if run.is_bad else "unknown" if has_gaps else "good",
        events=events_of(run.regressions),
        **more,
    )


def events_of(regressions: Sequence[Regression]) -> tuple[Event, ...]:
    return tuple(
        Event(
            cause=group[0].cause,
            event=group[0].event,
            since=min(regression.since for regression in group),
            models=tuple(regression.model for regression in group),
        )
        for group in group_by_event(regressions)
    )
