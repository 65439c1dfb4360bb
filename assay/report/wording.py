"""The sentences that every form of a report shares. They are plain text: each form does its own escaping."""

import shlex
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from assay.fidelity.history.agreements import MOST_DB
from assay.fidelity.results import (
    BaselineResult,
    Placement,
    Reason,
    RegressionKind,
    Run,
    Status,
    TargetResult,
)
from assay.report import groups
from assay.report.baseline_figures import worst_agreement
from assay.report.records import (
    AcceptedRegression,
    Change,
    Event,
    FleetSummary,
    Gate,
    Report,
    unjudged_models,
)
from assay.text import counted, some

KINDS: dict[RegressionKind, str] = {
    "missing": "missing",
    "status": "worse status",
    "drift": "output drift",
    "fidelity": "lower fidelity",
    "cost": "higher cost",
}
SQNR = "SQNR is the signal over the error, in decibels: 20 dB is an error of 10%, and 40 dB one of 1%."
GONE = "It is no longer in the source."
ALREADY_BAD = "Already bad, so not blocking"
CHANGE_COLUMNS = ("Model", "Status", "Why it ran", "Against accepted outputs", "Time")
_MOST_FLEETS = 5
_NOTICEABLE_SHARE = 0.1
_REASONS: dict[Reason, str] = {
    "new": "it is new",
    "model": "its file changed",
    "samples": "its samples changed",
    "baseline": "its baseline changed",
    "settings": "its settings changed",
    "runtime": "another runtime",
    "full": "--full",
}


class Judged(Protocol):
    @property
    def status(self) -> Status: ...
    @property
    def message(self) -> str: ...
    @property
    def compared(self) -> bool: ...


class Phrase(NamedTuple):
    text: str
    groups: tuple[str, ...] = ()
    """Those whose models it counts, if it counts any."""


def headline(report: Report) -> str:
    return "".join(phrase.text for phrase in headline_phrases(report))


def headline_phrases(report: Report) -> list[Phrase]:
    own = _headline_of_gate(report, report.gate) if report.gate else _headline_of_run(report)
    others = Counter(other.verdict for other in report.other_fleets if report.whole_store)
    if others["bad"]:
        return [*own, Phrase(f" here, and {counted(others['bad'], 'other fleet')} with a bad verdict")]
    if others["unknown"]:
        return [*own, Phrase(f" here, and {counted(others['unknown'], 'other fleet')} with no verdict")]
    return own


def _headline_of_run(report: Report) -> list[Phrase]:
    found = _faults(len(report.regressions), groups.count_other_bad(groups.groups_of(report)))
    if report.unread_runs:
        lead = "The latest run cannot be read"
        return [Phrase(f"{lead}; the one before has "), *found] if found else [Phrase(lead)]
    if report.unjudged and not found:
        return [Phrase(_lack_of_verdict(report, {one.model for one in report.unjudged}), (groups.UNJUDGED,))]
    return found or [Phrase("No regression and no bad model")]


def _headline_of_gate(report: Report, gate: Gate) -> list[Phrase]:
    subject = f"ONNX Runtime {report.runtime_version}" if gate.is_runtime else "This change"
    if gate.worse:
        return [
            Phrase(f"{subject} makes "),
            Phrase(f"{counted(len(gate.worse), 'model')} worse", (groups.WORSE,)),
        ]
    if report.unjudged:
        return [Phrase(f"{counted(len(report.unjudged), 'model')} could not be judged", (groups.UNJUDGED,))]
    return [Phrase(f"{subject} makes no model worse")]


def _lines_of_gate(report: Report, gate: Gate) -> list[str]:
    ran = f"{len(gate.changes):,} of {counted(len(groups.groups_of(report)), 'model')} ran"
    lines = [f"{ran}, against the accepted results of the fleet {report.fleet}. The store is as it was."]
    if gate.is_runtime:
        unmoved = counted(len(gate.changes) - len(change_rows(report)), "model")
        lines.append(
            f"Its last night ran on ONNX Runtime {gate.last_runtime_version}. "
            f"The outputs and the time of {unmoved} are as they were."
        )
    if gate.only:
        lines.append(f"It covers only {some(gate.only)}, and the variants of what changed there.")
    return lines


def what_ran(report: Report) -> Report:
    """A gate says nothing more of the models that the change has not touched."""
    if report.gate is None:
        return report
    return replace(report, models=tuple(one for one in report.models if not one.cached))


def change_rows(report: Report, *, with_unmoved: bool = False) -> list[tuple[str, str, str, str, str]]:
    """The models that the gate ran, but for those to which another runtime makes no difference."""
    statuses = {one.model: one.status for one in report.models}
    return [
        (one.model, statuses[one.model], _REASONS[one.reason], _movement(one), _time_of(one))
        for one in (report.gate.changes if report.gate else ())
        if with_unmoved or not (_is_unmoved(one) and statuses[one.model] is Status.PASS)
    ]


def _movement(change: Change) -> str:
    if change.sqnr_db is None:
        return "no worse on its labels" if change.is_retrained else "not compared"
    if change.sqnr_db <= -MOST_DB:
        return "unlike them"
    return "equal" if change.sqnr_db >= MOST_DB else f"{change.sqnr_db:.1f} dB"


def _is_unmoved(change: Change) -> bool:
    is_as_fast = abs((change.slowdown or 1) - 1) < _NOTICEABLE_SHARE
    return change.reason == "runtime" and (change.sqnr_db or 0) >= MOST_DB and is_as_fast


def _time_of(change: Change) -> str:
    return f"{change.slowdown:.2f} times" if change.slowdown else ""


def _lack_of_verdict(run: Run, unjudged: Collection[str]) -> str:
    if all(
        one.status in (Status.UNSUPPORTED, Status.SKIPPED) and not one.outside_fault for one in run.models
    ):
        return "No model ran"
    return f"{counted(len(unjudged), 'model')} could not be judged"


def shows_sqnr(run: Run) -> bool:
    """Whether a summary of it is likely to state one."""
    has_variants = any(one.baseline for one in run.models)
    return has_variants or any(one.kind in ("drift", "fidelity") for one in run.regressions)


def why_incomplete(run: Run) -> str:
    """For a night that leaves models unjudged."""
    unjudged = unjudged_models(run)
    lead = _lack_of_verdict(run, [one.model for one in unjudged])
    return f"{lead}. {unjudged[0].model}: {unjudged[0].message}"


def why_no_verdict(report: Report) -> str:
    causes = report.damaged if report.unread_runs else unjudged_lines(report) or caveats(report)
    return " ".join([f"{headline(report)}, so there is no verdict.", *causes[:1]])


def _faults(regressions: int, other_bad_models: int) -> list[Phrase]:
    """No model counts twice."""
    regressed = Phrase(counted(regressions, "regression"), (groups.REGRESSED,))
    bad = Phrase(
        counted(other_bad_models, "other bad model" if regressions else "bad model"), groups.OTHER_BAD
    )
    if regressions and other_bad_models:
        return [regressed, Phrase(" and "), bad]
    return [regressed] if regressions else [bad] if other_bad_models else []


def fleet_line(other: FleetSummary) -> str:
    """For one that is not good."""
    found = "".join(one.text for one in _faults(other.regressions, other.other_bad_models)) or "no verdict"
    return f"The fleet {other.fleet} has {found}. See `assay report --fleet {shlex.quote(other.fleet)}`."


def _fleet_lines(report: Report) -> list[str]:
    """A line for each other fleet that is not good, and one for all that are."""
    lines = [fleet_line(other) for other in report.other_fleets if other.verdict != "good"]
    if len(lines) > _MOST_FLEETS:
        lines[_MOST_FLEETS:] = [
            f"{counted(len(lines) - _MOST_FLEETS, 'more fleet')} like those, in the JSON."
        ]
    good = [other.fleet for other in report.other_fleets if other.verdict == "good"]
    return [*lines, f"Other fleets of the store that are good: {some(good)}."] if good else lines


def caveats(report: Report) -> list[str]:
    """How this report differs from what the latest nightly said."""
    lines = _lines_of_gate(report, report.gate) if report.gate else _fleet_lines(report)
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


def totals(run: Run) -> str:
    tally = groups.tally(groups.groups_of(run))
    numbers = ", ".join(f"{number:,} {group}" for group, number in tally.items())
    return f"{counted(tally.total(), 'model')}: {numbers}"


def why(model: Judged) -> str:
    if model.status is not Status.PASS:
        return model.message
    # Only a regression that someone has accepted leaves these beside a pass.
    if getattr(model, "drift", ""):
        return "Runs; its drift was accepted."
    if (baseline := getattr(model, "baseline", None)) and baseline.decline:
        return "Runs; it is further from its baseline, and that was accepted."
    if any(target.decline for target in getattr(model, "targets", ())):
        return "Runs; a target is further from the CPU, and that was accepted."
    if (cost := getattr(model, "cost", None)) and cost.increase:
        return "Runs; it costs more, and that was accepted."
    if on_data := [one.verdict.message for one in getattr(model, "evaluations", ()) if one.verdict]:
        retrained = ["Its outputs have changed, and its labels show it to be no worse."] * getattr(
            model, "is_retrained", False
        )
        return " ".join([*retrained, *on_data])
    if baseline and (model.compared or baseline.is_earlier_version):
        return against_baseline(baseline)
    return "Agrees with its references." if model.compared else "Runs and is finite; no reference to compare."


def figure_of(compared: BaselineResult | TargetResult) -> str:
    if (worst := worst_agreement(compared.agreements)) is None or worst.value <= -MOST_DB:
        return "not comparable"
    if worst.metric == "mismatch_fraction":
        return f"{worst.value:.1%} unequal"
    return "equal" if worst.value >= MOST_DB else f"{worst.value:.1f} dB"


def against_baseline(baseline: BaselineResult) -> str:
    other = "its earlier version" if baseline.is_earlier_version else "its baseline"
    layers = f" {counted(baseline.layers, 'layer')} held to their precision." if baseline.layers > 1 else ""
    return f"Against {other} {baseline.model}: {figure_of(baseline)}.{layers}"


def variants_of(run: Run) -> list[tuple[str, str, str, str]]:
    """Each model that has a baseline, with its status, that baseline and its figure. Worst first."""
    return [
        (one.model, one.status, one.baseline.model, figure_of(one.baseline))
        for one in run.models
        if one.baseline
    ]


def fallbacks(placement: Placement | None) -> str:
    if placement is None:
        return ""
    operators = some(f"{count:,} {name}" for name, count in placement.cpu_operators.items())
    kept = placement.nodes - sum(placement.cpu_operators.values())
    ran = f"{kept:,} of {counted(placement.nodes, 'node')} ran on {placement.provider}"
    return f"{ran}; on the CPU, {operators}." if operators else f"{ran}."


def target_line(target: TargetResult) -> str:
    runtime = " in ".join(filter(None, [target.runtime, target.precision]))
    figure = f"{figure_of(target)} against the CPU" if target.agreements else ""
    parts = [
        f"{target.name} ({runtime}):" if runtime else f"{target.name}:",
        f"{target.status}, {figure}." if figure else f"{target.status}.",
        target.decline or target.message,
        fallbacks(target.placement),
    ]
    return " ".join(filter(None, parts))


def warnings_of(run: Run) -> list[str]:
    return [*run.warnings, *(f"{model.model}: {line}" for model in run.models for line in model.warnings)]


def unjudged_lines(report: Report) -> list[str]:
    return [f"{note.model}: {note.message}" for note in report.unjudged]


def already_bad_lines(report: Report) -> list[str]:
    return [f"{one.model} ({one.status}): {one.message}" for one in report.already_bad.values()]


def title_of(event: Event) -> str:
    """For an event with several models."""
    return f"{counted(len(event.models), 'model')}, after {event.event}"


def age_of(event: Event, report: Report) -> str:
    """Empty where regressions are against another run, and so have no age."""
    return (
        ""
        if report.against or report.gate
        else "new"
        if event.since == report.run_id
        else f"since {event.since}"
    )


def signature(accepted: AcceptedRegression) -> str:
    reason = f": {accepted.reason}" if accepted.reason else ""
    return f"Accepted by {accepted.by} on {moment(accepted.accepted_at)}{reason}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
