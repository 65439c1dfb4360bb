"""The gate's page, whose trends are the fleet's nights and then this run."""

from collections.abc import Mapping
from dataclasses import replace

from assay.report.page import render_page
from assay.report.records import Report
from assay.storage.metrics_table import write_metrics
from assay.storage.past_runs import read_nights
from assay.storage.runs import write_run
from assay.storage.store import Store
from assay.tasks.gate.last_night import LastNight
from assay.tasks.records import Outcome
from assay.tasks.report.error_plots import error_plots
from assay.tasks.report.rejudge import Judged
from assay.tasks.report.stored_run import StoredRun


def render_gate_page(report: Report, copy: Store, night: LastNight, ran: Mapping[str, Outcome]) -> str:
    """`copy` is the store with the gate's scratch folder over it."""
    rows = {model: list(night.stored.rows.get(model, ())) for model in (one.model for one in report.models)}
    rows |= {model: list(outcome.measurements) for model, outcome in ran.items()}
    write_metrics(copy, report, rows)
    write_run(copy, report)
    fleet = night.history.fleet
    fleet = replace(fleet, run_ids=(*fleet.run_ids, report.run_id))
    plots = error_plots(StoredRun(copy, report, []), Judged(report, rows, night.accepted))
    nights = read_nights(copy, report, [fleet], [])
    return render_page(report, nights=nights, rows=rows, plots=plots, history=night.accepted)
