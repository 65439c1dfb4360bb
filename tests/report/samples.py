"""Small reports, with no store behind them."""

from datetime import UTC, datetime

from assay import AcceptedRegression, ModelResult, Regression, Run, Status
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
    regressions = [regression(one.model, cause="settings", message=text, event=text) for one in models[1:]]
    run = run_of(models, [regression(text, message=text), *regressions], source=text, warnings=(text,))
    accepted = AcceptedRegression(regression=regression(f"{text}4"), by=text, reason=text, accepted_at=NOW)
    return report_of(run, accepted=(accepted,), damaged=(text,))
