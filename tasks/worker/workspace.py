"""What one process keeps for one run: sandboxes, and scratch folders."""

import os
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import psutil

from assay.errors import UsageError
from assay.runtime.sandbox.parent import Limits, Sandbox
from assay.scratch import ScratchFolder
from assay.settings import ModelSettings

Result = TypeVar("Result")

# Assay's own work on a model is not what a short --timeout is meant to cut.
_LEAST_OWN_SECONDS = 120.0
_MOST_REMEMBERED = 128 * 2**20
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Workspace:
    def __init__(self) -> None:
        self._scratch = ScratchFolder("run")
        self._lock = threading.Lock()
        self._closed = False
        self._sandboxes: list[Sandbox] = []
        self._idle: list[Sandbox] = []
        self._numbers = count()
        self._folders: dict[Hashable, tuple[Path, threading.Lock]] = {}
        self._users: Counter[Hashable] = Counter()
        self._sizes: dict[Hashable, int] = {}
        self._kept_bytes = 0
        self._remembered: dict[Hashable, Any] = {}
        self._remembered_bytes = 0
        self.unverified: set[str] = set()
        """The source's files that were downloaded with nothing to verify them by."""

    def contain(self, limits: Limits, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call it in a sandbox that no other thread is using."""
        with self._lock:
            self._require_open()
            if not self._idle:
                self._sandboxes.append(Sandbox(self._scratch.path))
                self._idle.append(self._sandboxes[-1])
            sandbox = self._idle.pop()
        try:
            return sandbox.call(limits, function, *arguments)
        finally:
            self._idle.append(sandbox)
            self._scratch.require_intact()

    def own_work(self, settings: ModelSettings, function: Callable[..., Result], *arguments: Any) -> Result:
        """Sandboxed work of Assay's own, such as parsing or checking, which a bad file can also derail."""
        limits = limits_for(settings)
        generous = Limits(max(limits.seconds, _LEAST_OWN_SECONDS), max(limits.memory, _default_memory()))
        return self.contain(generous, function, *arguments)

    @contextmanager
    def folder(
        self, key: Hashable, fill: Callable[[Path], None], keep_bytes: int, *, made: bool = True
    ) -> Iterator[Path]:
        """A folder that `fill` completes, kept for later stages while all such folders fit `keep_bytes`.

        Without `made`, it is for `fill` to make the folder if it needs one.
        Each stage goes through all the models in turn, so it is the newest folder that is dropped.
        """
        with self._lock:
            self._require_open()
            if key not in self._folders:
                self._folders[key] = self.new_path(), threading.Lock()
            path, filling = self._folders[key]
            self._users[key] += 1
        try:
            with filling:
                if made:
                    path.mkdir(exist_ok=True)
                try:
                    fill(path)
                finally:
                    self._weigh(key, path)
            yield path
        finally:
            self._leave(key, keep_bytes)
            self._scratch.require_intact()

    def remember(self, key: Hashable, content: object, size: int) -> bool:
        """Keep something small in memory, unless there is too much there already."""
        with self._lock:
            if has_room := self._remembered_bytes + size <= _MOST_REMEMBERED:
                self._remembered[key] = content
                self._remembered_bytes += size
        return has_room

    def recall(self, key: Hashable) -> Any:
        return self._remembered.get(key)

    def new_path(self) -> Path:
        return self._scratch.path / str(next(self._numbers))

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for sandbox in self._sandboxes:
            sandbox.close()
        self._scratch.remove()

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("The run was stopped.")

    def _weigh(self, key: Hashable, path: Path) -> None:
        size = sum(Path(folder, name).stat().st_size for folder, _, names in os.walk(path) for name in names)
        with self._lock:
            self._kept_bytes += size - self._sizes.get(key, 0)
            self._sizes[key] = size

    def _leave(self, key: Hashable, keep_bytes: int) -> None:
        with self._lock:
            self._users[key] -= 1
            if self._users[key] or self._kept_bytes <= keep_bytes:
                return
            self._kept_bytes -= self._sizes.pop(key, 0)
            path, _ = self._folders.pop(key)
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
    available = psutil.virtual_memory().total
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or "max".
            available = min(available, int(Path(name).read_text()))
    return int(available * 3 // 4)
