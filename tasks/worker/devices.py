"""Try this worker's devices in the sandbox, since a broken driver can crash the process."""

import os
import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from assay.errors import UsageError
from assay.runtime.engines import runtime_name, runtime_version
from assay.runtime.engines.ort.devices import Choice, Obstacle, choose_device, obstacle_to
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Hardware, Target
from assay.settings import ONNX_RUNTIME, Device, ModelSettings, Settings, TargetSettings, release_named
from assay.tasks.records import Job
from assay.tasks.worker.libraries import probe_libraries
from assay.tasks.worker.workspace import workspace_of


def probe_device(run_id: str, wanted: Device) -> Choice:
    """The device that this worker will use, and its version of ONNX Runtime."""
    own_work = workspace_of(run_id).own_work
    try:
        return own_work(ModelSettings(), choose_device, wanted)
    except SandboxError as fault:
        if wanted != "auto":
            raise UsageError(f"Starting ONNX Runtime on {wanted} {fault}. Check its installation.") from None
        return probe_device(run_id, "cpu")._replace(reason=f"Starting CUDA {fault}.")


def probe_targets(run_id: str, settings: Settings) -> tuple[str, ...]:
    """What this worker would run them on, and with. Raises `UsageError` for one that cannot run here."""
    libraries = probe_libraries(run_id, settings)
    targets = {name: named_target(run_id, settings, name) for name in settings.targets}
    for name, target in targets.items():
        require_usable(run_id, target, f"The target {name!r}")
    return (*(device_of(run_id, target) for target in targets.values()), *libraries)


def named_target(run_id: str, settings: Settings, name: str, threads: int = 1) -> Target:
    try:
        return target_here(run_id, settings, settings.targets[name], threads)
    except UsageError as error:
        raise UsageError(f"The target {name!r} is not usable. {error}") from None


def target_here(run_id: str, settings: Settings, stated: TargetSettings, threads: int = 1) -> Target:
    """With this machine's environment for its `runtime`, which is installed if need be."""
    target = Target.named(settings, stated, threads)
    return (
        replace(target, python=_python_of(run_id, stated.runtime, target.device))
        if stated.runtime
        else target
    )


def on_another_runtime(job: Job, release: str | None, python: str | os.PathLike[str] | None) -> Job:
    """The job with its models on that release, or in that environment. Only this machine has either."""
    if release is not None:
        python = _python_of(job.run_id, release_named(release), job.target.device)
    if python is None:
        return job
    # Resolving the link of a virtual environment's interpreter would leave that environment.
    target = replace(job.target, python=Path(shutil.which(python) or python).absolute())
    require_usable(job.run_id, target, "The other runtime")
    version = workspace_of(job.run_id).own_work(ModelSettings(), runtime_version, target)
    return replace(job, target=target, runtime_version=version)


def obstacle_here(run_id: str, target: Target) -> Obstacle | None:
    try:
        return workspace_of(run_id).own_work(ModelSettings(), obstacle_to, target)
    except SandboxError as fault:
        return Obstacle(f"Starting it {fault}.", "Check its driver and its options.")


def require_usable(run_id: str, target: Target, subject: str) -> None:
    if obstacle := obstacle_here(run_id, target):
        raise UsageError(f"{subject} is not usable. {obstacle.cause} {obstacle.repair}".strip())


def device_of(run_id: str, target: Target) -> str:
    runtime = runtime_of_target(run_id, target)
    return describe_device(target.device) + (f" with {runtime}" if runtime else "")


@lru_cache(maxsize=64)
def runtime_of_target(run_id: str, target: Target) -> str:
    """Empty for Assay's own ONNX Runtime. It is asked once a run, since that starts an engine."""
    is_own = target.engine == ONNX_RUNTIME and not target.python
    return "" if is_own else workspace_of(run_id).own_work(ModelSettings(), runtime_name, target)


@lru_cache(maxsize=64)
def _python_of(run_id: str, release: str, device: Hardware) -> Path:
    """Once a run, so that "latest" is one release all night."""
    from assay.runtime.engines.ort.releases import Releases  # Most runs do without uv.

    return Releases(device).python_of(release)
