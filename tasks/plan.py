"""Plan: what each model is held against, what memory it needs, and which must come after which."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from assay.errors import AssayError
from assay.storage.ledger import Ledger
from assay.tasks.ingest.baselines import baseline_ids, baseline_of, named_baseline
from assay.tasks.ingest.listing import is_unread_companion
from assay.tasks.pipeline import Due, check_batch
from assay.tasks.provenance import first_outcome
from assay.tasks.records import Baseline, FleetModel, Job, Outcome
from assay.tasks.spread import Spread, Work
from assay.topological import reachable

# The file, its parsed form, the runtime's copy, and that copy's weights packed for its kernels.
_COPIES_OF_A_MODEL = 4
_HEADROOM = 1.25


def with_history(
    job: Job, ledger: Ledger, models: Iterable[FleetModel], others: Iterable[str] = ()
) -> list[FleetModel]:
    """Each model with its accepted result and its baseline, which may also be among the ids in `others`."""
    models = [model for model in models if model.id in ledger.models or not is_unread_companion(model)]
    baselines = baseline_ids(job.settings, [*(model.id for model in models), *others])
    originals = set(baselines.values())
    return [
        replace(
            one,
            accepted=ledger.models.get(one.id),
            baseline=baselines[one.id],
            is_baseline=one.id in originals,
        )
        for one in models
    ]


def plan(due: Sequence[FleetModel], reused: Mapping[str, Outcome]) -> list[Work[Due]]:
    """A variant needs the work that has its baseline, which comes before it unless the two form a cycle."""
    by_id, work, places = {model.id: model for model in due}, list[Work[Due]](), dict[str, int]()
    for model in sorted(due, key=lambda model: _baselines_above(model, by_id)):
        wanted, places[model.id] = model.baseline or "", len(work)
        at_hand = named_baseline(wanted, reused) if wanted and wanted not in by_id else None
        work.append(_work(model, at_hand, by_id.get(wanted), (places[wanted],) if wanted in places else ()))
    return work


def plan_unjudged(
    job: Job, work: Iterable[Work[Due]], outcomes: Mapping[str, Outcome]
) -> Iterator[Work[Due]]:
    """The models that awaited a baseline, now that every model's digests are known."""
    for model in (one.item.model for one in work if not outcomes[one.name].is_judged):
        yield _work(model, baseline_of(job, outcomes[model.id], model.baseline, outcomes))


def check_all(job: Job, spread: Spread, work: Sequence[Work[Due]]) -> dict[str, Outcome]:
    """By id. A model that the cluster gave up on has that error."""
    return {
        one.name: first_outcome(job, one.item.model).ended_by(result)
        if isinstance(result, AssayError)
        else result
        for one, result in zip(work, spread(check_batch, job, work), strict=True)
    }


def _work(
    model: FleetModel, baseline: Baseline | None, other: FleetModel | None = None, needs: tuple[int, ...] = ()
) -> Work[Due]:
    """A task loads one model at a time, and the baseline is among those."""
    other = baseline.outcome.model if baseline and baseline.outcome else other
    memory = max(expected_memory(model), expected_memory(other or model))
    return Work(model.id, Due(model, baseline), model.size, memory, needs)


def expected_memory(model: FleetModel) -> int:
    measured = (model.accepted and model.accepted.result.peak_memory_bytes) or 0
    return max(_COPIES_OF_A_MODEL * model.size, int(_HEADROOM * measured))


def _baselines_above(model: FleetModel, by_id: Mapping[str, FleetModel]) -> int:
    return len(reachable([model.id], lambda one: by_id.keys() & {by_id[one].baseline or ""})) - 1
