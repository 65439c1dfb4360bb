"""Progress on standard error: a bar a stage on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from assay.text import size_of

Progress = Callable[[str, int, int], None]

_SECONDS_BETWEEN_LINES = 5.0


def model_progress() -> AbstractContextManager[Progress]:
    from rich.console import Console

    return _bars(of_bytes=False) if Console(stderr=True).is_terminal else nullcontext(_lines_of_models())


def byte_progress() -> AbstractContextManager[Progress]:
    return _bars(of_bytes=True) if sys.stderr.isatty() else nullcontext(_lines_of_bytes())


@contextmanager
def _bars(*, of_bytes: bool) -> Iterator[Progress]:
    from rich import progress as rich
    from rich.console import Console

    sizes = rich.DownloadColumn(), rich.TransferSpeedColumn(), rich.TimeRemainingColumn()
    counts = rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    columns: list[rich.ProgressColumn] = [rich.BarColumn(), *(sizes if of_bytes else counts)]
    console, title = Console(stderr=True), "{task.description:9}"
    bars = rich.Progress(
        title, *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    )
    tasks: dict[str, rich.TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if total:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

    with bars:
        yield show


def _lines_of_models() -> Progress:
    """A line for each tenth of a large stage."""
    logged: dict[str, int] = {}

    def log(stage: str, done: int, total: int) -> None:
        if total and (done == total or done - logged.get(stage, 0) >= max(100, total // 10)):
            logged[stage] = done
            sys.stderr.write(f"{stage}: {done:,} of {total:,}\n")

    return log


def _lines_of_bytes() -> Progress:
    started: dict[str, float] = {}
    logged: dict[str, float] = {}

    def log(stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        elapsed = now - started.setdefault(stage, now)
        is_due = done == total or now - logged.get(stage, started[stage]) >= _SECONDS_BETWEEN_LINES
        if done and elapsed and is_due:
            logged[stage], rate = now, done / elapsed
            left = timedelta(seconds=round((total - done) / rate))
            sys.stderr.write(
                f"{stage}: {size_of(done)} of {size_of(total)}, {size_of(rate)}/s, {left} left\n"
            )

    return log
