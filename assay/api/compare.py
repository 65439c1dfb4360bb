"""Compare two models on the same inputs, and name the node at which they part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from assay.api.run import in_turn, one_model
from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.checks.baseline import Outcome, Plan, contest
from assay.fidelity.results import Located
from assay.fidelity.verdicts import Measurement, Status, Verdict, worst
from assay.runtime.models.onnx import Subject
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Optimizer, Target
from assay.settings import Device, ModelSettings, Settings
from assay.storage.backends.disk import explained
from assay.tasks.convert.workloads import convert, with_data_files
from assay.tasks.execute import probe_device, run_contained, subject_of
from assay.tasks.records import Case, Job, verdict_for
from assay.tasks.validate import validate
from assay.tasks.worker.checkout import checkout
from assay.tasks.worker.workspace import workspace_of

# Both models, the runs that measure noise, and then those that locate.
_RUNS, _RUNS_TO_LOCATE = 4, 8


@dataclass(frozen=True, kw_only=True)
class Comparison:
    status: Status
    message: str
    warnings: tuple[str, ...]
    baseline_device: str
    candidate_device: str
    runtime_version: str
    metrics: tuple[Measurement, ...]
    located: Located | None
    reproducer: Path | None
    """The folder, if one was written."""


def compare(
    baseline: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    settings: Settings | None = None,
    limit: str | None = None,
    locate: bool = False,
    reproducer: str | os.PathLike[str] | None = None,
    baseline_device: Device | None = None,
    candidate_device: Device | None = None,
    baseline_optimizer: Optimizer = "all",
    candidate_optimizer: Optimizer = "all",
) -> Comparison:
    """Run two models on the baseline's samples, or else the candidate's, or else made-up inputs.

    Each is whatever `run` takes. `limit` is such as "cosine >= 0.99". `reproducer` names a new or empty
    folder for the located node, which then holds real weights and inputs. Nothing else is stored.
    """
    settings, stated = settings or Settings(), ModelSettings(fidelity=limit)
    folder = None if reproducer is None else Path(reproducer).absolute()
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{reproducer} is in use. Name a new or empty folder, or remove that one first.")
    for level in {baseline_optimizer, candidate_optimizer} - set(get_args(Optimizer)):
        raise UsageError(f"The optimizer's levels are {', '.join(get_args(Optimizer))}, not {level!r}.")
    devices = [
        replace(settings, device=one or settings.device).device for one in (baseline_device, candidate_device)
    ]
    with _entered(baseline, settings) as (their_job, theirs), _entered(candidate, settings) as (job, ours):
        probed = {device: probe_device(job.run_id, device) for device in devices}
        their_job = replace(
            their_job, target=Target.of(settings, probed[devices[0]][0], 0, baseline_optimizer)
        )
        job = replace(job, target=Target.of(settings, probed[devices[1]][0], 0, candidate_optimizer))
        scratch = workspace_of(job.run_id).new_path()
        plan = Plan(
            settings=stated.over(job.settings.for_model(ours.found.id)),
            same_model=(their_job.source.location, theirs.found.id) == (job.source.location, ours.found.id),
            locate=locate or folder is not None,
            scratch=scratch,
            reproducer=scratch / "reproducer" if folder else None,
        )
        outcome = _held(their_job, theirs, job, ours, plan)
        if folder and plan.reproducer and outcome.located:
            with explained("write", folder):
                shutil.copytree(plan.reproducer, folder, dirs_exist_ok=True)
        elif folder:
            outcome.warnings.append("No reproducer was written, since no node was located.")
    verdict = worst(outcome.verdicts)
    return Comparison(
        status=verdict.status,
        message=verdict.message,
        warnings=tuple(dict.fromkeys([*theirs.warnings, *ours.warnings, *outcome.warnings])),
        baseline_device=their_job.target.device,
        candidate_device=job.target.device,
        runtime_version=probed[devices[1]][1],
        metrics=tuple(outcome.measurements),
        located=outcome.located,
        reproducer=folder if outcome.located else None,
    )


@contextmanager
def _entered(location: str | os.PathLike[str], settings: Settings) -> Iterator[tuple[Job, Case]]:
    """An ONNX model needs no workload here, and making one would take longer than all the rest."""
    with one_model(os.fspath(location), settings) as (job, cases, index):
        case = cases[index]
        if case.found.kind == "bundle":
            (case,) = validate(job, in_turn, convert(job, in_turn, [case]))
        elif not case.verdict and not case.found.archive and not job.source.local_path(case.found.key):
            try:
                with checkout(job, case.found) as path:
                    case = with_data_files(job, case, path)
            except AssayError as error:
                case = replace(case, verdict=verdict_for(error))
        yield job, case


def _held(their_job: Job, theirs: Case, job: Job, ours: Case, plan: Plan) -> Outcome:
    try:
        with ExitStack() as stack:
            subjects: list[Subject] = []
            for role, own_job, case in (("baseline", their_job, theirs), ("candidate", job, ours)):
                if case.verdict:
                    return _ended(role, case.verdict)
                subjects.append(stack.enter_context(subject_of(own_job, case)))
            runs = _RUNS + _RUNS_TO_LOCATE * plan.locate
            return run_contained(job, ours, contest, *subjects, plan, runs=runs)
    except SandboxError as fault:
        outcome = fault.checkpoint or Outcome()
        if outcome.doing:
            outcome.verdicts.append(Verdict(Status.ERROR, f"{outcome.doing} {fault}. {fault.advice}"))
        else:
            outcome.warnings.append(f"Locating {fault}. {fault.advice}")
        return outcome
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        return _ended(role, verdict_for(error))


def _ended(role: str, verdict: Verdict) -> Outcome:
    return Outcome(verdicts=[Verdict(verdict.status, f"The {role}: {verdict.message}")])
