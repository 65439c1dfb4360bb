"""Record: find the regressions, and write the ledger, the measurements and, last, the manifest."""

from datetime import UTC, datetime

from msgspec.structs import replace

from assay._version import __version__
from assay.fidelity.history.regressions import judge_history, with_nodes, with_regressed_statuses
from assay.fidelity.results import ModelResult, Regression, Run
from assay.storage.fleets import Fleet
from assay.storage.history import History, restore_pointers
from assay.storage.ledger import store_ledger, write_pointer
from assay.storage.metrics_table import metrics_key, write_metrics
from assay.storage.runs import history_key, write_run
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.resume import clear_progress
from assay.tasks.cache.reuse import Reuse
from assay.tasks.records import Job, Outcome
from assay.text import storable


def record(job: Job, history: History, reuse: Reuse, outcomes: list[Outcome], warnings: list[str]) -> Run:
    results, fleet = [outcome.result for outcome in outcomes], history.fleet
    accepted, regressions = judge_history(history.ledger.models, job.run_id, results)
    run = with_regressed_statuses(run_of(job, fleet, results, with_nodes(regressions, results), warnings))
    if job.sink:
        run = replace(run, ledger=store_ledger(job.sink, replace(history.ledger, models=accepted)))
        restore_pointers(job.sink, history, reread=job.full)
        # In this order a stopped run leaves no metrics alone, which would be the sign of a lost history.
        write_pointer(job.sink, run, reuse.left_by(outcomes, accepted))
        write_metrics(job.sink, run, {outcome.model.id: outcome.measurements for outcome in outcomes})
        write_run(job.sink, run)
        clear_progress(job.sink, fleet.key, run.run_id)
    return run


def run_of(
    job: Job, fleet: Fleet, results: list[ModelResult], regressions: list[Regression], warnings: list[str]
) -> Run:
    return Run(
        run_id=job.run_id,
        started_at=job.started_at,
        finished_at=datetime.now(UTC),
        source=storable(job.source.location),
        fleet=fleet.name,
        previous_run=fleet.run_ids[-1] if fleet.run_ids else None,
        upload_manifest=job.source.manifest if isinstance(job.source, UploadedTree) else None,
        assay_version=__version__,
        runtime_version=job.runtime_version,
        device=job.target.device,
        device_reason=job.device_reason,
        metrics=metrics_key(job.run_id, job.started_at),
        history=history_key(fleet.key, job.run_id),
        warnings=tuple(map(storable, warnings)),
        models=tuple(results),
        regressions=tuple(regressions),
    )
