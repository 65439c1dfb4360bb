"""The libraries of custom operators that the settings name, as this worker has them."""

from functools import lru_cache
from pathlib import Path

from assay.errors import OutsideFaultError, UsageError
from assay.protocol.hashing import digest_file
from assay.runtime.engines import try_libraries
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings
from assay.tasks.worker.workspace import workspace_of


def probe_libraries(run_id: str, settings: Settings) -> tuple[str, ...]:
    """Each one's name and digest. Raises `UsageError` for one that cannot be loaded here."""
    for path in settings.operator_libraries:
        try:
            workspace_of(run_id).own_work(ModelSettings(), try_libraries, Target(libraries=(path,)))
        except OutsideFaultError as error:
            raise UsageError(str(error)) from None
        except SandboxError as fault:
            raise UsageError(f"Loading the operator library {path} {fault}. Build it again.") from None
    return described_libraries(run_id, settings.operator_libraries)


@lru_cache(maxsize=8)
def described_libraries(run_id: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """They are read once a run. A coordinator need not have them."""
    return tuple(
        f"{path.name} ({digest_file(path)})" if path.is_file() else path.name for path in map(Path, paths)
    )
