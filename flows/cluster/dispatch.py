"""Submit a run's work to Dask, and decide what a task without a result means.

Dask places the tasks, steals them, runs them again when a worker dies, and scales the cluster.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import heappop, heappush
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from uuid import uuid4

from dask.system import CPU_COUNT
from distributed import KilledWorker
from distributed.comm.core import CommClosedError
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from assay.errors import AssayError, FileOutageError, OutageError, RunError, UsageError
from assay.flows.cluster import resources, worker_checks
from assay.flows.cluster.batches import batches, priority_of
from assay.flows.cluster.connect import connect, local_client
from assay.flows.cluster.membership import Membership
from assay.flows.cluster.task import MOST_DEATHS, DeadlyError, LostError, local_call, remote_call, unpack
from assay.flows.cluster.worker_checks import Member, Needs
from assay.settings import Settings
from assay.shelf import Derived, Shelf
from assay.tasks.records import Job
from assay.tasks.spread import Step, Work
from assay.tasks.worker.workspace import close_workspace
from assay.text import storable

Item = TypeVar("Item")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)

# An adaptive cluster grows with the work that it sees. The rest of a large fleet waits here, unpickled.
_TASKS_PER_SLOT = 32
_DEADLY = f"{2 * MOST_DEATHS} workers in a row died on it. Look at their logs, or give them more memory."
# Each request to the store has been retried for most of a minute by then.
_MOST_OUTAGES = 3
# With more than this, and than the models that work, the server is broken. Each file would cost minutes.
_MOST_UNREADABLE_FILES = 3
# A batch is also lost while it waits behind a model that kills workers, so this is generous.
_MOST_LOSSES = 100
_POLL_SECONDS = 0.5
_SIGNS_OF_LOSS = (CancelledError, CommClosedError, KilledWorker, NoValidWorkerError, NoWorkerError)


@dataclass
class Cluster:
    client: Any
    membership: Membership
    run_id: str
    is_local: bool
    unreadable_files: dict[str, str] = field(default_factory=dict)
    finished_items: int = 0

    def call(self, function: Callable[[], Result]) -> Result:
        """Run one transfer on some worker. Any thread may call it."""
        (outcome,) = _Dispatch(self, _transfer, None, [Work("files", function, 0)], gpu=False).run().values()
        if isinstance(outcome, RunError):
            raise UsageError(f"A batch of files cannot be transferred. {outcome}")
        if isinstance(outcome, AssayError):
            raise outcome
        result: Result = outcome
        return result

    def spread(
        self,
        step: Step[Item, Result],
        job: Job,
        work: Sequence[Work[Item]],
        *,
        on_progress: Callable[[int, int], None],
        gpu: bool = False,
    ) -> Mapping[int, Result | AssayError]:
        """Each item's result or error, by its place. `gpu` keeps the step to workers where CUDA works."""
        return _Dispatch(self, step, job, work, gpu=gpu).run(on_progress) if work else {}


@contextmanager
def open_cluster(settings: Settings, run_id: str, needs: Needs | None = None) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if settings.scheduler:
            client = stack.enter_context(connect(settings.scheduler, settings.worker_wait))
            membership = Membership(client, run_id, settings.worker_wait)
            stack.enter_context(membership.watching(needs or Needs()))
        else:
            slots = settings.workers or CPU_COUNT
            offer = resources.offered(run_id, slots, slots, worker_checks.MEMORY)
            client = stack.enter_context(local_client(slots, offer))
            stack.callback(close_workspace, run_id)
            membership = Membership(client, run_id, 0, Member("local", offer))
        yield Cluster(client, membership, run_id, is_local=not settings.scheduler)


@dataclass(frozen=True, eq=False)
class _Batch:
    indices: tuple[int, ...]
    priority: int
    inputs: frozenset[Any] = frozenset()
    """The Dask futures that hold the results which it needs."""
    alone: bool = False
    """It may be what kills the workers, so it runs with nothing beside it."""
    outages: int = 0
    losses: int = 0
    id: str = field(default_factory=lambda: uuid4().hex)

    def __lt__(self, other: "_Batch") -> bool:
        return (-self.priority, self.indices) < (-other.priority, other.indices)


@dataclass(frozen=True)
class _Submitted:
    future: Any
    call: tuple[Any, ...]
    """The task of a local cluster has only a weak reference to it."""
    required: dict[str, int]
    waiter: Any


class _Dispatch:
    """One step over one list of work."""

    def __init__(
        self, cluster: Cluster, step: Any, job: Any, work: Sequence[Work[Any]], *, gpu: bool
    ) -> None:
        self._cluster, self._step, self._job, self._work, self._gpu = cluster, step, job, work, gpu
        self._results = Shelf[int, Any]()
        self._given_up: dict[int, AssayError] = {}
        self._ready: list[_Batch] = []
        self._submitted: dict[_Batch, _Submitted] = {}
        self._answers = SimpleQueue[tuple[_Batch, Any]]()
        self._inputs = defaultdict[int, set[Any]](set)
        self._dependents = defaultdict[int, list[int]](list)
        for index, one in enumerate(work):
            for need in one.needs:
                self._dependents[need].append(index)

    def run(self, on_progress: Callable[[int, int], None] = lambda *_: None) -> Mapping[int, Any]:
        on_progress(0, total := len(self._work))
        self._enqueue(index for index, one in enumerate(self._work) if not one.needs)
        try:
            while self._ready or self._submitted:
                most = _TASKS_PER_SLOT * self._cluster.membership.slots(gpu=self._gpu)
                while self._ready and len(self._submitted) < most:
                    self._submit(heappop(self._ready))
                try:
                    batch, outcome = self._answers.get(timeout=_POLL_SECONDS)
                except Empty:
                    self._resubmit_stranded()
                    continue
                if submitted := self._submitted.pop(batch, None):
                    self._settle(batch, submitted.future, outcome)
                    on_progress(len(self._results) + len(self._given_up), total)
        finally:
            for batch in list(self._submitted):
                self._cancel(batch)
        results, given_up = self._results, self._given_up
        return Derived(range(total), lambda index: given_up.get(index) or results[index])

    def _enqueue(self, indices: Iterable[int], least_priority: int = 0) -> None:
        for group in batches(self._work, indices, self._cluster.membership.slots(gpu=self._gpu)):
            inputs = frozenset(future for index in group for future in self._inputs.pop(index, ()))
            priority = max(least_priority, priority_of(self._work[group[0]]))
            heappush(self._ready, _Batch(group, priority, inputs))

    def _submit(self, batch: _Batch) -> None:
        cluster, work = self._cluster, [self._work[index] for index in batch.indices]
        needs = sorted({need for one in work for need in one.needs if need in self._results})
        # A batch that is retried carries what it needs, because the workers may have lost it.
        carried = {} if batch.inputs else {need: self._results[need] for need in needs}
        items = {index: one.to_send() for index, one in zip(batch.indices, work, strict=True)}
        unreadable = dict(cluster.unreadable_files)
        job = replace(self._job, unreadable=unreadable) if unreadable else self._job
        function = partial(_run_batch, self._step, job, items, needs, carried)
        call = local_call(function) if cluster.is_local else remote_call(cluster.run_id, batch.id, function)
        memory = max(one.memory for one in work)
        largest = max(one.resources[resources.MEMORY] for one in cluster.membership.usable(gpu=self._gpu))
        required = resources.required(cluster.run_id, memory, largest, gpu=self._gpu, alone=batch.alone)
        # Dask learns how long tasks take by the words before the first number, so the model comes after it.
        step = getattr(self._step, "__name__", "step").strip("_")
        key = f"{step}-{len(work)}-{storable(work[0].name)}-{uuid4().hex}"
        future = cluster.membership.submit(
            *call, *batch.inputs, key=key, resources=required, priority=batch.priority
        )
        waiter = cluster.membership.soon(self._await(batch, future))
        self._submitted[batch] = _Submitted(future, call, required, waiter)

    async def _await(self, batch: _Batch, future: Any) -> None:
        try:
            outcome = unpack(await future)
        except _SIGNS_OF_LOSS:
            outcome = LostError()
        except Exception as error:
            outcome = error
        self._answers.put((batch, outcome))

    def _cancel(self, batch: _Batch) -> None:
        submitted = self._submitted.pop(batch)
        submitted.future.release()
        with suppress(RuntimeError):  # The client's event loop may have closed.
            submitted.waiter.cancel()

    def _resubmit_stranded(self) -> None:
        """Dask would wait for ever for a worker as large as one that left, also to compute an input again."""
        members = self._cluster.membership.usable(gpu=self._gpu)
        for batch, submitted in list(self._submitted.items()):
            fits = any(resources.suffice(member.resources, submitted.required) for member in members)
            if not fits or any(future.status != "finished" for future in batch.inputs):
                self._cancel(batch)
                self._retry([batch], "its worker left")

    def _settle(self, batch: _Batch, future: Any, outcome: Any) -> None:
        if isinstance(outcome, LostError) and batch.losses >= _MOST_LOSSES:
            raise UsageError("The cluster loses its workers before they finish a task. Look at their logs.")
        if isinstance(outcome, LostError):
            self._retry([replace(batch, losses=batch.losses + 1)], "its worker left")
        elif isinstance(outcome, DeadlyError) and batch.alone:
            _log.info("Giving up on %s, because workers keep dying on it.", self._work[batch.indices[0]].name)
            self._given_up[batch.indices[0]] = RunError(_DEADLY)
            self._finish(batch, set())
        elif isinstance(outcome, DeadlyError):
            self._retry(_singly(replace(batch, alone=True)), "workers died on it, so each item runs alone")
        elif isinstance(outcome, FileOutageError) and self._goes_on_without(outcome, batch):
            self._retry([replace(batch, outages=0)], "it must do without a file that stays unreadable")
        elif isinstance(outcome, OutageError) and batch.outages + 1 < _MOST_OUTAGES:
            again = replace(batch, outages=batch.outages + 1)
            self._retry(_singly(again) if isinstance(outcome, FileOutageError) else [again], "of an outage")
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            self._results.update(outcome)
            self._cluster.finished_items += len(outcome)
            self._finish(batch, {future})

    def _goes_on_without(self, outage: FileOutageError, batch: _Batch) -> bool:
        if len(batch.indices) > 1:
            return False
        unreadable, most = self._cluster.unreadable_files, self._cluster.finished_items
        if batch.outages + 1 == _MOST_OUTAGES and len(unreadable) < max(_MOST_UNREADABLE_FILES, most):
            unreadable[outage.key] = str(outage)
        return outage.key in unreadable

    def _retry(self, again: list[_Batch], cause: str) -> None:
        _log.info("Retrying the batch of %s, because %s.", self._work[again[0].indices[0]].name, cause)
        for batch in again:
            heappush(self._ready, replace(batch, inputs=frozenset()))

    def _finish(self, batch: _Batch, futures: set[Any]) -> None:
        """Dask keeps a result for as long as a batch that needs it refers to its future."""
        dependents = sorted({one for index in batch.indices for one in self._dependents.pop(index, ())})
        for dependent in dependents:
            self._inputs[dependent] |= futures
        if ready := [
            one for one in dependents if not any(n in self._dependents for n in self._work[one].needs)
        ]:
            self._enqueue(ready, batch.priority)  # They go next, while their inputs are on the workers.


def _singly(batch: _Batch) -> list[_Batch]:
    return [replace(batch, indices=(index,), id=uuid4().hex) for index in batch.indices]


def _run_batch(
    step: Step[Any, Any], job: Job, items: dict[int, Any], needs: list[int], *inputs: Any
) -> dict[int, Any]:
    if any(isinstance(results, Exception) for results in inputs):
        raise LostError  # Dask computed an input again, and that failed.
    known = {index: result for results in inputs for index, result in results.items()}
    return dict(zip(items, step(job, list(items.values()), [known[need] for need in needs]), strict=True))


def _transfer(_job: None, functions: list[Callable[[], Any]], _needed: list[Any]) -> list[Any]:
    try:
        return [function() for function in functions]
    except OutageError as error:  # A transfer has done its own retrying.
        return [error]
