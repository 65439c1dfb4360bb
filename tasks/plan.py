"""Plan: which models make one piece of work, what memory each needs, and which must come after which."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from assay.errors import AssayError
from assay.storage.ledger import Ledger
from assay.tasks.ingest.baselines import baseline_ids, baseline_of, named_baseline
from assay.tasks.ingest.listing import is_unread_companion
from assay.tasks.pipeline import Group, check_batch
from assay.tasks.provenance import first_outcome
from assay.tasks.records import FleetModel, Job, Outcome
from assay.tasks.spread import Spread, Work
from assay.topological import reachable

# The file, its parsed form, the runtime's copy, and that copy's weights packed for its kernels.
_COPIES_OF_A_MODEL = 4
_HEADROOM = 1.25


def with_history(job: Job, ledger: Ledger, models: Iterable[FleetModel]) -> list[FleetModel]:
    """Each model with its accepted result and its baseline."""
    models = [model for model in models if model.id in ledger.models or not is_unread_companion(model)]
    baselines = baseline_ids(job.settings, [model.id for model in models])
    return [replace(one, accepted=ledger.models.get(one.id), baseline=baselines[one.id]) for one in models]


def plan(due: Sequence[FleetModel], reused: Mapping[str, Outcome]) -> list[Work[Group]]:
    """A variant needs the work that has its baseline, which comes before it unless the two form a cycle."""
    by_id, groups = {model.id: model for model in due}, dict[str, list[FleetModel]]()
    for model in sorted(due, key=lambda model: _baselines_above(model, by_id)):
        groups.setdefault(f"{model.place}/" if model.samples.are_shared else model.id, []).append(model)
    work, places = list[Work[Group]](), dict[str, int]()
    for models in sorted(groups.values(), key=lambda models: _baselines_above(models[-1], by_id)):
        wanted = {model.id: model.baseline for model in models if model.baseline}
        at_hand = {one: named_baseline(other, reused) for one, other in wanted.items() if other not in by_id}
        needs = {places[other] for other in wanted.values() if other in places}
        others = [by_id[other] for other in wanted.values() if other in by_id]
        places |= dict.fromkeys((model.id for model in models), len(work))
        work.append(_work(Group(tuple(models), at_hand), others, tuple(sorted(needs))))
    return work


def plan_unjudged(
    job: Job, work: Iterable[Work[Group]], outcomes: Mapping[str, Outcome]
) -> Iterator[Work[Group]]:
    """The groups that awaited a baseline, now that every model's digests are known."""
    for models in (one.item.models for one in work):
        if not all(outcomes[model.id].is_judged for model in models):
            found = {one.id: baseline_of(job, outcomes[one.id], one.baseline, outcomes) for one in models}
            yield _work(Group(models, {model: baseline for model, baseline in found.items() if baseline}))


def check_all(job: Job, spread: Spread, work: Sequence[Work[Group]]) -> dict[str, Outcome]:
    """By id. The models of a group that the cluster gave up on have that error."""
    outcomes = []
    for one, checked in zip(work, spread(check_batch, job, work), strict=True):
        if isinstance(checked, AssayError):
            checked = [first_outcome(job, model).ended_by(checked) for model in one.item.models]
        outcomes += checked
    return {outcome.model.id: outcome for outcome in outcomes}


def _work(group: Group, others: Iterable[FleetModel] = (), needs: tuple[int, ...] = ()) -> Work[Group]:
    """A task loads one model at a time, and its baselines are among those."""
    baselines = (baseline.outcome.model for baseline in group.baselines.values() if baseline.outcome)
    memory = max(map(_expected_memory, (*group.models, *others, *baselines)))
    size = sum(model.size for model in group.models)
    return Work(group.models[0].id, group, size, memory, len(group.models), needs)


def _expected_memory(model: FleetModel) -> int:
    measured = (model.accepted and model.accepted.result.peak_memory_bytes) or 0
    return max(_COPIES_OF_A_MODEL * model.size, int(_HEADROOM * measured))


def _baselines_above(model: FleetModel, by_id: Mapping[str, FleetModel]) -> int:
    return len(reachable([model.id], lambda one: by_id.keys() & {by_id[one].baseline or ""})) - 1
