"""Plan: what each model is held against, what memory it needs, and which must come after which."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from assay.errors import AssayError
from assay.fidelity.history.accepted import Accepted
from assay.shelf import Derived
from assay.storage.ledger import Ledger
from assay.tasks.ingest.baselines import baseline_ids, baselines_of, named_baseline
from assay.tasks.ingest.listing import is_unread_companion
from assay.tasks.provenance import first_outcome
from assay.tasks.records import Due, FleetModel, Job, Outcome
from assay.tasks.spread import Spread, Work
from assay.topological import reachable

# The file, its parsed form, the runtime's copy, and that copy's weights packed for its kernels.
_COPIES_OF_A_MODEL = 4
_HEADROOM = 1.25


def with_history(
    job: Job, ledger: Ledger, models: Iterable[FleetModel], others: Iterable[str] = ()
) -> list[FleetModel]:
    """Each model with its accepted memory and its baseline, which may also be among the ids in `others`."""
    models = [model for model in models if model.id in ledger.models or not is_unread_companion(model)]
    baselines = baseline_ids(job.settings, [*(model.id for model in models), *others])
    originals = set(baselines.values())
    return [
        replace(
            one,
            id=sys.intern(one.id),
            peak_memory_bytes=(old.result.peak_memory_bytes or 0)
            if (old := ledger.models.get(one.id))
            else 0,
            baseline=baselines[one.id],
            is_baseline=one.id in originals,
        )
        for one in models
    ]


def plan(
    due: Sequence[FleetModel], accepted: Mapping[str, Accepted], reused: Mapping[str, Outcome]
) -> list[Work[Due]]:
    """A variant needs the work that has its baseline, which comes before it unless the two form a cycle."""
    by_id, work, places = {model.id: model for model in due}, list[Work[Due]](), dict[str, int]()
    waited_for = {model.baseline for model in due} & by_id.keys()

    def complete(item: Due) -> Due:
        model, baseline = item
        if not baseline and model.baseline and model.baseline not in waited_for:
            baseline = named_baseline(model.baseline, reused)
        return Due(replace(model, accepted=accepted.get(model.id)), baseline)

    for model in sorted(due, key=lambda model: _baselines_above(model, by_id)):
        wanted, places[model.id] = model.baseline or "", len(work)
        other = reused[wanted].model if wanted in reused and wanted not in by_id else by_id.get(wanted)
        needs = (places[wanted],) if wanted in places else ()
        work.append(Work(model.id, Due(model), model.size, _memory_for(model, other), needs, complete))
    return work


def plan_unjudged(
    job: Job, work: Sequence[Work[Due]], outcomes: Mapping[str, Outcome]
) -> Iterator[Work[Due]]:
    """For the models that awaited a baseline, now that every model's digests are known."""
    variants = [(outcomes[one.name], one.item.model.baseline) for one in work]
    for one, baseline in zip(work, baselines_of(job, variants, outcomes), strict=True):
        model = one.to_send().model
        memory = _memory_for(model, baseline.outcome.model if baseline and baseline.outcome else None)
        yield Work(one.name, Due(model, baseline), model.size, memory)


def check_all(job: Job, spread: Spread, work: Sequence[Work[Due]]) -> Mapping[str, Outcome]:
    """By id. A model that the cluster gave up on has that error."""
    if not work:
        return {}
    from assay.tasks.pipeline import check_batch  # Importing the checks takes a quarter of a quiet night.

    results, places = spread(check_batch, job, work), {one.name: place for place, one in enumerate(work)}

    def outcome_of(model: str) -> Outcome:
        if isinstance(result := results[places[model]], AssayError):
            return first_outcome(job, work[places[model]].item.model).ended_by(result)
        return result

    return Derived(places, outcome_of)


def _memory_for(model: FleetModel, baseline: FleetModel | None) -> int:
    """A task loads one model at a time, and the baseline is among those."""
    return max(expected_memory(model), expected_memory(baseline or model))


def expected_memory(model: FleetModel) -> int:
    return max(_COPIES_OF_A_MODEL * model.size, int(_HEADROOM * model.peak_memory_bytes))


def _baselines_above(model: FleetModel, by_id: Mapping[str, FleetModel]) -> int:
    return len(reachable([model.id], lambda one: by_id.keys() & {by_id[one].baseline or ""})) - 1
