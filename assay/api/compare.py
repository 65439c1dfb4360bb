"""Compare two models on the same inputs, and name the node at which they part."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from assay.api.compare_data import DataComparison
from assay.api.given import Inputs, ModelLike, example_of, location_of, unused_folder
from assay.api.one_model import Converted, OneModel, one_model
from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.checks.candidate import check_candidate, of_side, rows_of, verdict_of
from assay.fidelity.checks.variant import Judged
from assay.fidelity.execution import Probing, verdict_on_crash
from assay.fidelity.probe_limits import Chosen, within_limits
from assay.fidelity.results import Cost, Evaluation, Located, Measurement, Status, Verdict, verdict_for
from assay.fidelity.side_by_side import RUNS, Call, Role
from assay.formats.values import Example
from assay.runtime.engines import runtime_version
from assay.runtime.engines.placement import PlacementLog, watched
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME, Device, ModelSettings, Optimizer, Settings, TargetSettings
from assay.storage.backends.disk import explained
from assay.tasks.convert.workloads import find_data_files
from assay.tasks.provenance import first_outcome
from assay.tasks.validate import validate
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.devices import probe_device, require_usable, runtime_of_target, target_here
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.workspace import workspace_of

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
    evaluations: tuple[Evaluation, ...] = ()
    baseline_cost: Cost | None = None
    candidate_cost: Cost | None = None
    baseline_runtime: str = ""
    """The engine or the release that ran it, with its precision. Empty for Assay's own ONNX Runtime."""
    candidate_runtime: str = ""

    @property
    def is_bad(self) -> bool:
        """Whether the command exits 1: the status is bad, or the two did not both run."""
        return self.status.is_bad or self.status in (Status.UNSUPPORTED, Status.SKIPPED)


def compare(
    baseline: ModelLike,
    candidate: ModelLike,
    *,
    inputs: Inputs | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: str | None = None,
    settings: Settings | None = None,
    limit: str | None = None,
    locate: bool = False,
    reproducer: str | os.PathLike[str] | None = None,
    baseline_device: Device | None = None,
    candidate_device: Device | None = None,
    baseline_optimizer: Optimizer = "all",
    candidate_optimizer: Optimizer = "all",
    baseline_target: str | TargetSettings | None = None,
    candidate_target: str | TargetSettings | None = None,
) -> Comparison:
    """Run two models on `inputs`, or else on the baseline's samples, the candidate's, or made-up inputs.

    `data` is an npz or Parquet file whose rows they also run on, and `labels` its column of true answers.
    Each model is whatever `run` takes. `limit` is such as "cosine >= 0.99". `reproducer` names a new or empty
    folder for the located node, which then holds real weights and inputs. Nothing else is stored.
    A side's target is a name in `settings.targets`, an engine's name, or the settings of one. It takes the
    place of that side's device and optimizer.
    """
    settings, stated = settings or Settings(), ModelSettings(fidelity=limit, labels=labels)
    folder = None if reproducer is None else unused_folder(reproducer)
    ways = (
        _way(settings, "baseline", baseline_target, baseline_device, baseline_optimizer),
        _way(settings, "candidate", candidate_target, candidate_device, candidate_optimizer),
    )
    with ExitStack() as stack:
        locations = [location_of(baseline, stack)]
        locations.append(locations[0] if candidate is baseline else location_of(candidate, stack))
        first, second = (stack.enter_context(one_model(one, settings)) for one in locations)
        if inputs is not None:
            first, second = first.without_samples(), second.without_samples()
        run_id = second.job.run_id
        targets = [_target(run_id, settings, way) for way in ways]
        runtimes = [runtime_of_target(run_id, target) for target in targets]
        version = workspace_of(run_id).own_work(ModelSettings(), runtime_version, targets[1])
        theirs, ours = opened_model(first, targets[0]), opened_model(second, targets[1])
        scratch = ours.local.scratch() if locate or folder else None
        written = scratch / "reproducer" if scratch and folder else None
        stated = stated.over(ours.local.own_settings)
        theirs.local.given = None if inputs is None else example_of(inputs)
        on_data = DataComparison(theirs, ours, stated, data)
        judged = _judged(theirs, ours, on_data.settings, scratch, written, on_data.rows)
        if locations[0] != locations[1] and any(one.engine != ONNX_RUNTIME for one in targets):
            judged.faults += _faults_of_the_files(first, second, on_data.settings, theirs.local.given)
        judged = on_data.run(judged)
        if folder and written and judged.located:
            with explained("write", folder):
                shutil.copytree(written, folder, dirs_exist_ok=True)
        elif folder:
            judged.warnings.append("No reproducer was written, since no node was located.")
    verdict, names = verdict_of(judged), judged.compared.baseline_names
    warnings = [*theirs.outcome.result.warnings, *ours.outcome.result.warnings]
    warnings += (f"Only the candidate has the output {name!r}." for name in names if not names[name])
    return Comparison(
        status=verdict.status,
        message=verdict.message,
        warnings=tuple(dict.fromkeys([*warnings, *judged.warnings])),
        baseline_device=targets[0].device,
        candidate_device=targets[1].device,
        runtime_version=version,
        metrics=(*on_data.measurements, *rows_of(judged, has_limits=bool(on_data.settings.fidelity))),
        located=judged.located,
        reproducer=folder if judged.located else None,
        evaluations=on_data.evaluations,
        baseline_cost=judged.costs.get("baseline"),
        candidate_cost=judged.costs.get("candidate"),
        baseline_runtime=" in ".join(filter(None, [runtimes[0], judged.precisions.get(targets[0])])),
        candidate_runtime=" in ".join(filter(None, [runtimes[1], judged.precisions.get(targets[1])])),
    )


class _OwnRuntime(NamedTuple):
    device: Device
    optimizer: Optimizer


def _way(
    settings: Settings,
    role: Role,
    target: str | TargetSettings | None,
    device: Device | None,
    optimizer: Optimizer,
) -> _OwnRuntime | TargetSettings:
    """How one side is to run."""
    if optimizer not in get_args(Optimizer):
        raise UsageError(f"The optimizer's levels are {', '.join(get_args(Optimizer))}, not {optimizer!r}.")
    if target is None:
        return _OwnRuntime(replace(settings, device=device or settings.device).device, optimizer)
    if device or optimizer != "all":
        raise UsageError(f"The {role}'s target has its own device and optimizer, so it takes no other.")
    if isinstance(target, TargetSettings):
        return target
    return settings.targets.get(target) or TargetSettings(engine=target)


def _target(run_id: str, settings: Settings, way: _OwnRuntime | TargetSettings) -> Target:
    if isinstance(way, _OwnRuntime):
        return Target.of(settings, probe_device(run_id, way.device).device, 0, way.optimizer)
    require_usable(run_id, target := target_here(run_id, settings, way, threads=0), "The target")
    return target


def _faults_of_the_files(
    baseline: OneModel, candidate: OneModel, settings: ModelSettings, given: Example | None
) -> list[Verdict]:
    """Another engine's rounding could hide them, and only ONNX Runtime's kernels can judge a layer."""
    theirs, ours = (opened_model(one, Target.of(one.job.settings, "cpu", 0)) for one in (baseline, candidate))
    theirs.local.given = given
    verdict = verdict_of(_judged(theirs, ours, settings, None, None, None))
    return [replace(verdict, message=f"On ONNX Runtime: {verdict.message}")] * (verdict.status is Status.FAIL)


def opened_model(one: OneModel, target: Target) -> Converted:
    """An ONNX model needs no workload here, and making one would take longer than all the rest."""
    job = replace(one.job, target=target)
    if one.model.kind == "bundle":
        return one.converted(job, validate)
    local, outcome = LocalModel(job, one.model, one.stack), first_outcome(job, one.model)
    if not (outcome.is_judged or one.model.archive or job.source.local_path(one.model.key)):
        try:
            find_data_files(local)
        except AssayError as error:
            outcome = outcome.judged(verdict_for(error))
    return Converted(local, outcome)


def _judged(
    theirs: Converted,
    ours: Converted,
    settings: ModelSettings,
    scratch: Path | None,
    reproducer: Path | None,
    rows: Call | None,
) -> Judged:
    sides: dict[Role, Converted] = {"baseline": theirs, "candidate": ours}
    models = {}
    same_model = len({(local.job.source.location, local.model.id) for local, _ in sides.values()}) == 1
    ours.local.log(f"baseline {theirs.local.model.id}")
    try:
        for role, (local, outcome) in sides.items():
            if outcome.is_judged:
                return Judged(faults=[of_side(role, outcome.verdict)])
            models[role] = local.open()
        terms, runs = (
            (settings, same_model, scratch, reproducer, rows),
            RUNS + 2 + _RUNS_TO_LOCATE * bool(scratch),
        )
        with require_unchanged(theirs.local.job, theirs.local.model):
            work = partial(ours.local.run, watched, check_candidate, models, *terms, runs=runs)
            (judged, log), chosen = within_limits(
                work, ours.local.job.settings.has_probes(ours.local.model.id)
            )
        return _noted(judged, chosen, log)
    except SandboxError as fault:
        if isinstance(last := fault.checkpoint, Judged):
            return replace(last, warnings=[*last.warnings, f"{last.doing} {fault}. {fault.advice}"])
        if isinstance(last, Probing):
            return Judged(faults=[verdict_on_crash(fault)])
        doing = f"Running the {last.running}" if last and last.running else "Comparing the outputs"
        return Judged(faults=[Verdict(Status.ERROR, f"{doing} {fault}. {fault.advice}")])
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        return Judged(faults=[of_side(role, verdict_for(error))])


def _noted(judged: Judged, chosen: Chosen, log: PlacementLog) -> Judged:
    return replace(judged, warnings=[*judged.warnings, *chosen.left_out.values()], precisions=log.precisions)
