"""The nightly: every model of a source goes through the stages, and the store gets one new run."""

import dataclasses
import os
from datetime import UTC, datetime
from functools import partial

import msgspec

from assay.errors import StorageError
from assay.fidelity.results import Run
from assay.flows.cluster.pool import Progress, Workers, open_workers
from assay.flows.prefect.tracking import Track, run_flow
from assay.report.markdown import render_markdown
from assay.report.records import report_of
from assay.runtime.target import Target
from assay.settings import Settings
from assay.storage.fleets import list_fleets
from assay.storage.history import History
from assay.storage.leases import Lease, writing
from assay.storage.runs import next_run_id
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from assay.tasks.cache.keys import environment_stamp
from assay.tasks.cache.reuse import Reuse
from assay.tasks.convert.provenance import with_history
from assay.tasks.ingest.fleet_choice import choose_history, known_fleet
from assay.tasks.ingest.listing import ingest
from assay.tasks.notify import notify
from assay.tasks.pipeline import MODEL_STAGES
from assay.tasks.record import record
from assay.tasks.records import Case, Job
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
    settings = settings or Settings()
    # A job travels to Dask's scheduler and workers with its settings, and this URL is a secret.
    webhook, settings = settings.webhook, dataclasses.replace(settings, webhook=None)
    started_at = datetime.now(UTC)
    backend = open_source(os.fspath(source), os.fspath(store))
    backend.check(write=False)
    opened_store = Store.open(os.fspath(store))
    run_id = next_run_id(opened_store, started_at)
    with (
        writing(opened_store) as lease,
        open_workers(settings, run_id, progress, backend, opened_store) as workers,
    ):
        job = Job(
            run_id=run_id,
            started_at=started_at,
            source=backend,
            store=opened_store,
            settings=settings,
            target=Target(),
            runtime_version="",
            full=full,
        )
        body = _Night(job, opened_store, lease, workers, webhook).run
        return run_flow("assay-nightly", run_id, body, embedded=settings.prefect, summary=_summary)


@dataclasses.dataclass
class _Night:
    job: Job
    store: Store
    lease: Lease
    workers: Workers
    webhook: str | None

    def run(self, track: Track) -> Run:
        cases, warnings, history, reuse = track("ingest", self._ingest)
        job = reuse.job
        if any(case.reused is None for case in cases):
            job = dataclasses.replace(
                job, target=dataclasses.replace(job.target, threads=self.workers.cluster.threads)
            )
        for stage in MODEL_STAGES:
            cases = track(stage.__name__, partial(stage, job, _old(self.workers, stage.__name__), cases))
        if all(case.outside_fault for case in cases):
            first = cases[0].result()
            raise StorageError(f"No model of {job.source.location} could be judged. {first.message}")
        self.lease.confirm()
        warnings += self.workers.warnings()
        run = track("record", partial(record, job, history, reuse, cases, warnings))
        faults = track("notify", partial(notify, self.webhook, run)) if self.webhook else []
        return msgspec.structs.replace(run, warnings=(*run.warnings, *faults))

    def _ingest(self) -> tuple[list[Case], list[str], History, Reuse]:
        listing = {entry.key: entry for entry in self.job.source.list()}
        fleets, source = list_fleets(self.store), storable(self.job.source.location)
        runtime = self.workers.runtime()
        job = dataclasses.replace(
            self.job,
            target=Target.of(self.job.settings, runtime.device),
            runtime_version=runtime.version,
            device_reason=runtime.reason,
        )
        reuse, name = Reuse(job, environment_stamp(job, runtime.machines)), job.settings.fleet
        reuse.recall(self.store, known := known_fleet(fleets, name, source))
        cases, warnings = ingest(job, _old(self.workers, "ingest"), listing.values(), reuse.findings)
        history = choose_history(self.store, fleets, name, source, {case.found.id for case in cases})
        reuse.job = job = dataclasses.replace(job, fleet=history.fleet.key)
        if history.fleet != known:  # Only its models could tell which fleet this is.
            reuse.recall(self.store, history.fleet)
        cases = reuse.applied_to(with_history(job, history.ledger, cases), listing)
        return cases, history.warnings + warnings, history, reuse


def _batch(step, job, items, needed):  # type: ignore[no-untyped-def]
    from assay.errors import AssayError
    from assay.tasks.cache.resume import finish_batch
    from assay.tasks.outside_faults import outside_fault_in

    done = []
    for item in items:
        try:
            done.append(step(job, item))
        except (AssayError, OSError) as error:
            if not (fault := outside_fault_in(error)):
                raise
            done.append(_ended(item, fault))  # type: ignore[no-untyped-call]
    finish_batch(job)
    return done


def _ended(item, error):  # type: ignore[no-untyped-def]
    values = [item, *(getattr(item, key.name) for key in dataclasses.fields(item))]
    return next((value.ended_by(error) for value in values if isinstance(value, Case)), error)


def _old(workers: Workers, stage: str):  # type: ignore[no-untyped-def]
    """Throw-away adapter from the old stages to the new `Spread`."""
    from assay.tasks.spread import Work

    def spread(step, job, items):  # type: ignore[no-untyped-def]
        batch = partial(_batch, step)
        batch.__name__ = step.__name__  # type: ignore[attr-defined]
        work = [
            Work(getattr(getattr(one, "found", 0), "id", "x"), one, one.size, 4 * one.size) for one in items
        ]
        done = workers.spread_for(stage)(batch, job, work)
        pairs = zip(items, done, strict=True)
        return [_ended(item, one) if isinstance(one, Exception) else one for item, one in pairs]  # type: ignore[no-untyped-call]

    return spread


def _summary(run: Run) -> str:
    return render_markdown(report_of(run))
