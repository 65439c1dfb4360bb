"""Record: find the regressions, and write the measurements, the ledger and, last, the manifest."""

from datetime import UTC, datetime

from assay._version import __version__
from assay.fidelity.history import judge_history, with_nodes
from assay.fidelity.results import Run
from assay.storage.ledger import Ledger, write_ledger
from assay.storage.metrics_table import metrics_key, write_metrics
from assay.storage.runs import write_run
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.progress import clear_progress
from assay.tasks.records import Case, Job
from assay.tasks.reuse import Reuse
from assay.text import storable


def record(job: Job, ledger: Ledger, reuse: Reuse, cases: list[Case], warnings: list[str]) -> Run:
    results = sorted((case.result() for case in cases), key=lambda result: (result.status.rank, result.model))
    history, regressions = judge_history(ledger.models, job.run_id, results)
    run = Run(
        run_id=job.run_id,
        started_at=job.started_at,
        finished_at=datetime.now(UTC),
        source=storable(job.source.location),
        upload_manifest=job.source.manifest if isinstance(job.source, UploadedTree) else None,
        assay_version=__version__,
        runtime_version=job.runtime_version,
        device=job.target.device,
        device_reason=job.device_reason,
        metrics=metrics_key(job.run_id, job.started_at),
        warnings=tuple(map(storable, warnings)),
        models=tuple(results),
        regressions=tuple(with_nodes(regressions, results)),
    )
    if job.store:
        write_metrics(job.store, run, {case.found.id: case.measurements for case in cases})
        left = Ledger(models=history, acceptances=ledger.acceptances)
        write_ledger(job.store, run.source, run.run_id, left, reuse.left_by(cases, history))
        write_run(job.store, run)
        clear_progress(job.store, run.source, run.run_id)
    return run
