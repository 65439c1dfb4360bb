"""The sentences that every form of a report shares. They are plain text: each form does its own escaping."""

from collections import Counter
from datetime import UTC, datetime
from typing import Protocol

from assay.fidelity.results import ModelResult, Placement, Run, TargetResult
from assay.fidelity.verdicts import Status
from assay.report.records import AcceptedRegression, Event, Report
from assay.text import counted, some

UNCOMPARED = "pass with nothing to compare"


class Judged(Protocol):
    @property
    def status(self) -> Status: ...
    @property
    def message(self) -> str: ...
    @property
    def compared(self) -> bool: ...


def headline(report: Report) -> str:
    bad = sum(model.status.is_bad for model in report.models)
    counts = {"regression": len(report.regressions), "bad model": bad}
    found = " and ".join(counted(number, noun) for noun, number in counts.items() if number)
    if report.unread_runs:
        return "The latest run cannot be read" + (f"; the one before has {found}" if found else "")
    if report.unjudged and not found:
        return f"{counted(len({note.model for note in report.unjudged}), 'model')} could not be judged"
    return found or "No regression and no bad model"


def caveats(report: Report) -> list[str]:
    """How this report differs from what the latest nightly said."""
    lines = []
    if report.unread_runs:
        lines.append(
            f"This is the earlier run {report.run_id}. It says nothing of {some(report.unread_runs)}: "
            "restore the manifest, or run the nightly again."
        )
    if report.against:
        lines.append(f"Compared with the run {report.against}, in place of the accepted results.")
    if report.rejudged:
        lines.append("Judged again by other limits, from what the run stored. No model was run.")
    return lines


def kind_of(model: ModelResult) -> str:
    return UNCOMPARED if model.status is Status.PASS and not model.compared else model.status


def tally(run: Run) -> Counter[str]:
    """Worst first."""
    return Counter(map(kind_of, sorted(run.models, key=lambda one: (one.status.rank, not one.compared))))


def totals(run: Run) -> str:
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in tally(run).items())
    return f"{counted(len(run.models), 'model')}: {kinds}"


def why(model: Judged) -> str:
    if model.status is not Status.PASS:
        return model.message
    if getattr(model, "drift", ""):
        return "Runs, but has drifted; see its regression."
    if (baseline := getattr(model, "baseline", None)) and baseline.decline:
        return "Runs, but is further from its baseline; see its regression."
    if any(target.decline for target in getattr(model, "targets", ())):
        return "Runs, but a target is further from the CPU; see its regression."
    return "Agrees with its references." if model.compared else "Runs and is finite; no reference to compare."


def fallbacks(placement: Placement | None) -> str:
    if placement is None:
        return ""
    operators = some(f"{count:,} {name}" for name, count in placement.cpu_operators.items())
    kept = placement.nodes - sum(placement.cpu_operators.values())
    ran = f"{kept:,} of {counted(placement.nodes, 'node')} ran on {placement.provider}"
    return f"{ran}; on the CPU, {operators}." if operators else f"{ran}."


def target_line(target: TargetResult) -> str:
    parts = [
        f"{target.name}: {target.status}.",
        target.decline or target.message,
        fallbacks(target.placement),
    ]
    return " ".join(filter(None, parts))


def warnings_of(run: Run) -> list[str]:
    return [*run.warnings, *(f"{model.model}: {line}" for model in run.models for line in model.warnings)]


def unjudged_lines(report: Report) -> list[str]:
    return [f"{note.model}: {note.message}" for note in report.unjudged]


def title_of(event: Event) -> str:
    """For an event with several models."""
    return f"{counted(len(event.models), 'model')}, after {event.event}"


def age_of(event: Event, report: Report) -> str:
    """Empty where regressions are against another run, and so have no age."""
    return "" if report.against else "new" if event.since == report.run_id else f"since {event.since}"


def signature(accepted: AcceptedRegression) -> str:
    reason = f": {accepted.reason}" if accepted.reason else ""
    return f"Accepted by {accepted.by} on {moment(accepted.accepted_at)}{reason}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
