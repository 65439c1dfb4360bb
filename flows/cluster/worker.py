"""`assay worker`: this machine's Dask workers, each under a nanny that replaces it if it dies."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any
from uuid import uuid4

import dask.config
from dask.system import CPU_COUNT
from distributed import Nanny

from assay import log
from assay.errors import UsageError
from assay.flows.cluster import worker_checks
from assay.flows.cluster.connect import require_scheduler
from assay.flows.cluster.resources import GPU, MEMORY
from assay.flows.cluster.worker_plan import VISIBLE, WorkerPlan, plan_workers
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.tasks.worker.devices import probe_device
from assay.tasks.worker.workspace import close_workspace

_JOIN_SECONDS = 120


def worker(
    *,
    settings: Settings,
    host: str = "127.0.0.1",
    memory: int | None = None,
    on_ready: Callable[[Sequence[WorkerPlan]], None] | None = None,
) -> None:
    """Work for `settings.scheduler` until it closes, with one worker for each GPU or else for the cores.

    `host` is the address at which the scheduler reaches this machine. `memory` is how many bytes its models
    may take together. The workers are spawned, so a script needs the `__main__` guard.
    """
    if not settings.scheduler:
        raise UsageError("Name the scheduler, with --scheduler tcp://host:8786 or ASSAY_SCHEDULER.")
    name = f"{socket.gethostname()}-{os.getpid()}"
    plans = plan_workers(name, settings.device, settings.workers or CPU_COUNT, memory or worker_checks.MEMORY)
    require_scheduler(settings.scheduler, "worker", settings.worker_wait)
    _require_own_address(host)
    if settings.device == "cuda":
        _require_cuda()
    with (
        ScratchFolder("worker") as scratch,
        dask.config.set({"distributed.worker.profile.enabled": False, "temporary-directory": str(scratch)}),
    ):
        asyncio.run(_work(settings.scheduler, host, plans, str(scratch), on_ready))


async def _work(
    scheduler: str,
    host: str,
    plans: list[WorkerPlan],
    scratch: str,
    on_ready: Callable[[Sequence[WorkerPlan]], None] | None,
) -> None:
    stopped = asyncio.Event()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with AsyncExitStack() as stack:
        nannies = [_nanny(scheduler, host, plan, scratch) for plan in plans]
        stack.push_async_callback(lambda: asyncio.gather(*(nanny.close() for nanny in nannies)))
        life = asyncio.create_task(_live(nannies, scheduler, lambda: on_ready and on_ready(plans)))
        await asyncio.wait((life, asyncio.create_task(stopped.wait())), return_when=asyncio.FIRST_COMPLETED)
        if stopped.is_set():
            life.cancel()
        else:
            life.result()
    if stopped.is_set():
        raise KeyboardInterrupt


async def _live(nannies: list[Any], scheduler: str, on_ready: Callable[[], object]) -> None:
    try:
        await asyncio.gather(*(nanny.start() for nanny in nannies))
    except (OSError, RuntimeError) as error:
        raise UsageError(
            f"The workers could not join the Dask scheduler at {scheduler} ({error.__cause__ or error}). "
            "Check the port, and whether it needs tls://."
        ) from None
    on_ready()
    await asyncio.gather(*(nanny.finished() for nanny in nannies))


def _nanny(scheduler: str, host: str, plan: WorkerPlan, scratch: str) -> Any:
    return Nanny(
        scheduler,
        name=plan.name,
        host=host,
        nthreads=plan.slots,
        resources={MEMORY: plan.memory} | ({GPU: 1} if plan.gpu else {}),
        # What a killed worker leaves in its TMPDIR goes when the command ends.
        env={VISIBLE: plan.gpu or "", "TMPDIR": scratch},
        memory_limit=0,  # The models are in sandboxes, which Dask's limit would not count.
        preload=[log.__name__, __name__] if log.is_verbose() else [__name__],
        death_timeout=_JOIN_SECONDS,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.WARNING,
    )


def dask_setup(_: object) -> None:
    """Dask calls it as a worker starts. What counts is the code loaded now, not one installed later."""
    import assay.flows.cluster.dispatch
    import assay.flows.nightly
    import assay.tasks.evaluate.shards
    import assay.tasks.rivals  # noqa: F401

    worker_checks.software()


def _require_own_address(host: str) -> None:
    advice = "Give --host the address at which the scheduler reaches this machine."
    if host in ("", "0.0.0.0", "::"):
        raise UsageError(f"A worker needs one address, not {host!r}. {advice}")
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, UnicodeError, TypeError):
        raise UsageError(f"This machine cannot listen at {host}. {advice}") from None


def _require_cuda() -> None:
    trial = uuid4().hex
    try:
        probe_device(trial, "cuda")
    finally:
        close_workspace(trial)
