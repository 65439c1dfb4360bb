"""The path of a model, from checkout to publish. One Dask task takes a batch of models along all of it."""

import logging
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from assay.errors import AssayError
from assay.outside_faults import as_outside_fault
from assay.storage.store import BlobBatch
from assay.tasks.cache.resume import save_progress
from assay.tasks.convert.workloads import convert, settle_claims
from assay.tasks.execute.baseline import compare_with_baseline
from assay.tasks.execute.drift import compare_with_history
from assay.tasks.execute.examples import execute
from assay.tasks.execute.targets import compare_on_targets
from assay.tasks.ingest.baselines import named_baseline
from assay.tasks.locate import locate
from assay.tasks.provenance import first_outcome
from assay.tasks.publish.workloads import Publisher
from assay.tasks.records import Baseline, FleetModel, Job, Outcome
from assay.tasks.validate import validate
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.workspace import workspace_of

_log = logging.getLogger(__name__)

Stage = Callable[[LocalModel, Outcome], Outcome]


@dataclass(frozen=True)
class Group:
    """One model, or those of one folder that can only tell together whose its samples are."""

    models: tuple[FleetModel, ...]
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    """By the variant's id, those that the coordinator already has."""


class Converted(NamedTuple):
    local: LocalModel
    outcome: Outcome


def check_batch(job: Job, groups: list[Group], needed: list[list[Outcome]]) -> list[list[Outcome]]:
    """Each group's outcomes, with all their files durable. `needed` has the baselines from other tasks.

    A group stays unjudged after validate if only the whole fleet's outcomes can tell its baseline.
    """
    known = {outcome.model.id: outcome for outcomes in needed for outcome in outcomes}
    publisher, outcomes = Publisher(job, job.sink) if job.sink else None, dict[str, Outcome]()
    for group in groups:
        outcomes |= _check_group(job, group, known, publisher)
        known |= {one.name: one.outcome for one in group.baselines.values() if one.outcome}
    if publisher:
        outcomes = publisher.finish(outcomes)
        save_progress(job, publisher.store, outcomes.values(), known | outcomes)
    # The coordinator has the accepted results already.
    outcomes = {name: replace(one, model=replace(one.model, accepted=None)) for name, one in outcomes.items()}
    return [[outcomes[model.id] for model in group.models] for group in groups]


def convert_together(
    job: Job, models: Sequence[FleetModel], stack: ExitStack, blobs: BlobBatch | None = None
) -> list[Converted]:
    """The models' files stay on this machine until `stack` closes."""
    local_models = [LocalModel(job, model, stack, blobs) for model in models]
    outcomes = [run_stages(local, first_outcome(job, local.model), convert) for local in local_models]
    return list(map(Converted, local_models, settle_claims(local_models, outcomes)))


def checking_stages(baseline: Baseline | None) -> list[Stage]:
    """Those between validate and publish."""
    with_baseline, locating = (partial(stage, baseline=baseline) for stage in (compare_with_baseline, locate))
    return [execute, compare_with_history, with_baseline, compare_on_targets, locating]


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
    return outcome


def _check_group(
    job: Job, group: Group, known: dict[str, Outcome], publisher: Publisher | None
) -> dict[str, Outcome]:
    with ExitStack() as stack:
        converted = convert_together(job, group.models, stack, publisher.blobs if publisher else None)
        outcomes = {local.model.id: run_stages(local, outcome, validate) for local, outcome in converted}
        at_hand = ChainMap(outcomes, known)
        if any(_awaits_baseline(job, group, outcome, at_hand) for outcome in outcomes.values()):
            return outcomes
        for local, _ in converted:
            model, wanted = local.model.id, local.model.baseline
            baseline = group.baselines.get(model) or (named_baseline(wanted, at_hand) if wanted else None)
            stages = [*checking_stages(baseline), *([publisher.add] if publisher else [])]
            outcomes[model] = run_stages(local, outcomes[model], *stages)
            _log.info("Checked %s: %s", model, outcomes[model].result.status)
    return outcomes


def _awaits_baseline(job: Job, group: Group, outcome: Outcome, known: Mapping[str, Outcome]) -> bool:
    model = outcome.model
    if outcome.is_judged or model.id in group.baselines:
        return False
    is_linked = outcome.baseline_link and job.settings.for_model(model.id).baseline is None
    return bool(is_linked or (model.baseline and model.baseline not in known))
