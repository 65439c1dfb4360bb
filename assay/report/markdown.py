"""A report as Markdown, short enough for a comment on a pull request or a Prefect artifact."""

import html
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress

from assay.fidelity.results import Status
from assay.report import wording
from assay.report.commands import accept_command
from assay.report.records import Report
from assay.text import one_line, some

_MOST_ROWS = 30
_MOST_CHARACTERS = 400
_LONGEST_COMMAND = 2000
# GitHub refuses a comment of more than 65,536 characters.
_MOST_BYTES = 60_000
# Markup, mathematics, and what would start a link by itself. An underscore inside a word is none of those.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render_markdown(report: Report) -> str:
    rows = _MOST_ROWS
    while len((text := _rendered(report, rows)).encode()) > _MOST_BYTES and rows > 1:
        rows //= 2
    return text


def _rendered(report: Report, most_rows: int) -> str:
    about = (
        f"Run {report.run_id} of {report.source}, {wording.moment(report.started_at)}, "
        f"ONNX Runtime {report.runtime_version} on {report.device}."
    )
    table, already_bad, run = partial(_table, most_rows), report.already_bad, wording.what_ran(report)
    told = {*already_bad, *(one.model for one in report.regressions)}
    unwell = [model for model in run.models if model.status is not Status.PASS and model.model not in told]
    blocks = [
        f"# Assay: {wording.headline(report)}",
        *(f"> {_text(line)}" for line in wording.caveats(report)),
        f"{wording.totals(report)}.",
        *table("Regressions", ["Model", "Kind", "Cause", "Age", "What happened"], list(_events(report))),
        *_accept_commands(report, most_rows),
        *table(
            "Accepted",
            ["Model", "Kind", "Decision"],
            [
                (one.regression.model, wording.KINDS[one.regression.kind], wording.signature(one))
                for one in report.accepted
            ],
        ),
        *table("Not judged", ["Model", "Why"], [(note.model, note.message) for note in report.unjudged]),
        *table("Damaged files", ["File"], [(line,) for line in report.damaged]),
        *table(
            "Other models that did not pass" if report.regressions else "Models that did not pass",
            ["Model", "Status", "Why"],
            [(model.model, model.status, model.message) for model in unwell],
        ),
        *table("What ran", list(wording.CHANGE_COLUMNS), wording.change_rows(report)),
        *table(
            wording.ALREADY_BAD,
            ["Model", "Status", "Why"],
            [(one.model, one.status, one.message) for one in already_bad.values()],
        ),
        *table("Variants", ["Model", "Status", "Baseline", "Agreement"], wording.variants_of(run)),
        *table("Warnings", ["Warning"], [(line,) for line in wording.warnings_of(run)]),
        *([wording.SQNR] if wording.shows_sqnr(run) else []),
        _text(about),
    ]
    return "\n\n".join(blocks) + "\n"


def _events(report: Report) -> Iterator[tuple[str, ...]]:
    by_model = {regression.model: regression for regression in report.regressions}
    for event in report.events:
        first, age = by_model[event.models[0]], wording.age_of(event, report)
        if len(event.models) == 1:
            yield first.model, wording.KINDS[first.kind], event.cause, age, first.message
        else:
            kinds = ", ".join(sorted({wording.KINDS[by_model[model].kind] for model in event.models}))
            story = f"{wording.title_of(event)}. For one, {first.model}: {first.message}"
            yield some(event.models), kinds, event.cause, age, story


def _accept_commands(report: Report, most_rows: int) -> list[str]:
    """A command has no line break, so nothing in it can end an indented block of code."""
    found = (accept_command(report, event.models) for event in report.events[:most_rows])
    lines = [f"    {line}" for line in found if line and len(line) <= _LONGEST_COMMAND]
    lead = "A regression stays until it is mended or accepted. Each command accepts the models that it names:"
    return [lead, "\n".join(lines)] if lines else []


def _table(most_rows: int, title: str, columns: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Users' text goes only into cells, where no line can start a block. An empty column is left out."""
    if not rows:
        return []
    used = [any(cells) for cells in zip(*rows, strict=True)]
    lines = [columns, ["---"] * len(columns), *([_text(cell) for cell in row] for row in rows[:most_rows])]
    rest = [f"... and {len(rows) - most_rows:,} more."] if len(rows) > most_rows else []
    return [f"## {title}", "\n".join(f"| {' | '.join(compress(line, used))} |" for line in lines), *rest]


def _text(text: str) -> str:
    text = one_line(text)
    if len(text) > _MOST_CHARACTERS:  # A path names its file, and a message its repair, at the end.
        text = f"{text[: _MOST_CHARACTERS // 2]} ... {text[-_MOST_CHARACTERS // 2 :]}"
    # No escape stops a mention on GitHub. A word joiner does.
    return html.escape(_ACTIVE.sub(r"\\\g<0>", text), quote=False).replace("@", "@&#8288;")
