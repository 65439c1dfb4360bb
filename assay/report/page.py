"""A report as one HTML file that needs no network. Its verdict and findings need no script, either."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.trends import Night
from assay.fidelity.results import Measurement
from assay.report import groups, wording
from assay.report.page_data.models import PageData
from assay.report.page_data.outputs import ErrorPlot
from assay.report.records import Report
from assay.text import counted, one_line

# They share one scope, in this order. A page opened from a file cannot import modules.
_SCRIPTS = (
    *("dom", "format", "standing", "charts", "commands"),
    *("finding", "checks", "variants", "layers", "data-sets", "located", "errors", "trends", "detail"),
    *("address", "table", "main"),
)
_STYLES = ("theme", "page", "table", "charts", "detail")


def render_page(
    report: Report,
    *,
    nights: Sequence[Night],
    rows: Mapping[str, Sequence[Measurement]],
    plots: Mapping[str, ErrorPlot],
    history: Mapping[str, Accepted] | None = None,
) -> str:
    """`history` has the accepted results that its models were compared with."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    page = PageData(report, nights, rows, plots, history or {})
    data = b"\n".join(map(msgspec.json.encode, page.documents())).decode()
    regressions = {regression.model: regression for regression in report.regressions}
    blocking = (groups.WORSE, *groups.OTHER_BAD)
    return environment.get_template("page.html").render(
        report=report,
        regressions=regressions,
        results={result.model: result for result in report.models},
        other_bad=[
            one
            for one in report.models
            if page.groups[one.model] in blocking and one.model not in regressions
        ],
        tally=groups.tally(page.groups),
        commands=page.commands,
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
