"""The nightly: every model of a source goes through the stages, and the store gets one new run."""

import dataclasses
import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import msgspec

from assay.fidelity.results import Run
from assay.flows.cluster import Cluster, open_cluster
from assay.flows.stages import MODEL_STAGES
from assay.flows.tracking import Track, run_flow
from assay.report.markdown import render_markdown
from assay.report.records import report_of
from assay.runtime.session import Target
from assay.settings import Settings
from assay.storage.leases import Lease, writing
from assay.storage.ledger import read_ledger
from assay.storage.runs import new_run_id
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from assay.tasks.execute import probe_device
from assay.tasks.ingest import ingest
from assay.tasks.notify import notify
from assay.tasks.provenance import with_history
from assay.tasks.record import record
from assay.tasks.records import Job, Spread
from assay.text import storable

Progress = Callable[[str, int, int], None]
"""Told the stage's name, how many of its models are done, and how many it has."""


def nightly(
    source: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Run:
    """Validate every model under `source`, and record the run in `store`. Each is a folder or an s3:// URL.

    The source can also be an upload in that store: `tag:NAME`, or the digest of its manifest.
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
    with writing(opened_store) as lease, open_cluster(settings, run_id) as cluster:
        device, runtime_version = cluster.call(probe_device, run_id, settings.device)
        job = Job(
            run_id=run_id,
            started_at=started_at,
            source=backend,
            store=opened_store,
            settings=settings,
            target=Target(device, cluster.threads),
            runtime_version=runtime_version,
        )
        body = partial(_stages, job, opened_store, lease, cluster, progress or (lambda *_: None), webhook)
        return run_flow("assay-nightly", run_id, body, embedded=settings.prefect, summary=_summary)


def _stages(
    job: Job,
    store: Store,
    lease: Lease,
    cluster: Cluster,
    progress: Progress,
    webhook: str | None,
    track: Track,
) -> Run:
    def spread(stage: str) -> Spread:
        return partial(cluster.spread, on_progress=partial(progress, stage))

    cases, warnings = track("ingest", lambda: ingest(job, spread("ingest"), job.source.list()))
    ledger = read_ledger(store, storable(job.source.location), warnings)
    cases = with_history(job, ledger, cases)
    for stage in MODEL_STAGES:
        cases = track(stage.__name__, partial(stage, job, spread(stage.__name__), cases))
    lease.confirm()
    run = track("record", partial(record, job, ledger, cases, warnings))
    faults = track("notify", partial(notify, webhook, run)) if webhook else []
    return msgspec.structs.replace(run, warnings=(*run.warnings, *faults))


def _summary(run: Run) -> str:
    return render_markdown(report_of(run))
