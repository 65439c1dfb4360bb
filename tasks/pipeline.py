"""The path of a model, from checkout to publish. One Dask task takes a batch of models along all of it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from assay.errors import AssayError
from assay.outside_faults import outside_fault_in
from assay.storage.store import BlobBatch
from assay.tasks.cache.resume import save_progress
from assay.tasks.convert.shared_samples import settle_claims
from assay.tasks.convert.workloads import convert
from assay.tasks.execute.baseline import compare_with_baseline
from assay.tasks.execute.drift import compare_with_history
from assay.tasks.execute.examples import execute
from assay.tasks.execute.targets import compare_on_targets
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


@dataclass(frozen=True)
class Checked:
    outcomes: list[Outcome]
    awaits_baseline: bool = False
    """Only the whole fleet's outcomes can tell its baseline, so it went no further than validate."""


def check_batch(job: Job, groups: list[Group], needed: list[Checked]) -> list[Checked]:
    """`needed` has the baselines that other tasks checked. All that it returns is durable in the sink."""
    known = {outcome.model.id: outcome for checked in needed for outcome in checked.outcomes}
    publisher = Publisher(job, job.sink) if job.sink else None
    checked = [_check_group(job, group, known, publisher) for group in groups]
    if publisher:
        named = publisher.finish(outcome for one in checked for outcome in one.outcomes)
        checked = [replace(one, outcomes=[named[old.model.id] for old in one.outcomes]) for one in checked]
        known |= {
            one.name: one.outcome for group in groups for one in group.baselines.values() if one.outcome
        }
        save_progress(
            job, publisher.store, [one for group in checked for one in group.outcomes], known | named
        )
    # The coordinator has the accepted results already.
    return [
        replace(one, outcomes=[replace(old, model=replace(old.model, accepted=None)) for old in one.outcomes])
        for one in checked
    ]


def convert_together(
    job: Job, models: Sequence[FleetModel], stack: ExitStack, blobs: BlobBatch | None = None
) -> list[tuple[LocalModel, Outcome]]:
    """The models' files stay on this machine until `stack` closes."""
    local_models = [LocalModel(job, model, stack, blobs) for model in models]
    outcomes = [run_stages(local, first_outcome(job, local.model), convert) for local in local_models]
    return list(zip(local_models, settle_claims(local_models, outcomes), strict=True))


def checking_stages(baseline: Baseline | None) -> list[Stage]:
    """Those between validate and publish."""
    return [
        execute,
        compare_with_history,
        partial(compare_with_baseline, baseline=baseline),
        compare_on_targets,
        partial(locate, baseline=baseline),
    ]


def run_stages(local: LocalModel, outcome: Outcome, *stages: Stage) -> Outcome:
    """Each stage skips a model that it has no work for. An outside fault costs only the model that met it."""
    for stage in stages:
        if outcome.result.outside_fault:
            break
        try:
            outcome = stage(local, outcome)
        except (AssayError, OSError) as error:
            if (fault := outside_fault_in(error)) is None:
                raise
            outcome = outcome.ended_by(fault)
        # Stopping a run kills its sandboxes, which must not pass for a model's crash.
        workspace_of(local.job.run_id).require_open()
    return outcome


def _check_group(
    job: Job, group: Group, known: Mapping[str, Outcome], publisher: Publisher | None
) -> Checked:
    with ExitStack() as stack:
        converted = convert_together(job, group.models, stack, publisher.blobs if publisher else None)
        outcomes = {local.model.id: run_stages(local, outcome, validate) for local, outcome in converted}
        if any(_awaits_baseline(job, group, outcome, {**known, **outcomes}) for outcome in outcomes.values()):
            return Checked(list(outcomes.values()), awaits_baseline=True)
        for local, _ in converted:
            model, baseline = local.model, group.baselines.get(local.model.id)
            if baseline is None and (
                other := outcomes.get(model.baseline or "") or known.get(model.baseline or "")
            ):
                baseline = Baseline(other.model.id, other.result, other)
            stages = [*checking_stages(baseline), *([publisher.add] if publisher else [])]
            outcomes[model.id] = run_stages(local, outcomes[model.id], *stages)
            _log.info("Checked %s: %s", model.id, outcomes[model.id].result.status)
    return Checked(list(outcomes.values()))


def _awaits_baseline(job: Job, group: Group, outcome: Outcome, known: Mapping[str, Outcome]) -> bool:
    model = outcome.model
    if outcome.is_judged or model.id in group.baselines:
        return False
    is_linked = outcome.baseline_link and job.settings.for_model(model.id).baseline is None
    return bool(is_linked or (model.baseline and model.baseline not in known))
