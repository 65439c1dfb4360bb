"""What one process keeps for one run: sandboxes, and scratch folders."""

import os
import shutil
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from assay.errors import UsageError
from assay.runtime.sandbox.container import usable_memory
from assay.runtime.sandbox.parent import Limits, Sandbox
from assay.runtime.sandbox.processes import has_fork_server, preload, warm_starts
from assay.scratch import ScratchFolder
from assay.settings import ModelSettings

Result = TypeVar("Result")

PROBE_MODULE = "assay.runtime.engines.ort.devices"
"""What a sandbox needs to choose a device, which is all that a quiet night asks of it."""
SANDBOX_MODULES = ("assay.tasks.pipeline", "assay.fidelity.checks.probing")
"""All that most models need in their sandbox. The second takes as long to import as the first."""

# Assay's own work on a model is not what a short --timeout is meant to cut.
_LEAST_OWN_SECONDS = 120.0


@dataclass
class _CachedFolder:
    path: Path
    filling: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    size: int = 0


class Workspace:
    def __init__(self) -> None:
        self._scratch = ScratchFolder("run")
        self._warmth = ExitStack()
        self._warmth.enter_context(warm_starts())
        self._lock = threading.Lock()
        self._closed = False
        self._sandboxes: list[Sandbox] = []
        self._idle: list[Sandbox] = []
        self._numbers = count()
        self._folders: dict[Hashable, _CachedFolder] = {}
        self._kept_bytes = 0
        self.unverified: set[str] = set()
        """The source's files that were downloaded with nothing to verify them by."""

    def contain(self, limits: Limits, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call it in a sandbox that no other thread is using."""
        with self._lock:
            self.require_open()
            if not self._idle:
                self._sandboxes.append(Sandbox(self._scratch.path))
                self._idle.append(self._sandboxes[-1])
            sandbox = self._idle.pop()
        try:
            return sandbox.call(limits, function, *arguments)
        finally:
            self._idle.append(sandbox)
            self._scratch.require_intact()

    def warm_up(self) -> None:
        """Have the checks imported once for all sandboxes. Those that began without them make way."""
        while has_fork_server() and (sandbox := self._take_idle()):
            sandbox.close()
        preload(*SANDBOX_MODULES)

    def _take_idle(self) -> Sandbox | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def own_work(self, settings: ModelSettings, function: Callable[..., Result], *arguments: Any) -> Result:
        """Sandboxed work of Assay's own, such as parsing or checking, which a bad file can also derail."""
        limits = limits_for(settings)
        generous = Limits(max(limits.seconds, _LEAST_OWN_SECONDS), max(limits.memory, _default_memory()))
        return self.contain(generous, function, *arguments)

    @contextmanager
    def cached(self, key: Hashable, fill: Callable[[Path], bool], keep_bytes: int) -> Iterator[Path]:
        """A folder that `fill` completes. It is kept while all such folders fit `keep_bytes`.

        `fill` tells whether it added a file, since an archive's folder is too large to weigh for each model.
        """
        with self._lock:
            self.require_open()
            folder = self._folders.pop(key, None) or _CachedFolder(self.new_path())
            self._folders[key] = folder
            folder.users += 1
        try:
            with folder.filling:
                has_grown = True
                try:
                    folder.path.mkdir(exist_ok=True)
                    has_grown = fill(folder.path)
                finally:
                    if has_grown:
                        self._weigh(folder)
                    self._scratch.require_intact()
            yield folder.path
        finally:
            self._leave(folder, keep_bytes)

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """A new path. Whoever needs the folder makes it."""
        self._scratch.require_intact()
        try:
            yield (path := self.new_path())
        finally:
            if path.exists():
                shutil.rmtree(path, ignore_errors=True)

    def new_path(self) -> Path:
        return self._scratch.path / str(next(self._numbers))

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for sandbox in self._sandboxes:
            sandbox.close()
        self._warmth.close()
        self._scratch.remove()

    def require_open(self) -> None:
        if self._closed:
            raise UsageError("The run was stopped.")

    def _weigh(self, folder: _CachedFolder) -> None:
        size = sum(Path(top, name).stat().st_size for top, _, names in os.walk(folder.path) for name in names)
        with self._lock:
            self._kept_bytes, folder.size = self._kept_bytes + size - folder.size, size

    def _leave(self, folder: _CachedFolder, keep_bytes: int) -> None:
        """The folders that were used longest ago go first."""
        dropped = []
        with self._lock:
            folder.users -= 1
            for key, old in list(self._folders.items()) if self._kept_bytes > keep_bytes else ():
                if not old.users and self._kept_bytes > keep_bytes:
                    self._kept_bytes -= old.size
                    dropped.append(self._folders.pop(key).path)
        for path in dropped:
            shutil.rmtree(path, ignore_errors=True)


_workspaces: dict[str, Workspace | None] = {}
_registry_lock = threading.Lock()


def workspace_of(run_id: str) -> Workspace:
    with _registry_lock:
        if run_id not in _workspaces:
            _workspaces[run_id] = Workspace()
        if workspace := _workspaces[run_id]:
            return workspace
    raise UsageError("The run was stopped.")


def close_workspace(run_id: str) -> None:
    """End the run's sandboxes and remove its folders. A task that starts late cannot open them again."""
    with _registry_lock:
        workspace, _workspaces[run_id] = _workspaces.get(run_id), None
    if workspace:
        workspace.close()


def limits_for(settings: ModelSettings) -> Limits:
    return Limits(settings.timeout or _LEAST_OWN_SECONDS, settings.memory_limit or _default_memory())


@cache
def _default_memory() -> int:
    return usable_memory() * 3 // 4
