"""Regressions for a person: one line for each event, then the models that it moved."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from assay.cli.plain import one_line
from assay.fidelity.history.events import group_by_event
from assay.fidelity.results import Regression
from assay.text import counted, some

_MOST_EVENTS = 20


def show_regressions(console: Console, regressions: Sequence[Regression], run_id: str) -> None:
    if not regressions:
        return
    events = group_by_event(regressions)
    console.print(Text(f"\n{counted(len(regressions), 'regression')}", style="bold red"))
    for first, *others in events[:_MOST_EVENTS]:
        since = min(regression.since for regression in (first, *others))
        age = "" if since == run_id else f", since {since}"
        if others:
            title = f"{len(others) + 1:,} models, after {first.event} (cause: {first.cause}{age})"
            lines = [some(one.model for one in (first, *others)), f"For one, {first.model}: {first.message}"]
        else:
            title, lines = f"{first.model}: {first.kind} (cause: {first.cause}{age})", [first.message]
        console.print(Text(one_line(title), style="bold"))
        for line in lines:
            console.print(Padding(Text(one_line(line)), (0, 0, 0, 4), expand=False))
    if len(events) > _MOST_EVENTS:
        console.print(f"... and {len(events) - _MOST_EVENTS:,} more. --json lists them all.")
    console.print("A regression stays until it is mended, or `assay accept` accepts it.")
