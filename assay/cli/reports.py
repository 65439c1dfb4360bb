"""`assay report` and `assay demo`, and what a person sees of a report."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from rich.console import Console
from rich.text import Text

import assay
from assay.cli import terminal
from assay.cli.plain import print_json
from assay.errors import AssayError
from assay.report import wording
from assay.report.records import Report
from assay.text import one_line

_MOST_LINES = 10
_STYLES = {"good": "bold green", "bad": "bold red", "unknown": "bold yellow"}
_FORMS = {"html": "The page", "markdown": "Markdown", "junit": "JUnit"}


def report(arguments: Namespace, store: str) -> bool:
    settings = assay.load_settings(arguments.config, prefect=arguments.prefect, fleet=arguments.fleet)
    with redirect_stdout(sys.stderr):
        made = assay.make_report(
            store,
            run_id=arguments.run,
            fleet=settings.fleet,
            against=arguments.against,
            # ASSAY_CONFIG is the nightly's own file. Only the flag asks for the run to be judged again.
            limits=settings if arguments.config else None,
            html=arguments.html,
            markdown=arguments.markdown,
            junit=arguments.junit,
            prefect=settings.prefect,
        )
    (print_json if arguments.json else show_report)(made)
    if made.verdict == "unknown":
        sys.stdout.flush()
        causes = made.damaged if made.unread_runs else wording.unjudged_lines(made) or wording.caveats(made)
        raise AssayError(f"{wording.headline(made)}, so there is no verdict. {causes[0]}")
    return made.is_bad


def demo(arguments: Namespace) -> None:
    stream = sys.stderr if arguments.json else sys.stdout
    with redirect_stdout(sys.stderr):
        made = assay.demo(arguments.folder, narrate=lambda line: print(line, file=stream, flush=True))
    if arguments.json:
        print_json(made)
    else:
        print()
        show_report(made)


def show_report(report: Report) -> None:
    console = terminal.plain_console()
    for line in wording.caveats(report):
        console.print(Text(one_line(line), style="yellow"), soft_wrap=True)
    terminal.show_run(report, report.store)
    accepted = [f"{one.regression.model}: {wording.signature(one)}" for one in report.accepted]
    _show(console, "accepted", accepted)
    _show(console, "not judged", wording.unjudged_lines(report))
    _show(console, "damaged", report.damaged)
    console.print(Text(f"\n{wording.headline(report)}.", style=_STYLES[report.verdict]))
    for form, path in report.written.items():
        console.print(Text(f"{_FORMS[form]}: {one_line(path)}"), soft_wrap=True)


def _show(console: Console, label: str, lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LINES]:
        console.print(Text.assemble((f"{label}: ", "yellow"), one_line(line)), soft_wrap=True)
    if len(lines) > _MOST_LINES:
        console.print(f"... and {len(lines) - _MOST_LINES:,} more, in --json.")
