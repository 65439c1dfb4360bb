"""The path of a model, from checkout to publish. One Dask task takes a batch of models along all of it."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from assay.errors import AssayError
from assay.outside_faults import as_outside_fault
from assay.runtime.sandbox.processes import preload
from assay.tasks.cache.resume import save_progress
from assay.tasks.convert.workloads import convert
from assay.tasks.evaluate.planning import plan_evaluations
from assay.tasks.execute.baseline import compare_with_baseline
from assay.tasks.execute.cost import compare_cost
from assay.tasks.execute.drift import compare_with_history
from assay.tasks.execute.examples import execute
from assay.tasks.execute.targets import compare_on_targets
from assay.tasks.ingest.baselines import named_baseline
from assay.tasks.locate import locate
from assay.tasks.provenance import first_outcome
from assay.tasks.publish.workloads import Publisher
from assay.tasks.records import Baseline, Due, Job, Outcome
from assay.tasks.validate import validate
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.prefetch import prefetching
from assay.tasks.worker.workspace import SANDBOX_MODULES, workspace_of

_log = logging.getLogger(__name__)

Stage = Callable[[LocalModel, Outcome], Outcome]


def check_batch(job: Job, batch: list[Due], needed: list[Outcome]) -> list[Outcome]:
    """Each model's outcome, with all its files durable. `needed` has the baselines from other tasks."""
    preload(*SANDBOX_MODULES)
    known = {outcome.model.id: outcome for outcome in needed}
    has_history, outcomes = any(due.model.accepted for due in batch), dict[str, Outcome]()
    publisher = Publisher(job, job.sink, has_history=has_history) if job.sink else None
    with prefetching(job, [due.model for due in batch]):
        for due in batch:
            if publisher and outcomes:
                publisher.send_ahead()
            outcomes[due.model.id] = _check(job, due, known, publisher)
    if publisher:
        outcomes = publisher.finish(outcomes)
        known |= {baseline.name: baseline.outcome for _, baseline in batch if baseline and baseline.outcome}
        save_progress(job, publisher.store, outcomes.values(), known)
    # The coordinator has the accepted results already.
    return [replace(one, model=replace(one.model, accepted=None)) for one in outcomes.values()]


def checking_stages(baseline: Baseline | None) -> list[Stage]:
    """Those between validate and publish."""
    planning, with_baseline, locating = (
        partial(stage, baseline=baseline) for stage in (plan_evaluations, compare_with_baseline, locate)
    )
    return [
        execute,
        compare_cost,
        compare_with_history,
        planning,
        with_baseline,
        compare_on_targets,
        locating,
    ]


def run_stages(local: LocalModel, outcome: Outcome, *stages: Stage) -> Outcome:
    """Each stage skips a model that it has no work for. An outside fault costs only the model that met it."""
    for stage in stages:
        if outcome.result.outside_fault:
            break
        try:
            outcome = stage(local, outcome)
        except (AssayError, OSError) as error:
            outcome = outcome.ended_by(as_outside_fault(error))
        # Stopping a run kills its sandboxes, which must not pass for a model's crash.
        workspace_of(local.job.run_id).require_open()
    return outcome.transient() if local.device_work.has_failed else outcome


def _check(job: Job, due: Due, known: Mapping[str, Outcome], publisher: Publisher | None) -> Outcome:
    """A model stays unjudged after validate if only the whole fleet's outcomes can tell its baseline."""
    model, baseline = due
    with ExitStack() as stack:
        local = LocalModel(job, model, stack, publisher.blobs if publisher else None)
        outcome = run_stages(local, first_outcome(job, model), convert, validate)
        if not (baseline or outcome.is_judged):
            is_linked = outcome.baseline_link and local.own_settings.baseline is None
            if is_linked or (model.baseline and model.baseline not in known):
                return outcome
            baseline = named_baseline(model.baseline, known) if model.baseline else None
        outcome = run_stages(
            local, outcome, *checking_stages(baseline), *([publisher.add] if publisher else [])
        )
    _log.info("Checked %s: %s", model.id, outcome.result.status)
    return outcome
