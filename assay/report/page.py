"""A report as one HTML file that needs no network. Its verdict and regressions need no script, either."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from assay.fidelity.history.trends import Night
from assay.fidelity.results import Measurement
from assay.report import wording
from assay.report.page_data import ErrorPlot, page_data
from assay.report.records import Report
from assay.text import counted, one_line

# They share one scope, in this order. A page opened from a file cannot import modules.
_SCRIPTS = ("dom.js", "format.js", "charts.js", "errors.js", "located.js", "detail.js", "table.js", "main.js")
_STYLES = ("theme.css", "page.css", "detail.css")


def render_page(
    report: Report,
    *,
    nights: Sequence[Night],
    rows: Mapping[str, Sequence[Measurement]],
    plots: Mapping[str, ErrorPlot],
) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    script, style = ("\n".join(map(_asset, names)) for names in (_SCRIPTS, _STYLES))
    data = msgspec.json.encode(page_data(report, nights, rows, plots)).decode()
    return environment.from_string(_asset("page.html")).render(
        report=report,
        regressions={regression.model: regression for regression in report.regressions},
        wording=wording,
        counted=counted,
        # Should escaping ever fail, the browser still runs no other script and fetches nothing.
        policy=Markup(
            f"default-src 'none'; img-src data:; script-src {_hash(script)}; style-src {_hash(style)}"
        ),
        script=Markup(script),
        style=Markup(style),
        data=Markup(data.replace("<", r"\u003c").replace(">", r"\u003e")),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
