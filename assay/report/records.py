"""What `assay report` says. These records are public: fields may be added, never changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from assay.fidelity.history.causes import group_by_event
from assay.fidelity.results import Cause, ModelResult, Provenance, Reason, Regression, Run, Status

ReportVerdict = Literal["good", "bad", "unknown"]

_UNSAID: dict[str, Any] = {
    **dict.fromkeys(("model_digest", "contract_digest", "revision_digest", "workload", "digests", "name")),
    "files": {},
    "probes_left_out": {},
    "properties": {},
    "replays": (),
    "provenance": Provenance(),
}
_EXIT_CODES: dict[ReportVerdict, int] = {"bad": 1, "unknown": 2, "good": 0}
VERDICTS = list(_EXIT_CODES)
"""Worst first."""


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


class FleetSummary(Struct, frozen=True, kw_only=True):
    """How another fleet of the store stands after its latest run."""

    fleet: str
    run_id: str
    verdict: ReportVerdict
    regressions: int = 0
    """Those that nobody has accepted."""
    bad_models: int = 0
    """Those that are `invalid`, `error` or `fail`."""
    other_bad_models: int = 0
    """Those of them that are not among the regressions."""


class AlreadyBad(Struct, frozen=True, kw_only=True):
    """A model that the fleet's last night found as bad."""

    model: str
    status: str
    """Its status, or `missing`."""
    message: str
    regression: Regression | None = None


class Change(Struct, frozen=True, kw_only=True):
    """A model that the gate ran."""

    model: str
    reason: Reason
    sqnr_db: float | None = None
    """Of its worst output against the accepted one. None if no output could be compared."""
    slowdown: float | None = None
    """The work of a call, over that of the accepted model on the accepted runtime."""
    is_retrained: bool = False
    """Its outputs have changed and its labels show it to be no worse, so it has no `sqnr_db`."""


class Gate(Struct, frozen=True, kw_only=True):
    """What a checkout, or another runtime, changes since the fleet's last night."""

    worse: tuple[str, ...] = ()
    """The models for which the gate fails."""
    already_bad: tuple[AlreadyBad, ...] = ()
    changes: tuple[Change, ...] = ()
    only: tuple[str, ...] = ()
    last_runtime_version: str = ""
    is_runtime: bool = False
    """It tried another runtime than the last night's, and so ran every model."""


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
    other_fleets: tuple[FleetSummary, ...] = ()
    """Worst first."""
    whole_store: bool = False
    """Whether those count for the verdict, as they do unless a run or a fleet was named."""
    gate: Gate | None = None
    """If the gate made it. Its `regressions` are then those that the change brought."""

    @property
    def already_bad(self) -> dict[str, AlreadyBad]:
        """By id, the models that do not count for a gate's verdict."""
        return {one.model: one for one in self.gate.already_bad} if self.gate else {}

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]


def report_of(run: Run, **more: Any) -> Report:
    """`more` has the report's own fields, but for the two that follow from the rest."""
    gate: Gate | None = more.get("gate")
    unjudged = [one for one in run.models if one.outside_fault] if gate else unjudged_models(run)
    causes = (Unjudged(model=one.model, message=one.message) for one in unjudged)
    more["unjudged"] = (*causes, *more.get("unjudged", ()))
    verdicts: set[ReportVerdict] = {
        verdict_of(run) if gate is None else "bad" if gate.worse else "good",
        "unknown" if more.get("unread_runs") or more["unjudged"] else "good",
    }
    verdicts |= {other.verdict for other in more["other_fleets"]} if more.get("whole_store") else set()
    return Report(
        **asdict(run), verdict=min(verdicts, key=VERDICTS.index), events=events_of(run.regressions), **more
    )


def summarised(result: ModelResult) -> ModelResult:
    """Without the values, digests and costs that no table, Markdown, message or exit code rests on."""
    may_not_have_run = result.status in (Status.UNSUPPORTED, Status.SKIPPED)
    return replace(
        result,
        examples=tuple(one for one in result.examples if one.outputs)[:1] if may_not_have_run else (),
        cost=result.cost if result.cost and result.cost.increase else None,
        **_UNSAID,
    )


def unjudged_models(run: Run) -> list[ModelResult]:
    """Those that met an outside fault; or all, on a night in which none ran."""
    return [one for one in run.models if one.outside_fault] or (
        list(run.models) if run.exit_code == 2 else []
    )


def verdict_of(run: Run) -> ReportVerdict:
    return next(verdict for verdict, code in _EXIT_CODES.items() if code == run.exit_code)


def count_bad(run: Run) -> int:
    """The models that are bad in themselves, whatever their history."""
    return sum(model.status.is_bad and model.status is not Status.REGRESSED for model in run.models)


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
