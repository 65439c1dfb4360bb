"""Try this worker's devices in the sandbox, since a broken driver can crash the process."""

from functools import lru_cache

from assay.errors import UsageError
from assay.runtime.engines import runtime_version
from assay.runtime.engines.ort.devices import Choice, Obstacle, choose_device, obstacle_to
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import Device, ModelSettings, Settings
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
    targets = {name: Target.named(settings, stated) for name, stated in settings.targets.items()}
    for name, target in targets.items():
        try:
            obstacle = workspace_of(run_id).own_work(ModelSettings(), obstacle_to, target)
        except SandboxError as fault:
            obstacle = Obstacle(f"Starting it {fault}.", "Check its driver and its options.")
        if obstacle:
            raise UsageError(f"The target {name!r} is not usable. {obstacle.cause} {obstacle.repair}")
    return (*(device_of(run_id, target) for target in targets.values()), *libraries)


@lru_cache(maxsize=64)
def device_of(run_id: str, target: Target) -> str:
    """Asked once a run, since that starts the interpreter of a target in another environment."""
    version = target.python and workspace_of(run_id).own_work(ModelSettings(), runtime_version, target)
    return describe_device(target.device) + (f" with ONNX Runtime {version}" if version else "")
