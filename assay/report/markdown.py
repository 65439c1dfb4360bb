"""A report as Markdown, short enough for a comment on a pull request or a Prefect artifact."""

import html
import re
from collections.abc import Iterator, Sequence

from assay.fidelity.results import Status
from assay.report import wording
from assay.report.records import Report
from assay.text import one_line, some

_MOST_ROWS = 30
_MOST_CHARACTERS = 400
# Markup, mathematics, and what would start a link by itself. An underscore inside a word is none of those.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render_markdown(report: Report) -> str:
    about = (
        f"Run {report.run_id} of {report.source}, {wording.moment(report.started_at)}, "
        f"ONNX Runtime {report.runtime_version} on {report.device}."
    )
    unwell = [model for model in report.models if model.status not in (Status.PASS, Status.REGRESSED)]
    blocks = [
        f"# Assay: {wording.headline(report)}",
        *(f"> {_text(line)}" for line in wording.caveats(report)),
        f"{wording.totals(report)}.",
        *_table("Regressions", ["Model", "Kind", "Cause", "Age", "What happened"], list(_events(report))),
        *_table(
            "Accepted",
            ["Model", "Kind", "Decision"],
            [(one.regression.model, one.regression.kind, wording.signature(one)) for one in report.accepted],
        ),
        *_table("Not judged", ["Model", "Why"], [(note.model, note.message) for note in report.unjudged]),
        *_table("Damaged files", ["File"], [(line,) for line in report.damaged]),
        *_table(
            "Other models that did not pass" if report.regressions else "Models that did not pass",
            ["Model", "Status", "Why"],
            [(model.model, model.status, model.message) for model in unwell],
        ),
        *_table("Variants", ["Model", "Status", "Baseline", "Agreement"], wording.variants_of(report)),
        *_table("Warnings", ["Warning"], [(line,) for line in wording.warnings_of(report)]),
        _text(about),
    ]
    return "\n\n".join(blocks) + "\n"


def _events(report: Report) -> Iterator[tuple[str, ...]]:
    by_model = {regression.model: regression for regression in report.regressions}
    for event in report.events:
        first, age = by_model[event.models[0]], wording.age_of(event, report)
        if len(event.models) == 1:
            yield first.model, first.kind, event.cause, age, first.message
        else:
            kinds = ", ".join(sorted({by_model[model].kind for model in event.models}))
            story = f"{wording.title_of(event)}. For one, {first.model}: {first.message}"
            yield some(event.models), kinds, event.cause, age, story


def _table(title: str, columns: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Users' text goes only into cells, where no line can start a block."""
    if not rows:
        return []
    lines = [columns, ["---"] * len(columns), *([_text(cell) for cell in row] for row in rows[:_MOST_ROWS])]
    rest = [f"... and {len(rows) - _MOST_ROWS:,} more."] if len(rows) > _MOST_ROWS else []
    return [f"## {title}", "\n".join(f"| {' | '.join(line)} |" for line in lines), *rest]


def _text(text: str) -> str:
    text = one_line(text)
    if len(text) > _MOST_CHARACTERS:  # A path names its file, and a message its repair, at the end.
        text = f"{text[: _MOST_CHARACTERS // 2]} ... {text[-_MOST_CHARACTERS // 2 :]}"
    # No escape stops a mention on GitHub. A word joiner does.
    return html.escape(_ACTIVE.sub(r"\\\g<0>", text), quote=False).replace("@", "@&#8288;")
