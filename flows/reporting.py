"""Report on a stored run: as it was found, against another run, or by other limits."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from assay.errors import UsageError
from assay.fidelity.results import Run
from assay.flows.tracking import Track, run_flow
from assay.report.junit import render_junit
from assay.report.markdown import render_markdown
from assay.report.page import render_page
from assay.report.records import AcceptedRegression, Report, report_of
from assay.settings import Settings
from assay.storage.disk import explained, replacing
from assay.storage.ledger import read_acceptances
from assay.storage.past_runs import latest_readable, read_nights
from assay.storage.runs import read_run
from assay.storage.store import Store
from assay.tasks.error_plots import error_plots
from assay.tasks.ingest import idle_patterns
from assay.tasks.rejudge import Judged, against_run, by_other_limits
from assay.tasks.stored_run import StoredRun
from assay.text import storable

PathLike = str | os.PathLike[str]


def make_report(
    store: PathLike,
    *,
    run_id: str | None = None,
    against: str | None = None,
    limits: Settings | None = None,
    html: PathLike | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    prefect: bool = False,
) -> Report:
    """Report on the latest run, or on `run_id`, and write the files that are named. No model runs.

    `against` names a run to stand in for the accepted results. The rtol, atol, fidelity and max_latency in
    `limits` replace the run's own.
    """
    forms = {"html": html, "markdown": markdown, "junit": junit}
    paths = {form: Path(path) for form, path in forms.items() if path is not None}
    if len({path.absolute() for path in paths.values()}) < len(paths):
        raise UsageError("Two forms of the report have the same path. Give each its own.")
    opened, damaged = Store.open(os.fspath(store), create=False), list[str]()
    run, unread = latest_readable(opened, damaged) if run_id is None else (read_run(opened, run_id), [])
    stored = StoredRun(opened, run, damaged)
    other = None if against is None else StoredRun(opened, read_run(opened, against), damaged)
    body = partial(_stages, stored, other, limits, unread, paths)
    return run_flow("assay-report", run.run_id, body, embedded=prefect, summary=render_markdown)


def _stages(
    stored: StoredRun,
    other: StoredRun | None,
    limits: Settings | None,
    unread: list[str],
    paths: Mapping[str, Path],
    track: Track,
) -> Report:
    nights = track("read", partial(read_nights, stored.store, stored.run, stored.damaged))
    judged = track("judge", partial(_judge, stored, other, limits, with_rows="html" in paths))
    plots = track("plot", partial(error_plots, stored, judged)) if "html" in paths else {}
    run, accepted = _less_accepted(stored, judged.run)
    report = report_of(
        run,
        accepted=accepted,
        against=other and other.run.run_id,
        rejudged=limits is not None,
        unjudged=judged.unjudged,
        damaged=tuple(dict.fromkeys(map(storable, stored.damaged))),
        unread_runs=tuple(unread),
        trend_runs=tuple(night.run_id for night in nights),
        store=storable(stored.store.location),
        written={form: storable(str(path.absolute())) for form, path in paths.items()},
    )
    renderers: dict[str, Callable[[Report], str]] = {
        "html": partial(render_page, nights=nights, rows=judged.rows, plots=plots),
        "markdown": render_markdown,
        "junit": render_junit,
    }
    for form, path in paths.items():
        track(form, partial(_write, path, renderers[form], report))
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
    if other and other.run.source != stored.run.source:
        warnings.append(f"The run {other.run.run_id} is of another source, {other.run.source}.")
    run = replace(judged.run, warnings=tuple(dict.fromkeys(warnings)))
    return Judged(run, judged.rows, judged.history, judged.unjudged)


def _less_accepted(stored: StoredRun, run: Run) -> tuple[Run, tuple[AcceptedRegression, ...]]:
    """An acceptance covers what the run itself found, and not what another comparison turns up."""
    found = {(one.model, one.kind, one.accepted_run) for one in stored.run.regressions}
    decisions = {
        model: acceptance
        for acceptance in (read_acceptances(stored.store, run.source, stored.damaged) if found else ())
        if acceptance.run_id == run.run_id
        for model in acceptance.models
    }
    accepted = {
        one.model: AcceptedRegression(
            regression=one, by=word.by, reason=word.reason, accepted_at=word.accepted_at
        )
        for one in run.regressions
        if (word := decisions.get(one.model)) and (one.model, one.kind, one.accepted_run) in found
    }
    still_open = tuple(one for one in run.regressions if one.model not in accepted)
    return replace(run, regressions=still_open), tuple(accepted.values())


def _write(path: Path, render: Callable[[Report], str], report: Report) -> None:
    """A plain file appears whole. A link, a pipe or a device such as /dev/stdout must not be replaced."""
    data = render(report).encode()
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with explained("write", path), path.open("wb") as stream:
            stream.write(data)
    else:
        with replacing(path) as file:
            file.write(data)
