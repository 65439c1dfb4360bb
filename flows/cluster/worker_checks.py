"""The worker's side of joining a run: it is examined, offers resources, and clears up afterwards."""

import asyncio
import platform
import time
from dataclasses import dataclass, replace
from typing import Any

from distributed import Status
from distributed.system import MEMORY_LIMIT

from assay._version import __version__
from assay.errors import StorageError, UsageError
from assay.flows.cluster import resources
from assay.log import to_dask_worker
from assay.runtime.engines.ort.wheels import WHEELS, installed_version
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.container import usable_memory
from assay.settings import Settings
from assay.storage.backends.base import Source
from assay.storage.store import MARKER, Store
from assay.tasks.cache.keys import LIBRARIES, software_stamp
from assay.tasks.worker.devices import probe_device, probe_targets
from assay.tasks.worker.workspace import close_workspace

MEMORY = min(MEMORY_LIMIT, usable_memory()) * 3 // 4
"""The bytes that the models on this machine may take together."""
SILENCE_SECONDS = 300.0
"""A run whose coordinator says nothing for this long was killed, and the worker clears up after it."""

# One model at a time uses the GPU. The others convert or publish meanwhile, and more would only wait.
_GPU_SLOTS = 4


@dataclass(frozen=True)
class Needs:
    """What a run asks of each worker."""

    source: Source | None = None
    store: Store | None = None
    settings: Settings | None = None
    """They name the device and the targets. None when no model runs."""


@dataclass(frozen=True, eq=False)
class Member:
    """A worker that passed its examination."""

    name: str
    resources: dict[str, int]
    runtime_version: str = ""
    cpu: str = ""
    gpu: str = ""
    """Empty unless CUDA works."""
    obstacle: str = ""
    """Why it does not."""
    target_devices: tuple[str, ...] = ()
    target_obstacle: str = ""


_last_heartbeats: dict[str, float] = {}
_watchdogs: dict[str, asyncio.Task[None]] = {}


def software() -> dict[str, str]:
    """Every release answers this call in this form, so that any two can tell how they differ."""
    runtime = next(filter(None, map(installed_version, WHEELS.values())), "absent")
    versions = {"ONNX Runtime": runtime} | {name: installed_version(name) or "absent" for name in LIBRARIES}
    python = f"{'.'.join(platform.python_version_tuple()[:2])} on {platform.system()}"
    return {"Assay": __version__, "Python": python, **versions, "the Assay build": software_stamp()[:12]}


async def examine(run_id: str, name: str, needs: Needs, dask_worker: Any) -> Member:
    """It runs on the worker's event loop, so that it need not wait for a slot that another run holds."""
    to_dask_worker(dask_worker)
    _last_heartbeats[run_id] = time.monotonic()
    if run_id not in _watchdogs:
        _watchdogs[run_id] = asyncio.create_task(_clear_up_after_silence(run_id))
    await asyncio.to_thread(_require_access, needs)
    member = await asyncio.to_thread(_with_devices, Member(name, {}), run_id, needs)
    slots, advertised = dask_worker.state.nthreads, dask_worker.state.total_resources
    limit = dask_worker.memory_manager.memory_limit or MEMORY
    memory = advertised.get(resources.MEMORY) or min(limit, MEMORY)
    offered = resources.offered(run_id, slots, min(slots, _GPU_SLOTS) if member.gpu else 0, int(memory))
    return replace(member, resources=advertised | offered)


async def offer(offered: dict[str, int], dask_worker: Any) -> None:
    await dask_worker.set_resources(**offered)
    # The scheduler reconsiders tasks that had no worker when one resumes, but not when it gains resources.
    if dask_worker.status == Status.running:
        dask_worker.status = Status.paused
        dask_worker.status = Status.running


def heartbeat(run_id: str) -> None:
    if run_id in _last_heartbeats:
        _last_heartbeats[run_id] = time.monotonic()


async def clear_up(run_id: str) -> None:
    _last_heartbeats.pop(run_id, None)
    await asyncio.to_thread(close_workspace, run_id)


def require_open(run_id: str) -> None:
    if run_id not in _last_heartbeats:
        raise UsageError(
            f"A worker heard nothing from this run for {SILENCE_SECONDS:g} s, and cleared up after it. "
            "Run this again: the work that is finished is kept."
        )


async def _clear_up_after_silence(run_id: str) -> None:
    while run_id in _last_heartbeats:
        if time.monotonic() - _last_heartbeats[run_id] > SILENCE_SECONDS:
            await clear_up(run_id)
        await asyncio.sleep(SILENCE_SECONDS / 10)
    del _watchdogs[run_id]


def _require_access(needs: Needs) -> None:
    """A worker that cannot see the files would report every model as broken."""
    if needs.source:
        needs.source.check(write=False)
    if needs.store:
        if needs.store.backend.stat(MARKER) is None:
            raise StorageError(f"It finds no store at {needs.store.location}. Use one that all machines see.")
        needs.store.backend.check(write=True)


def _with_devices(member: Member, run_id: str, needs: Needs) -> Member:
    if needs.settings is None:
        return member
    version, gpu, obstacle = "", "", ""
    if needs.settings.device != "cpu":
        try:
            version, gpu = probe_device(run_id, "cuda")[1], describe_device("cuda")
        except UsageError as error:
            obstacle = str(error)
    version = version or probe_device(run_id, "cpu")[1]
    member = replace(member, runtime_version=version, cpu=describe_device("cpu"), gpu=gpu, obstacle=obstacle)
    try:
        return replace(member, target_devices=probe_targets(run_id, needs.settings))
    except UsageError as error:  # That matters only if models are to run here.
        return replace(member, target_obstacle=str(error))
