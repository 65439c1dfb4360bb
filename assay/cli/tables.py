"""What a person sees of a run, of a report on it and of one model: a short table, the bad models first."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

import assay
from assay.fidelity.cost.growth import in_brief
from assay.fidelity.evaluation.messages import in_full
from assay.fidelity.results import ModelResult, Run, Status
from assay.report import groups, wording
from assay.report.commands import accept_command
from assay.report.records import Report, report_of
from assay.report.wording import fallbacks, target_line, why
from assay.storage.backends.locations import open_backend
from assay.text import counted, one_line, some, storable

_MOST_ROWS, _MOST_EVENTS, _MOST_LINES, _MOST_WARNINGS = 20, 20, 10, 5
_MOST_ACCEPTED_AT_ONCE = 5
_GOOD_GROUPS = (Status.PASS, groups.UNCOMPARED, groups.ACCEPTED)
_WIDTH_OF_A_LOG = 160
_STYLES = {"good": "bold green", "bad": "bold red", "unknown": "bold yellow"}
_FORMS = {"html": "The page", "markdown": "Markdown", "junit": "JUnit"}


def show_report(report: Report) -> None:
    console = _console()
    for line in wording.caveats(report):
        console.print(Text(one_line(line), style="yellow"), soft_wrap=True)
    show_run(report, report.store)
    accepted = [f"{one.regression.model}: {wording.signature(one)}" for one in report.accepted]
    _show_few(console, "accepted", accepted, _MOST_LINES)
    _show_few(console, "not judged", wording.unjudged_lines(report), _MOST_LINES)
    _show_few(console, "damaged", report.damaged, _MOST_LINES)
    _show_verdict(console, report)


def show_gate(report: Report) -> None:
    console, run, already_bad = _console(), wording.what_ran(report), report.already_bad
    if rows := wording.change_rows(report):
        table = _table(*(Column(name, overflow="fold") for name in wording.CHANGE_COLUMNS))
        for model, status, *others in rows[:_MOST_ROWS]:
            table.add_row(_text(model), _status(Status(status)), *others)
        console.print(table)
    if len(rows) > _MOST_ROWS:
        console.print(f"... and {len(rows) - _MOST_ROWS:,} more that ran, in --json.")
    told = {*already_bad, *(one.model for one in report.regressions)}
    unwell = [f"{one.model}: {one.message}" for one in _not_passed(run) if one.model not in told]
    _show_few(console, "did not pass", unwell, _MOST_ROWS)
    _show_few(console, "warning", wording.warnings_of(run), _MOST_WARNINGS, noun="warning")
    _show_few(console, "already bad", wording.already_bad_lines(report), _MOST_LINES)
    _show_regressions(console, report)
    console.print()
    for line in wording.caveats(report):
        console.print(_text(line), soft_wrap=True)
    _show_verdict(console, report)


def _show_verdict(console: Console, report: Report) -> None:
    console.print(Text(f"\n{wording.headline(report)}.", style=_STYLES[report.verdict]))
    for form, path in report.written.items():
        console.print(Text(f"{_FORMS[form]}: {one_line(path)}"), soft_wrap=True)


def show_run(run: Run, store: str) -> None:
    console, grouped = _console(), groups.groups_of(run)
    results = {result.model: result for result in run.models}
    unwell = [model for model, group in grouped.items() if group not in _GOOD_GROUPS]
    listed = list(grouped) if len(grouped) <= _MOST_ROWS else unwell[:_MOST_ROWS]
    if listed:
        table = _table("Status", Column("Model", overflow="fold"), Column("Why", overflow="fold"))
        for model in listed:
            result = results.get(model)
            table.add_row(_standing(result, grouped[model]), _text(model), _text(_in_brief(result)))
        console.print(table)
    if (unlisted := len(unwell) - _MOST_ROWS) > 0:
        console.print(f"... and {unlisted:,} more that did not pass. --json lists every model.")
    _show_variants(console, run, [results[model] for model in listed if model in results])
    _show_few(console, "warning", wording.warnings_of(run), _MOST_WARNINGS, noun="warning")
    _show_regressions(console, run if isinstance(run, Report) else report_of(run, store=_in_full(store)))
    if wording.shows_sqnr(run):
        console.print(wording.SQNR, style="dim", soft_wrap=True)
    console.print(Text(f"\n{wording.totals(run)}", style="bold"), soft_wrap=True)
    where = f"Run {run.run_id}, ONNX Runtime {run.runtime_version} on {run.device}, is in {store}"
    if cached := sum(model.cached for model in run.models):
        console.print(f"{counted(cached, 'result')} reused, since nothing changed. --full runs every model.")
    if run.ledger and run.previous_run is None:
        first = f"This is the first night of the fleet {run.fleet}. Later nights are held to its results."
        console.print(_text(first), soft_wrap=True)
    _show_choice(console, run)
    console.print(_text(where), soft_wrap=True)


def show_model(outcome: "assay.ModelRun") -> None:
    console = _console()
    outputs: dict[tuple[str, str], dict[str, float]] = {}
    for row in (one for one in outcome.metrics if one.comparison != "labels"):
        output = f"{row.output} against float" if row.comparison == "baseline" else row.output
        output = f"{output} on {row.target}" if row.target else output
        outputs.setdefault((row.example, output), {})[row.metric] = row.value
    if outputs:
        table = _table(*(Column(name, overflow="fold") for name in ("Example", "Output", "Metrics")))
        for (example, output), metrics in outputs.items():
            figures = "  ".join(f"{metric}={value:.6g}" for metric, value in metrics.items())
            table.add_row(_text(example), _text(output), figures)
        console.print(table)
    for line in (line for one in outcome.evaluations for line in in_full(one)):
        console.print(_text(line), soft_wrap=True)
    if outcome.cost:
        console.print(f"It {in_brief(outcome.cost)}.", soft_wrap=True)
    _show_few(console, "warning", outcome.warnings, _MOST_WARNINGS, noun="warning")
    for line in filter(None, [fallbacks(outcome.placement), *map(target_line, outcome.targets)]):
        console.print(_text(line), soft_wrap=True)
    _show_choice(console, outcome)
    console.print(_status(outcome.status) + _text(f" {outcome.model}: {why(outcome)}"), soft_wrap=True)
    if outcome.recorded:
        console.print(f"Recorded as version {outcome.recorded}.")


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    return console


def _table(*columns: Column | str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _text(users_text: str) -> Text:
    return Text(one_line(users_text))


def _status(status: Status) -> Text:
    style = "bold red" if status.is_bad else "green" if status is Status.PASS else "yellow"
    return Text.assemble((status, style))


def _standing(result: ModelResult | None, group: str) -> Text:
    """Its status, and the group that the totals count it in if that is another."""
    status = _status(result.status) if result else Text("missing", style="bold red")
    return status if group in (status.plain, groups.UNCOMPARED) else status + Text(f", {group}")


def _in_brief(model: ModelResult | None) -> str:
    if model is None:
        return wording.GONE
    return "See its regression below." if model.status is Status.REGRESSED else why(model)


def _in_full(store: str) -> str:
    """As a command names it from any folder."""
    return storable(open_backend(store).location)


def _not_passed(run: Run) -> list[ModelResult]:
    return [model for model in run.models if model.status is not Status.PASS]


def _show_variants(console: Console, run: Run, listed: Sequence[ModelResult]) -> None:
    """Those whose row above does not have their figure."""
    told = {
        model.model
        for model in listed
        if model.baseline and why(model) == wording.against_baseline(model.baseline)
    }
    variants = (one for one in wording.variants_of(run) if one[0] not in told)
    lines = [f"{model} against {baseline}: {figure}" for model, _, baseline, figure in variants]
    _show_few(console, "variant", lines, _MOST_ROWS, noun="variant")


def _show_choice(console: Console, run: "Run | assay.ModelRun") -> None:
    if run.device_reason:
        console.print(_text(f"The device auto chose {run.device}. {run.device_reason}"), soft_wrap=True)


def _show_few(console: Console, label: str, lines: Sequence[str], most: int, noun: str = "") -> None:
    for line in lines[:most]:
        console.print(Text.assemble((f"{label}: ", "yellow"), _text(line)), soft_wrap=True)
    if (left := len(lines) - most) > 0:
        more = counted(left, f"more {noun}") if noun else f"{left:,} more"
        console.print(f"... and {more}, in --json.")


def _show_regressions(console: Console, report: Report) -> None:
    if not report.regressions:
        return
    events, by_model = report.events, {regression.model: regression for regression in report.regressions}
    console.print(Text(f"\n{counted(len(by_model), 'regression')}", style="bold red"))
    for event in events[:_MOST_EVENTS]:
        first = by_model[event.models[0]]
        age = "" if event.since == report.run_id else f", since {event.since}"
        if len(event.models) > 1:
            title = f"{wording.title_of(event)} (cause: {first.cause}{age})"
            lines = [some(event.models), f"For one, {first.model}: {first.message}"]
        else:
            title = f"{first.model}: {wording.KINDS[first.kind]} (cause: {first.cause}{age})"
            lines = [first.message]
        console.print(Text(one_line(title), style="bold"))
        for line in lines:
            console.print(Padding(_text(line), (0, 0, 0, 4), expand=False))
        is_whole = len(event.models) <= _MOST_ACCEPTED_AT_ONCE
        if command := accept_command(report, event.models if is_whole else event.models[:1]):
            which = "it" if len(event.models) == 1 else "them" if is_whole else "that one"
            # Unwrapped, so that it can be copied.
            console.print(Text.assemble((f"    To accept {which}: ", "dim"), command), soft_wrap=True)
    if len(events) > _MOST_EVENTS:
        console.print(f"... and {len(events) - _MOST_EVENTS:,} more. --json lists them all.")
