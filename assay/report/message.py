"""What a webhook is told: `text` for Slack and its like, and the same facts as JSON."""

import html
from typing import Any

from assay.fidelity.results import Run
from assay.report.records import events_of
from assay.report.wording import title_of, totals
from assay.text import counted, one_line, some

_MOST_LINES = 10
_MOST_CHARACTERS = 600
_MOST_LISTED = 200


def new_regressions_message(run: Run) -> dict[str, Any] | None:
    """None when the run has nothing that an earlier one did not already tell."""
    new = {regression.model: regression for regression in run.regressions if regression.since == run.run_id}
    if not new:
        return None
    regressions = list(new.values())
    events = events_of(regressions)
    lines = [f"Assay: {counted(len(new), 'new regression')} in {run.source}"]
    for event in events[:_MOST_LINES]:
        first = new[event.models[0]]
        lines.append(
            f"• {title_of(event)}: {some(event.models)}"
            if len(event.models) > 1
            else f"• {first.model}: {first.kind} (cause: {first.cause}). {first.message}"
        )
    if len(events) > _MOST_LINES:
        lines.append(f"... and {len(events) - _MOST_LINES:,} more.")
    lines.append(f"{totals(run)}. Run {run.run_id}")
    return {
        "text": "\n".join(map(_text, lines)),
        "mrkdwn": False,
        "run_id": run.run_id,
        "source": run.source,
        "new_regressions": len(new),
        "open_regressions": len(run.regressions),
        "regressions": regressions[:_MOST_LISTED],
    }


def _text(line: str) -> str:
    """Slack reads links and mentions in angle brackets. Mattermost reads a mention after any @."""
    return html.escape(one_line(line)[:_MOST_CHARACTERS], quote=False).replace("@", "@\u2060")
