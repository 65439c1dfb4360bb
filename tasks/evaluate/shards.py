"""Cut data sets into ranges of rows, run those on the workers, and add up what comes back."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from assay.errors import AssayError, InvalidModelError, RunError
from assay.fidelity.evaluation.estimates import evaluation_of
from assay.fidelity.evaluation.running import tally_of
from assay.fidelity.evaluation.tallies import Tally
from assay.fidelity.results import Evaluation
from assay.outside_faults import as_outside_fault
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.evaluate.files import opened
from assay.tasks.plan import expected_memory
from assay.tasks.records import Job, Trial
from assay.tasks.spread import Spread, Work
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.workspace import limits_for, workspace_of

_SHARD_ROWS, _SHARD_SECONDS = 25_000, 30.0
_SLACK = 4


class Shard(NamedTuple):
    trial: Trial
    rows: range


class Failure(NamedTuple):
    """The cluster would take an error in a result's place for its own."""

    error: AssayError


def evaluate(
    job: Job, spread: Spread, trials: Sequence[Trial], *, is_cut: bool = True
) -> list[Evaluation | AssayError]:
    """Without `is_cut`, each data set is one piece of work, so that its models load only once."""
    shards = [list(_shards_of(one)) if is_cut else [Shard(one, range(one.plan.rows))] for one in trials]
    results = iter(spread(tally_shards, job, [_work(shard) for own in shards for shard in own]).values())
    return [
        _added_up(job, trial, list(islice(results, len(own))))
        for trial, own in zip(trials, shards, strict=True)
    ]


def tally_shards(job: Job, shards: list[Shard], _: list[Tally | Failure]) -> list[Tally | Failure]:
    return [_tally(job, *shard) for shard in shards]


def _shards_of(trial: Trial) -> Iterator[Shard]:
    """The cuts lie between chunks, so each row has the same neighbours however many there are."""
    plan = trial.plan
    rows = min(_SHARD_ROWS, _SHARD_SECONDS / max(1e-9, plan.seconds_per_row * len(trial.models)))
    size = plan.rows if plan.function else math.ceil(rows / plan.chunk) * plan.chunk
    return (Shard(trial, range(first, min(first + size, plan.rows))) for first in range(0, plan.rows, size))


def _work(shard: Shard) -> Work[Shard]:
    trial, models = shard.trial, shard.trial.models.values()
    name = f"{trial.models['candidate'].id} on {trial.source.name}, from row {shard.rows.start}"
    return Work(name, shard, trial.source.entry.size, sum(map(expected_memory, models)))


def _tally(job: Job, trial: Trial, rows: range) -> Tally | Failure:
    jobs = {role: replace(trial.jobs.get(role, job), run_id=job.run_id) for role in trial.models}
    try:
        with ExitStack() as stack:
            sides = {role: LocalModel(jobs[role], model, stack) for role, model in trial.models.items()}
            data, own = stack.enter_context(opened(jobs[trial.owner], trial.source)), sides["candidate"]
            models = {role: side.open() for role, side in sides.items()}
            for side in sides.values():
                stack.enter_context(require_unchanged(side.job, side.model))
            expected = _SLACK * trial.plan.seconds_per_row * len(rows) / limits_for(own.own_settings).seconds
            runs = len(sides) * max(1, math.ceil(expected))
            return own.run(tally_of, models, trial.owner, data, trial.plan, rows, runs=runs)
    except SandboxError as fault:
        workspace_of(job.run_id).require_open()  # Stopping a run kills its sandboxes.
        return Failure(RunError(f"Running the rows of {trial.source.name} {fault}. {fault.advice}"))
    except (InvalidModelError, RunError) as error:
        return Failure(error)
    except (AssayError, OSError) as error:
        return Failure(as_outside_fault(error))


def _added_up(job: Job, trial: Trial, results: list[Tally | Failure | AssayError]) -> Evaluation | AssayError:
    whole = Tally()
    for result in results:
        if not isinstance(result, Tally):
            return result.error if isinstance(result, Failure) else result
        whole.merge(result)
    baseline = trial.models["baseline"].id if "baseline" in trial.models else None
    is_private = job.sink is not None and not job.settings.publish_samples
    return evaluation_of(trial.source.name, trial.plan, whole, baseline=baseline, is_private=is_private)
