"""The nightly: every model of a source goes through the stages, and the store gets one new run."""

import dataclasses
import os
from datetime import UTC, datetime
from functools import partial

import msgspec

from assay.fidelity.results import Run
from assay.flows.stages import MODEL_STAGES
from assay.flows.tracking import Track, run_flow
from assay.flows.workers import Progress, Workers, open_workers
from assay.report.markdown import render_markdown
from assay.report.records import report_of
from assay.runtime.session import Target
from assay.settings import Settings
from assay.storage.leases import Lease, writing
from assay.storage.ledger import Ledger, read_ledger
from assay.storage.runs import new_run_id
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from assay.tasks.ingest import ingest
from assay.tasks.notify import notify
from assay.tasks.provenance import with_history
from assay.tasks.record import record
from assay.tasks.records import Case, Job
from assay.tasks.reuse import Reuse
from assay.tasks.stamps import environment_stamp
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
    A result that nothing has touched since the last run is reused, unless `full` is true.
    A bad model is a status in the result. Only a fault that stops the whole job raises, as an `AssayError`.
    """
    settings = settings or Settings()
    # A job travels to Dask's scheduler and workers with its settings, and this URL is a secret.
    webhook, settings = settings.webhook, dataclasses.replace(settings, webhook=None)
    started_at = datetime.now(UTC)
    run_id = new_run_id(started_at)
    backend = open_source(os.fspath(source), os.fspath(store))
    backend.check(write=False)
    opened_store = Store.open(os.fspath(store))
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
        )
        body = _Night(job, opened_store, lease, workers, webhook, full).run
        return run_flow("assay-nightly", run_id, body, embedded=settings.prefect, summary=_summary)


@dataclasses.dataclass
class _Night:
    job: Job
    store: Store
    lease: Lease
    workers: Workers
    webhook: str | None
    full: bool

    def run(self, track: Track) -> Run:
        cases, warnings, ledger, reuse = track("ingest", self._ingest)
        job = reuse.job
        if any(case.reused is None for case in cases):
            job = dataclasses.replace(
                job, target=dataclasses.replace(job.target, threads=self.workers.cluster.threads)
            )
        for stage in MODEL_STAGES:
            cases = track(stage.__name__, partial(stage, job, self.workers.spread_for(stage.__name__), cases))
        self.lease.confirm()
        warnings += self.workers.warnings()
        run = track("record", partial(record, job, ledger, reuse, cases, warnings))
        faults = track("notify", partial(notify, self.webhook, run)) if self.webhook else []
        return msgspec.structs.replace(run, warnings=(*run.warnings, *faults))

    def _ingest(self) -> tuple[list[Case], list[str], Ledger, Reuse]:
        listing, damage = {entry.key: entry for entry in self.job.source.list()}, list[str]()
        ledger = read_ledger(self.store, storable(self.job.source.location), damage)
        runtime = self.workers.runtime()
        job = dataclasses.replace(
            self.job,
            target=Target.of(self.job.settings, runtime.device),
            runtime_version=runtime.version,
            device_reason=runtime.reason,
        )
        reuse = Reuse(job, environment_stamp(job, runtime.machines))
        if not self.full:
            reuse.recall(self.store)
        cases, warnings = ingest(job, self.workers.spread_for("ingest"), listing.values(), reuse.findings)
        return reuse.applied_to(with_history(job, ledger, cases), listing), warnings + damage, ledger, reuse


def _summary(run: Run) -> str:
    return render_markdown(report_of(run))
