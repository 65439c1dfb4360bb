"""Sandboxed work that may use a device. When it dies there, a new process tries the device."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from assay.errors import OutsideFaultError, UsageError
from assay.runtime.engines.device_use import DeviceUse, recording_device_use
from assay.runtime.engines.ort.tf32 import TF32_CONFLICT
from assay.runtime.sandbox.parent import Limits, SandboxError
from assay.tasks.worker.devices import obstacle_here
from assay.tasks.worker.workspace import workspace_of

Result = TypeVar("Result")


@dataclass
class DeviceWork:
    """All the work on one model."""

    run_id: str
    has_failed: bool = False
    """A device failed some of it, whatever the check made of that."""

    def contain(self, limits: Limits, work: Callable[..., Result], *arguments: Any) -> Result:
        """Raises `OutsideFaultError` if the work ends on a device that then fails its trial."""
        workspace = workspace_of(self.run_id)
        record = workspace.new_path()
        try:
            for _ in range(2):
                try:
                    result: Result = workspace.contain(limits, recording_device_use, record, work, *arguments)
                    return result
                except SandboxError as fault:
                    if not (use := DeviceUse.read(record)).needs_new_process:
                        raise self._explained(fault, use) from None
            raise UsageError(TF32_CONFLICT)
        finally:
            self._close(record)

    def _explained(self, fault: SandboxError, use: DeviceUse) -> SandboxError | OutsideFaultError:
        """A crash and a time-out count too: a GPU that is lost can cause either."""
        for target in use.targets:
            if obstacle := obstacle_here(self.run_id, target):
                lead = f"{target.provider_label} has stopped working on this machine."
                return OutsideFaultError(f"{lead} {obstacle.cause} {obstacle.repair}".strip())
        if not (use.ended_by_failure and (failure := use.failure)):
            return fault
        return SandboxError(failure.cause, failure.advice, fault.checkpoint, crashed=not failure.is_limit)

    def _close(self, record: Path) -> None:
        if record.exists():
            self.has_failed |= DeviceUse.read(record).failure is not None
            record.unlink(missing_ok=True)
