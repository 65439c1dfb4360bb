"""Small reports, with no store behind them."""

from datetime import UTC, datetime

from assay import AcceptedRegression, ModelResult, Regression, Run, Status, Unjudged
from assay.report.page import render_page
from assay.report.records import report_of

TONIGHT, EARLIER = "20260102T020000000Z-000002", "20260101T020000000Z-000001"
NOW = datetime(2026, 1, 2, 2, tzinfo=UTC)
HOSTILE = [
    "</script><img src=x onerror=document.title='owned'><!--<script>",
    "a|b `c` **d** _e_ ~~f~~ [g](h) ![i](j) $k$ \\ # &amp; {{ 7 * 7 }}",
    "]]>\"' <!channel> @here https://example.invalid www.example.invalid +%41&x=#",
]


def result(model, status="pass", message="", **more):
    return ModelResult(model=model, status=Status(status), message=message, **more)


def regression(model, kind="drift", cause="model", message="It moved.", since=TONIGHT, event=""):
    return Regression(
        model=model, kind=kind, cause=cause, message=message, event=event, accepted_run=EARLIER, since=since
    )


def run_of(models, regressions=(), **more):
    fields = {"source": "/fleet", "runtime_version": "1.32.0", "device": "cpu", "assay_version": "0", **more}
    return Run(
        run_id=TONIGHT,
        started_at=NOW,
        finished_at=NOW,
        metrics="",
        models=tuple(models),
        regressions=tuple(regressions),
        **fields,
    )


def hostile_report(text):
    """`text` is in every place that a user can write to."""
    models = [result(text, "fail", text, warnings=(text,)), result(f"{text}2"), result(f"{text}3")]
    models.append(result(f"{text}5", "error", text))
    regressions = [regression(one.model, cause="settings", message=text, event=text) for one in models[1:3]]
    run = run_of(models, [regression(text, message=text), *regressions], source=text, warnings=(text,))
    accepted = AcceptedRegression(regression=regression(f"{text}4"), by=text, reason=text, accepted_at=NOW)
    return report_of(run, accepted=(accepted,), damaged=(text,), store=f"/{text}")


def mixed_report():
    """A model in every way that counts could overlap: eleven, of which the run has results for nine."""
    models = [
        result("broke", "fail", "It is wrong.", compared=True),
        result("drifted"),
        result("always-bad", "error", "It crashed."),
        result("excused-but-bad", "fail", "It is wrong."),
        result("retrained", drift="It moved."),
        result("untold", compared=True),
        result("exotic", "unsupported", "No such operator."),
        result("sound", compared=True),
        result("unproven"),
    ]
    regressions = [regression("broke", "status"), regression("drifted"), regression("gone", "missing")]
    excused = [("excused-but-bad", "status"), ("retrained", "drift"), ("retired", "missing")]
    accepted = (
        AcceptedRegression(regression=regression(*one), by="ops", reason="", accepted_at=NOW)
        for one in excused
    )
    unjudged = (Unjudged(model="untold", message="Private."),)
    return report_of(run_of(models, regressions), accepted=tuple(accepted), unjudged=unjudged, store="/store")


MIXED_HEADLINE = "3 regressions and 2 other bad models"
MIXED_TOTALS = (
    "11 models: 3 regressed, 1 error, 1 fail, 1 not judged, 2 accepted, 1 unsupported, 1 pass, "
    "1 pass with no reference"
)


def written(folder, report, **more):
    parts = {"nights": [], "rows": {}, "plots": {}, **more}
    (folder / "report.html").write_text(render_page(report, **parts), encoding="utf-8")
    return folder / "report.html"
