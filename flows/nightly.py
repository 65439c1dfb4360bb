"""The nightly: ingest a source, check its models on a cluster, and record one new run."""

import os
from dataclasses import dataclass, replace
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
from assay.tasks.ingest.fleet_choice import choose_history, known_fleet
from assay.tasks.ingest.listing import ingest
from assay.tasks.notify import notify
from assay.tasks.pipeline import Checked, Group, check_batch
from assay.tasks.plan import outcomes_of, plan, plan_awaited, with_history
from assay.tasks.record import record
from assay.tasks.records import FleetModel, Job, Outcome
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
    settings = settings or Settings()
    # A job travels to Dask's scheduler and workers with its settings, and this URL is a secret.
    webhook, settings = settings.webhook, replace(settings, webhook=None)
    started_at = datetime.now(UTC)
    backend = open_source(os.fspath(source), os.fspath(store))
    backend.check(write=False)
    opened_store = Store.open(os.fspath(store))
    run_id = next_run_id(opened_store, started_at)
    with (
        writing(opened_store) as lease,
        open_workers(settings, run_id, backend, opened_store) as workers,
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
        body = _Night(job, opened_store, lease, workers, webhook, progress).run
        return run_flow("assay-nightly", run_id, body, embedded=settings.prefect, summary=_summary)


@dataclass(frozen=True)
class _Ingested:
    ids: list[str]
    due: list[FleetModel]
    carried: dict[str, Outcome]
    """The outcomes that an earlier run left, for the models that need not run."""
    history: History
    reuse: Reuse
    warnings: list[str]


@dataclass
class _Night:
    job: Job
    store: Store
    lease: Lease
    workers: Workers
    webhook: str | None
    progress: Progress | None

    def run(self, track: Track) -> Run:
        ingested = track("ingest", partial(self._ingest, self._spread(track, "ingest")))
        job, due, outcomes = ingested.reuse.job, ingested.due, ingested.carried
        if due:
            job = replace(job, target=replace(job.target, threads=self.workers.cluster.threads))
        awaiting = track(
            "check", partial(_check, self._spread(track, "check"), job, plan(due, outcomes), outcomes)
        )
        if awaiting:
            work = plan_awaited(job, awaiting, outcomes)
            track("baselines", partial(_check, self._spread(track, "baselines"), job, work, outcomes))
        in_order = [outcomes[model] for model in ingested.ids]
        if all(outcome.result.outside_fault for outcome in in_order):
            raise StorageError(
                f"No model of {job.source.location} could be judged. {in_order[0].result.message}"
            )
        self.lease.confirm()
        warnings = ingested.warnings + self.workers.warnings()
        run = track("record", partial(record, job, ingested.history, ingested.reuse, in_order, warnings))
        faults = track("notify", partial(notify, self.webhook, run)) if self.webhook else []
        return msgspec.structs.replace(run, warnings=(*run.warnings, *faults))

    def _spread(self, track: Track, phase: str) -> Spread:
        return self.workers.spread_for(phase, self.progress, track.progress)

    def _ingest(self, spread: Spread) -> _Ingested:
        listing = {entry.key: entry for entry in self.job.source.list()}
        fleets, source = list_fleets(self.store), storable(self.job.source.location)
        runtime = self.workers.runtime()
        target = Target.of(self.job.settings, runtime.device)
        job = replace(self.job, target=target, runtime_version=runtime.version, device_reason=runtime.reason)
        reuse, name = Reuse(job, environment_stamp(job, runtime.machines)), job.settings.fleet
        reuse.recall(self.store, known := known_fleet(fleets, name, source))
        models, warnings = ingest(job, spread, listing.values(), reuse.findings)
        history = choose_history(self.store, fleets, name, source, {model.id for model in models})
        reuse.job = replace(job, fleet=history.fleet.key)
        if history.fleet != known:  # Only its models could tell which fleet this is.
            reuse.recall(self.store, history.fleet)
        models = with_history(job, history.ledger, models)
        due, carried = reuse.applied_to(models, listing)
        return _Ingested(
            [model.id for model in models], due, carried, history, reuse, history.warnings + warnings
        )


def _check(spread: Spread, job: Job, work: list[Work[Group]], outcomes: dict[str, Outcome]) -> list[Group]:
    """Add to `outcomes`, and return the groups that await a baseline."""
    awaiting = []
    for one, checked in zip(work, spread(check_batch, job, work), strict=True):
        outcomes |= {outcome.model.id: outcome for outcome in outcomes_of(job, one.item, checked)}
        awaiting += [one.item] if isinstance(checked, Checked) and checked.awaits_baseline else []
    return awaiting


def _summary(run: Run) -> str:
    return render_markdown(report_of(run))
