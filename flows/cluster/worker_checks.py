"""What a run does on a worker of a cluster: it arrives, looks around, works, and leaves nothing behind."""

import asyncio
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any
from uuid import uuid4

from distributed.system import MEMORY_LIMIT

from assay._version import __version__
from assay.errors import AssayError, StorageError, UsageError
from assay.runtime.machine import describe_device
from assay.settings import Device, Settings
from assay.storage.backends.base import Source
from assay.storage.store import MARKER, Store
from assay.tasks.cache.keys import software_stamp
from assay.tasks.worker.devices import probe_device, probe_targets
from assay.tasks.worker.workspace import close_workspace

MEMORY = MEMORY_LIMIT * 3 // 4
"""The bytes that the models on this machine may take together."""
SILENCE_SECONDS = 300.0
"""A run whose coordinator says nothing for this long was killed, and the worker clears up after it."""

_PACKAGES = {
    "ONNX Runtime": ("onnxruntime", "onnxruntime-gpu"),
    **{name: (name,) for name in ("ml_dtypes", "numpy", "onnx", "onnx-ir", "protobuf", "torch")},
}


class LostError(Exception):
    """The worker went away before its answer came, so the work has to be done again."""


@dataclass(frozen=True)
class Needs:
    """What a run asks of each worker."""

    device: Device | None = None
    """None when no model runs."""
    source: Source | None = None
    store: Store | None = None
    settings: Settings | None = None
    """For their named targets."""


@dataclass(frozen=True)
class Abilities:
    visit: str
    """Tells this process from one that later takes its address."""
    memory: int
    runtime_version: str = ""
    cpu: str = ""
    gpu: str = ""
    """Empty unless CUDA works."""
    obstacle: str = ""
    """Why it does not."""
    target_devices: tuple[str, ...] = ()
    target_obstacle: str = ""


@dataclass
class _Visit:
    name: str = field(default_factory=lambda: uuid4().hex)
    heard_at: float = field(default_factory=time.monotonic)
    watch: asyncio.Task[None] | None = None


_visits: dict[str, _Visit] = {}


def software() -> dict[str, str]:
    """Every release answers this call in this form, so that any two can tell how they differ."""
    versions = {label: _version_of(*names) for label, names in _PACKAGES.items()}
    python = f"{'.'.join(platform.python_version_tuple()[:2])} on {platform.system()}"
    return {"Assay": __version__, "Python": python, **versions, "the Assay build": software_stamp()[:12]}


async def arrive(run_id: str, needs: Needs) -> Abilities:
    """On the worker's event loop, so that it need not wait for a slot that another run holds."""
    if run_id not in _visits:
        _visits[run_id] = _Visit()
        _visits[run_id].watch = asyncio.create_task(_leave_when_forsaken(run_id))
    abilities = await asyncio.to_thread(_abilities, run_id, _visits[run_id].name, needs)
    try:
        found = await asyncio.to_thread(probe_targets, run_id, needs.settings) if needs.settings else ()
    except UsageError as error:  # It may still convert and check.
        return replace(abilities, target_obstacle=str(error))
    return replace(abilities, target_devices=found)


def stay(run_id: str) -> None:
    if visit := _visits.get(run_id):
        visit.heard_at = time.monotonic()


async def leave(run_id: str) -> None:
    _visits.pop(run_id, None)
    await asyncio.to_thread(close_workspace, run_id)


def perform(run_id: str, visit: str | None, work: Callable[[], Any]) -> Any:
    """Dask logs a task that raises, with its arguments and a traceback. An expected error needs neither."""

    def is_over() -> bool:
        return visit is not None and getattr(_visits.get(run_id), "name", None) != visit

    try:
        outcome = None if is_over() else work()
    except (AssayError, OSError) as error:
        outcome = error
    # Ending a visit kills its sandboxes, which must not pass for a model's crash.
    return LostError() if is_over() else outcome


async def _leave_when_forsaken(run_id: str) -> None:
    while visit := _visits.get(run_id):
        if time.monotonic() - visit.heard_at > SILENCE_SECONDS:
            await leave(run_id)
        await asyncio.sleep(SILENCE_SECONDS / 10)


def _abilities(run_id: str, visit: str, needs: Needs) -> Abilities:
    """A worker that cannot see the files would report every model as broken."""
    if needs.source:
        needs.source.check(write=False)
    if needs.store:
        if needs.store.backend.stat(MARKER) is None:
            raise StorageError(f"It finds no store at {needs.store.location}. Use one that all machines see.")
        needs.store.backend.check(write=True)
    if needs.device is None:
        return Abilities(visit, MEMORY)
    obstacle = ""
    if needs.device != "cpu":
        try:
            version = probe_device(run_id, "cuda")[1]
            return Abilities(visit, MEMORY, version, describe_device("cpu"), describe_device("cuda"))
        except UsageError as error:
            obstacle = str(error)
    return Abilities(visit, MEMORY, probe_device(run_id, "cpu")[1], describe_device("cpu"), obstacle=obstacle)


def _version_of(*names: str) -> str:
    for name in names:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return "absent"
