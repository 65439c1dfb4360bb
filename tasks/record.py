"""Record: find the regressions, and write the ledger, the measurements and, last, the manifest.

It holds one model at a time, so that a fleet of any size fits the coordinator.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from assay._version import __version__
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressions import judge_one, with_nodes, with_regressed_status, worst_first
from assay.fidelity.results import ModelResult, Regression, Run
from assay.shelf import Shelf
from assay.storage.fleets import Fleet
from assay.storage.history import History, restore_pointers
from assay.storage.ledger import store_ledger, write_pointer
from assay.storage.metrics_reading import shelved_rows
from assay.storage.metrics_table import metrics_key, write_metrics
from assay.storage.run_keys import history_key
from assay.storage.runs import write_run
from assay.storage.store import Store
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.resume import clear_progress
from assay.tasks.cache.stamping import Stamping
from assay.tasks.records import Job, Outcome
from assay.text import storable

Kept = Callable[[ModelResult], ModelResult]
"""What the `Run` that is returned has of each result. The store gets all of it."""


def record(
    job: Job,
    store: Store,
    history: History,
    stamping: Stamping,
    outcomes: Mapping[str, Outcome],
    warnings: list[str],
    kept: Kept,
) -> Run:
    night = _Night(job.run_id, history, stamping, kept)
    for model in outcomes:
        night.add(outcomes[model])
    night.add_missing()
    regressions = sorted(night.regressions, key=lambda one: one.model)
    run = run_of(job, history.fleet, list(worst_first(night.kept)), regressions, warnings)
    run = replace(run, ledger=store_ledger(store, replace(history.ledger, models=night.accepted)))
    restore_pointers(store, history, reread=job.full)
    # In this order a stopped run leaves no metrics alone, which would be the sign of a lost history.
    write_pointer(store, run, stamping.finish(store))
    write_metrics(store, run, night.rows, night.whole(run))
    write_run(store, run, night.whole(run))
    clear_progress(store, history.fleet.key, run.run_id)
    return run


class _Night:
    def __init__(self, run_id: str, history: History, stamping: Stamping, kept: Kept) -> None:
        self._run_id, self._before, self._stamping, self._kept = run_id, history.ledger.models, stamping, kept
        self._results = Shelf[str, ModelResult].of_records(ModelResult)
        self.accepted, self.rows = self._before.copy(), shelved_rows()
        self.kept: list[ModelResult] = []
        self.regressions: list[Regression] = []

    def add(self, outcome: Outcome) -> None:
        result, model = outcome.result, sys.intern(outcome.model.id)
        accepted, regression = self._judge(model, result)
        self._stamping.add(model, outcome, accepted)
        self._results[model] = result = replace(with_regressed_status(result, regression), model=model)
        self.rows[model] = outcome.measurements
        self.kept.append(self._kept(result))

    def add_missing(self) -> None:
        """Once all that have a result are in."""
        unread = [result.model for result in self.kept if result.outside_fault]
        for model in (model for model in self._before if model not in self._results):
            self._judge(model, None, unread)

    def _judge(
        self, model: str, result: ModelResult | None, unread: Sequence[str] = ()
    ) -> tuple[Accepted | None, Regression | None]:
        accepted, regression = judge_one(model, self._before.get(model), self._run_id, result, unread)
        if accepted:
            self.accepted[model] = accepted
        else:
            self.accepted.pop(model, None)
        if regression:
            self.regressions.append(regression := with_nodes([regression], [result] if result else [])[0])
        return accepted, regression

    def whole(self, run: Run) -> Iterator[ModelResult]:
        return (self._results[result.model] for result in run.models)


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
