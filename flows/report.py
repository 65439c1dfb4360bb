"""Report on a stored run: as it was found, against another run, or by other limits."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from assay.fidelity.history.regressions import with_own_statuses
from assay.fidelity.results import Run
from assay.flows.prefect.tracking import Track, run_flow
from assay.flows.report_files import PathLike, as_written, paths_of, write_forms
from assay.report.markdown import render_markdown
from assay.report.page import render_page
from assay.report.records import Report, report_of
from assay.settings import Settings
from assay.storage.fleets import Fleet, fleet_called, list_fleets
from assay.storage.past_runs import latest_readable, read_nights
from assay.storage.run_keys import fleet_key_in
from assay.storage.runs import read_run, run_ids
from assay.storage.store import Store
from assay.tasks.ingest.listing import idle_patterns
from assay.tasks.report.error_plots import error_plots
from assay.tasks.report.rejudge import Judged, against_run, by_other_limits
from assay.tasks.report.standing import less_accepted, summaries_of
from assay.tasks.report.stored_run import StoredRun
from assay.text import storable


class _Scope(NamedTuple):
    fleets: list[Fleet]
    unread_runs: list[str]
    whole_store: bool


def make_report(
    store: PathLike,
    *,
    run_id: str | None = None,
    fleet: str | None = None,
    against: str | None = None,
    limits: Settings | None = None,
    html: PathLike | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    prefect: bool = False,
) -> Report:
    """Report on the latest run, or on `run_id`, and write the files that are named. No model runs.

    With `fleet` it is that fleet's latest run. With neither, the verdict covers every fleet of the store.
    `against` names a run to stand in for the accepted results. The rtol, atol, fidelity and max_latency in
    `limits` replace the run's own.
    """
    paths = paths_of(html=html, markdown=markdown, junit=junit)
    opened, damaged = Store.open(os.fspath(store), create=False), list[str]()
    fleets = list_fleets(opened)
    run, unread = _chosen_run(opened, fleets, run_id, fleet, damaged)
    stored = StoredRun(opened, with_own_statuses(run), damaged)
    other = (
        None if against is None else StoredRun(opened, with_own_statuses(read_run(opened, against)), damaged)
    )
    scope = _Scope(fleets, unread, whole_store=run_id is None and fleet is None)
    body = partial(_stages, stored, other, limits, scope, paths)
    return run_flow("assay-report", run.run_id, body, embedded=prefect, summary=render_markdown)


def _chosen_run(
    store: Store, fleets: list[Fleet], run_id: str | None, name: str | None, damaged: list[str]
) -> tuple[Run, list[str]]:
    """Also the newer runs that it stands in for, since they cannot be read."""
    if run_id is not None:
        return read_run(store, run_id), []
    if name is not None:
        return latest_readable(store, fleet_called(store, fleets, name).run_ids, damaged)
    return latest_readable(store, [*run_ids(store), *(fleet.run_ids[-1] for fleet in fleets)], damaged)


def _stages(
    stored: StoredRun,
    other: StoredRun | None,
    limits: Settings | None,
    scope: _Scope,
    paths: Mapping[str, Path],
    track: Track,
) -> Report:
    nights = track("read", partial(read_nights, stored.store, stored.run, scope.fleets, stored.damaged))
    judged = track("judge", partial(_judge, stored, other, limits, with_rows="html" in paths))
    plots = track("plot", partial(error_plots, stored, judged)) if "html" in paths else {}
    run, accepted = less_accepted(stored.store, stored.run, judged.run, stored.damaged)
    others = (fleet for fleet in scope.fleets if run.run_id not in fleet.run_ids)
    report = report_of(
        run,
        accepted=accepted,
        against=other and other.run.run_id,
        rejudged=limits is not None,
        unjudged=judged.unjudged,
        damaged=tuple(dict.fromkeys(map(storable, stored.damaged))),
        unread_runs=tuple(scope.unread_runs),
        other_fleets=summaries_of(stored.store, others, run),
        whole_store=scope.whole_store,
        trend_runs=tuple(night.run_id for night in nights),
        store=storable(stored.store.location),
        written=as_written(paths),
    )
    page = partial(render_page, nights=nights, rows=judged.rows, plots=plots, history=judged.history)
    write_forms(report, paths, page, track)
    return report


def _judge(stored: StoredRun, other: StoredRun | None, limits: Settings | None, *, with_rows: bool) -> Judged:
    if other:
        judged = against_run(stored, other, limits or Settings())
    elif limits:
        judged = by_other_limits(stored, limits)
    else:
        return (
            Judged(stored.run, stored.rows, stored.history or {}) if with_rows else Judged(stored.run, {}, {})
        )
    warnings = [*judged.run.warnings, *idle_patterns(limits or Settings(), list(stored.results))]
    if other and fleet_key_in(other.run.history) != fleet_key_in(stored.run.history):
        warnings.append(f"The run {other.run.run_id} is of another fleet, {other.run.fleet}.")
    run = replace(judged.run, warnings=tuple(dict.fromkeys(warnings)))
    return Judged(run, judged.rows, judged.history, judged.unjudged)
