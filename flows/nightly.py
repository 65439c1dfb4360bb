"""The nightly: ingest a source, check its models on a cluster, and record one new run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec

from assay.errors import StorageError
from assay.fidelity.results import Run
from assay.flows.checking import check_models
from assay.flows.cluster.pool import Progress, Workers
from assay.flows.prefect.tracking import Track, run_flow
from assay.report.markdown import render_markdown
from assay.report.records import report_of, summarised
from assay.runtime.target import Target
from assay.settings import Settings
from assay.storage.fleets import list_fleets
from assay.storage.history import History
from assay.storage.leases import writing
from assay.storage.runs import next_run_id
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from assay.tasks.cache.keys import environment_stamp
from assay.tasks.cache.reuse import Reuse
from assay.tasks.ingest.fleet_choice import choose_history, known_fleet
from assay.tasks.ingest.listing import ingest
from assay.tasks.notify import notify
from assay.tasks.plan import plan, with_history
from assay.tasks.record import record
from assay.tasks.records import Due, Job, Outcome
from assay.tasks.spread import Spread, Work
from assay.text import storable


def nightly(
    source: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    settings: Settings | None = None,
    progress: Progress | None = None,
    full: bool = False,
) -> Run:
    """Validate every model under `source`, and record the run in `store`. Each is a folder or an s3:// URL.

    The source can also be an upload in that store: `tag:NAME`, or the digest of its manifest.
    The accepted results of its fleet judge it. `settings.fleet` can name that fleet.
    A result that nothing has touched since the last run is reused, unless `full` is true.
    A bad model is a status in the result. Only a fault that stops the whole job raises, as an `AssayError`.
    """
    return run_night(source, store, settings or Settings(), progress, full=full, in_brief=False)


def run_night(
    source: str | os.PathLike[str],
    store: str | os.PathLike[str],
    settings: Settings,
    progress: Progress | None = None,
    *,
    full: bool,
    in_brief: bool,
) -> Run:
    """With `in_brief`, the run that is returned has only what a summary of it needs, in far less memory."""
    # A job travels to Dask's scheduler and workers with its settings, and this URL is a secret.
    webhook, settings = settings.webhook, replace(settings, webhook=None)
    started_at = datetime.now(UTC)
    backend = open_source(os.fspath(source), os.fspath(store))
    backend.check(write=False)
    opened_store = Store.open(os.fspath(store))
    run_id = next_run_id(opened_store, started_at)
    with (
        writing(opened_store) as lease,
        Workers(settings, run_id, backend, opened_store) as workers,
    ):
        job = Job(
            run_id=run_id,
            started_at=started_at,
            source=backend,
            settings=settings,
            history=opened_store,
            sink=opened_store,
            full=full,
        )

        def night(track: Track) -> Run:
            def spread(phase: str) -> Spread:
                return workers.spread_for(phase, progress, track.progress)

            ingested = track("ingest", partial(_ingest, job, opened_store, workers, spread("ingest")))
            planned, history = ingested.job, ingested.history
            outcomes = check_models(
                planned, ingested.work, ingested.carried, history.ledger.models, track, spread
            )
            if all(outcome.result.outside_fault for outcome in outcomes.values()):
                cause = outcomes[ingested.first].result.message
                raise StorageError(f"No model of {backend.location} could be judged. {cause}")
            lease.confirm()
            warnings, stamping = ingested.warnings + workers.warnings(), ingested.reuse.stamping(outcomes)
            kept = summarised if in_brief else lambda result: result
            run = track(
                "record", partial(record, planned, opened_store, history, stamping, outcomes, warnings, kept)
            )
            faults = track("notify", partial(notify, webhook, run)) if webhook else []
            return msgspec.structs.replace(run, warnings=(*run.warnings, *faults))

        return run_flow("assay-nightly", run_id, night, embedded=settings.prefect, summary=_summary)


class _Ingested(NamedTuple):
    job: Job
    first: str
    """The id of the first model."""
    work: list[Work[Due]]
    carried: Mapping[str, Outcome]
    """The outcomes that an earlier run left, for the models that need not run."""
    history: History
    reuse: Reuse
    warnings: list[str]


def _ingest(job: Job, store: Store, workers: Workers, spread: Spread) -> _Ingested:
    listing = {entry.key: entry for entry in job.source.list()}
    fleets, source, runtime = list_fleets(store), storable(job.source.location), workers.runtime()
    target = Target.of(job.settings, runtime.device, workers.threads)
    job = replace(job, target=target, runtime_version=runtime.version, device_reason=runtime.reason)
    reuse, name = Reuse(job, environment_stamp(job, runtime.machines)), job.settings.fleet
    reuse.recall(store, known := known_fleet(fleets, name, source))
    models, warnings = ingest(job, spread, listing.values(), reuse.findings)
    history = choose_history(store, fleets, name, source, {model.id for model in models})
    job = replace(job, fleet=history.fleet.key)
    if history.fleet != known:  # Only its models could tell which fleet this is.
        reuse.recall(store, history.fleet)
    models = with_history(job, history.ledger, models)
    due, accepted, carried = reuse.applied_to(models, listing, history.ledger)
    if due:
        from assay.tasks.rivals import with_rivals  # A quiet night does without the checks.

        due = with_rivals(job, spread, due)
    work = plan(due, accepted, carried)
    return _Ingested(job, models[0].id, work, carried, history, reuse, history.warnings + warnings)


def _summary(run: Run) -> str:
    return render_markdown(report_of(run))
