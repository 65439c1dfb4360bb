"""What a person sees of a run: progress on standard error, then a short table with the bad models first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from assay.cli.plain import one_line
from assay.cli.regressions import show_regressions
from assay.fidelity.verdicts import Status
from assay.report.wording import fallbacks, target_line, totals, warnings_of, why
from assay.text import counted

if TYPE_CHECKING:
    from assay import ModelResult, ModelRun, Run

_MOST_ROWS = 20
_MOST_WARNINGS = 5
_WIDTH_OF_A_LOG = 160


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar a stage on a terminal. In a log, a line for each tenth of a large stage."""
    console = Console(stderr=True)
    bars = Progress(
        "{task.description:9}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    tasks: dict[str, TaskID] = {}
    logged: dict[str, int] = {}

    def on_terminal(stage: str, done: int, total: int) -> None:
        if total:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

    def in_log(stage: str, done: int, total: int) -> None:
        if total and (done == total or done - logged.get(stage, 0) >= max(100, total // 10)):
            logged[stage] = done
            console.print(f"{stage}: {done:,} of {total:,}", highlight=False)

    if console.is_terminal:
        with bars:
            yield on_terminal
    else:
        yield in_log


def show_run(run: "Run", store: str) -> None:
    console = plain_console()
    rows = run.models if len(run.models) <= _MOST_ROWS else _not_passed(run)[:_MOST_ROWS]
    if rows:
        table = _table("Status", Column("Model", overflow="fold"), Column("Why", overflow="fold"))
        for model in rows:
            table.add_row(_status(model.status), _text(model.model), _text(_in_brief(model)))
        console.print(table)
    if (unlisted := len(_not_passed(run)) - _MOST_ROWS) > 0:
        console.print(f"... and {unlisted:,} more that did not pass. --json lists every model.")
    _show_warnings(console, warnings_of(run))
    show_regressions(console, run.regressions, run.run_id)
    console.print(Text(f"\n{totals(run)}", style="bold"))
    where = f"Run {run.run_id}, ONNX Runtime {run.runtime_version} on {run.device}, is in {store}"
    if cached := sum(model.cached for model in run.models):
        console.print(f"{counted(cached, 'result')} reused, since nothing changed. --full runs every model.")
    if run.ledger and run.previous_run is None:
        first = f"This is the first night of the fleet {run.fleet}. Later nights are held to its results."
        console.print(_text(first), soft_wrap=True)
    _show_choice(console, run)
    console.print(_text(where), soft_wrap=True)


def show_model(outcome: "ModelRun") -> None:
    console = plain_console()
    outputs: dict[tuple[str, str], dict[str, float]] = {}
    for row in outcome.metrics:
        output = f"{row.output} against float" if row.comparison == "baseline" else row.output
        output = f"{output} on {row.target}" if row.target else output
        outputs.setdefault((row.example, output), {})[row.metric] = row.value
    if outputs:
        table = _table(*(Column(name, overflow="fold") for name in ("Example", "Output", "Metrics")))
        for (example, output), metrics in outputs.items():
            figures = "  ".join(f"{metric}={value:.6g}" for metric, value in metrics.items())
            table.add_row(_text(example), _text(output), figures)
        console.print(table)
    _show_warnings(console, list(outcome.warnings))
    for line in filter(None, [fallbacks(outcome.placement), *map(target_line, outcome.targets)]):
        console.print(_text(line), soft_wrap=True)
    _show_choice(console, outcome)
    console.print(_status(outcome.status) + _text(f" {outcome.model}: {why(outcome)}"), soft_wrap=True)
    if outcome.recorded:
        console.print(f"Recorded as version {outcome.recorded}.")


def plain_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    return console


def _table(*columns: Column | str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _text(users_text: str) -> Text:
    return Text(one_line(users_text))


def _status(status: Status) -> Text:
    return Text.assemble(
        (status, "bold red" if status.is_bad else "green" if status is Status.PASS else "yellow")
    )


def _in_brief(model: "ModelResult") -> str:
    return "See its regression below." if model.status is Status.REGRESSED else why(model)


def _not_passed(run: "Run") -> list["ModelResult"]:
    return [model for model in run.models if model.status is not Status.PASS]


def _show_choice(console: Console, run: "Run | ModelRun") -> None:
    if run.device_reason:
        console.print(_text(f"The device auto chose {run.device}. {run.device_reason}"), soft_wrap=True)


def _show_warnings(console: Console, warnings: list[str]) -> None:
    for warning in warnings[:_MOST_WARNINGS]:
        console.print(Text.assemble(("warning: ", "yellow"), _text(warning)), soft_wrap=True)
    if len(warnings) > _MOST_WARNINGS:
        console.print(f"... and {counted(len(warnings) - _MOST_WARNINGS, 'more warning')}, in --json.")
