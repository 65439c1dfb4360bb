"""The Dask cluster that spreads a stage's models over workers."""

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, as_completed
from distributed.comm.addressing import get_address_host_port

from assay.errors import AssayError, UsageError
from assay.settings import Settings
from assay.tasks.records import Item, Job, Outcome
from assay.tasks.workspace import close_workspace

Result = TypeVar("Result")

# A Dask task costs milliseconds, as a small model does, so small models travel together.
_BATCH_MODELS = 32
_BATCH_BYTES = 16 * 2**20
_BATCHES_PER_SLOT = 8
_CONNECT_SECONDS = 5
_WORKER_SECONDS = 60


@dataclass(frozen=True)
class Cluster:
    client: Any
    slots: int
    """How many models can be worked on at once."""
    threads: int
    """The threads that ONNX Runtime gets for one model."""

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        result: Result = _unwrapped(self.client.submit(_caught, function, *arguments, pure=False).result())
        return result

    def spread(
        self,
        step: Callable[[Job, Item], Outcome],
        job: Job,
        items: Sequence[Item],
        *,
        on_progress: Callable[[int, int], None],
        after_batch: Callable[[Job], None] | None = None,
    ) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        on_progress(0, len(items))
        waiting = _batches(items, self.slots)
        in_flight: Any = as_completed(with_results=True, loop=self.client.loop)  # type: ignore[no-untyped-call]

        def submit_next() -> None:
            if batch := next(waiting, None):
                work = _Batch(step, job, {index: items[index] for index in batch}, after_batch)
                in_flight.add(
                    self.client.submit(_caught, work, key=f"{step.__name__.strip('_')}-{uuid4().hex}")
                )

        for _ in range(2 * self.slots):
            submit_next()
        for _, done in in_flight:
            outcomes |= _unwrapped(done)
            on_progress(len(outcomes), len(items))
            submit_next()
        return [outcomes[index] for index in range(len(items))]


class _Batch:
    """A plain object, since Dask would search dataclasses and lists for tasks of its own."""

    def __init__(
        self,
        step: Callable[[Job, Any], Any],
        job: Job,
        items: dict[int, Any],
        after: Callable[[Job], None] | None,
    ) -> None:
        self._step, self._job, self._items, self._after = step, job, items, after

    def __call__(self) -> dict[int, Any]:
        outcomes = {index: self._step(self._job, item) for index, item in self._items.items()}
        if self._after:
            self._after(self._job)
        return outcomes


@contextmanager
def open_cluster(settings: Settings, run_id: str) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if settings.scheduler:
            client = stack.enter_context(_connect(settings.scheduler))
            stack.callback(_close_remote_workspaces, client, run_id)
            yield Cluster(client, _slots_of(client, settings.scheduler), threads=1)
        else:
            slots = settings.workers or CPU_COUNT
            scratch = stack.enter_context(TemporaryDirectory(prefix="assay-dask-"))
            stack.enter_context(
                dask.config.set({"distributed.worker.profile.enabled": False, "temporary-directory": scratch})
            )
            cluster = stack.enter_context(_local_cluster(slots))
            client = stack.enter_context(Client(cluster, set_as_default=False))  # type: ignore[no-untyped-call]
            stack.callback(close_workspace, run_id)
            yield Cluster(client, slots, threads=max(1, CPU_COUNT // slots))


def _local_cluster(slots: int) -> Any:
    # Threads are enough, because each hands its heavy work to a sandbox process of its own. They also
    # spare a calling script the `__main__` guard. TCP is named since Dask's in-process transport, like
    # a wildcard host, looks up an outside route.
    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=1,
        threads_per_worker=slots,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _connect(address: str) -> Any:
    try:
        # A Client that fails to start waits out its time limit twice, and prints a traceback as it goes.
        socket.create_connection(get_address_host_port(address), _CONNECT_SECONDS).close()
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, OverflowError, ValueError, TypeError, RuntimeError):
        raise UsageError(
            f"No Dask scheduler answers at {address}. Start one, or check the address (tcp://host:8786)."
        ) from None


def _slots_of(client: Any, address: str) -> int:
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise UsageError(f"The Dask scheduler at {address} has no worker. Start one.") from None
    return int(sum(client.nthreads().values()))


def _close_remote_workspaces(client: Any, run_id: str) -> None:
    with suppress(OSError):
        client.run(close_workspace, run_id, on_error="ignore")


def _batches(items: Sequence[Item], slots: int) -> Iterator[list[int]]:
    """Indices, the largest items first, so that no long model starts when the rest are done."""
    most = max(1, min(_BATCH_MODELS, len(items) // (slots * _BATCHES_PER_SLOT)))
    batch: list[int] = []
    weight = 0
    for index in sorted(range(len(items)), key=lambda index: -items[index].size):
        batch.append(index)
        weight += items[index].size
        if len(batch) == most or weight >= _BATCH_BYTES:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def _caught(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask logs a task that raises, with its arguments and a traceback. An expected error needs neither."""
    try:
        return function(*arguments)
    except (AssayError, OSError) as error:
        return error


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
