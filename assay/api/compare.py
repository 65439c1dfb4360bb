"""Compare two models on the same inputs, and name the node at which they part."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from assay.api.one_model import OneModel, one_model, require_no_outside_fault
from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.checks.candidate import Judged, Request, check_candidate
from assay.fidelity.results import Located
from assay.fidelity.side_by_side import RUNS, Compared, Role
from assay.fidelity.verdicts import Measurement, Status, Verdict, verdict_for, worst
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Optimizer, Target
from assay.settings import Device, ModelSettings, Settings
from assay.storage.backends.disk import explained
from assay.tasks.convert.workloads import find_data_files
from assay.tasks.pipeline import run_stages
from assay.tasks.provenance import first_outcome
from assay.tasks.records import Outcome
from assay.tasks.validate import validate
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.devices import probe_device
from assay.tasks.worker.local_model import LocalModel

_RUNS_TO_LOCATE = 8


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
    with (
        one_model(os.fspath(baseline), settings) as first,
        one_model(os.fspath(candidate), settings) as second,
    ):
        probed = {device: probe_device(second.job.run_id, device) for device in devices}
        theirs, their_outcome = _opened(
            first, Target.of(settings, probed[devices[0]][0], 0, baseline_optimizer)
        )
        ours, outcome = _opened(second, Target.of(settings, probed[devices[1]][0], 0, candidate_optimizer))
        scratch = ours.scratch()
        request = Request(
            settings=stated.over(ours.own_settings),
            same_model=(theirs.job.source.location, theirs.model.id)
            == (ours.job.source.location, ours.model.id),
            scratch=scratch if locate or folder else None,
            reproducer=scratch / "reproducer" if folder else None,
        )
        judged = _judged({"baseline": (theirs, their_outcome), "candidate": (ours, outcome)}, request)
        if folder and request.reproducer and judged.located:
            with explained("write", folder):
                shutil.copytree(request.reproducer, folder, dirs_exist_ok=True)
        elif folder:
            judged.warnings.append("No reproducer was written, since no node was located.")
    verdict = worst(judged.verdicts)
    return Comparison(
        status=verdict.status,
        message=verdict.message,
        warnings=tuple(
            dict.fromkeys([*their_outcome.result.warnings, *outcome.result.warnings, *judged.warnings])
        ),
        baseline_device=theirs.job.target.device,
        candidate_device=ours.job.target.device,
        runtime_version=probed[devices[1]][1],
        metrics=tuple(judged.measurements),
        located=judged.located,
        reproducer=folder if judged.located else None,
    )


def _opened(one: OneModel, target: Target) -> tuple[LocalModel, Outcome]:
    """An ONNX model needs no workload here, and making one would take longer than all the rest."""
    job = replace(one.job, target=target)
    if one.model.kind == "bundle":
        local, outcome = one.converted(job)
        return local, require_no_outside_fault(run_stages(local, outcome, validate))
    local, outcome = LocalModel(job, one.model, one.stack), first_outcome(job, one.model)
    if not (outcome.is_judged or one.model.archive or job.source.local_path(one.model.key)):
        try:
            find_data_files(local)
        except AssayError as error:
            outcome = outcome.judged(verdict_for(error))
    return local, outcome


def _judged(sides: dict[Role, tuple[LocalModel, Outcome]], request: Request) -> Judged:
    models, ((theirs, _), (ours, _)) = [], sides.values()
    try:
        for role, (local, outcome) in sides.items():
            if outcome.is_judged:
                return Judged([Verdict(outcome.result.status, f"The {role}: {outcome.result.message}")])
            models.append(local.open())
        ours.log(f"baseline {theirs.model.id}")
        with require_unchanged(theirs.job, theirs.model):
            return ours.run(
                check_candidate, *models, request, runs=RUNS + _RUNS_TO_LOCATE * bool(request.scratch)
            )
    except SandboxError as fault:
        if isinstance(judged := fault.checkpoint, Judged):
            return replace(judged, warnings=[*judged.warnings, f"Locating {fault}. {fault.advice}"])
        running = isinstance(judged, Compared) and judged.running
        doing = f"Running the {running}" if running else "Comparing the outputs"
        return Judged([Verdict(Status.ERROR, f"{doing} {fault}. {fault.advice}")])
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        verdict = verdict_for(error)
        return Judged([Verdict(verdict.status, f"The {role}: {verdict.message}")])
