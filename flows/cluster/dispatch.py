"""The Dask cluster that spreads a stage's models over workers.

Each task is bound to one worker. Left to choose, Dask would use a worker that has not been examined yet,
and would blame every task of a worker that dies.
"""

import asyncio
import logging
import pickle
import resource
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import dask.config
import psutil
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.core import CommClosedError
from distributed.protocol.pickle import dumps
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from assay.errors import AssayError, FileOutageError, OutageError, OutsideFaultError, RunError, UsageError
from assay.flows.cluster import worker_checks
from assay.flows.cluster.batches import Backlog, Ticket, cache_key, cases_in, tickets_for
from assay.flows.cluster.connect import connect
from assay.flows.cluster.membership import GPU, MEMORY, Member, Roster
from assay.flows.cluster.worker_checks import LostError, Needs
from assay.outside_faults import outside_fault_in
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.tasks.records import Item, Job, Outcome
from assay.tasks.worker.workspace import close_workspace

Result = TypeVar("Result")

_MOST_LOSSES = 4
_DEADLY = f"{_MOST_LOSSES} workers in a row died on it. Look at their logs, or give them more memory."
# Each request to the store has been retried for most of a minute by then.
_MOST_OUTAGES = 3
# With more than this, and than the models that work, the server is broken. Each file would cost minutes.
_MOST_UNREADABLE_FILES = 3
_NEW_WORKER_SECONDS = 0.5
_DASK_DESCRIPTORS, _SANDBOX_DESCRIPTORS = 32, 2
_SIGNS_OF_LOSS = (CancelledError, CommClosedError, KilledWorker, NoValidWorkerError, NoWorkerError)
# The local cluster has one worker and no dashboard. Its timers would only take the interpreter's lock.
_UNWATCHED = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.profile.enabled": False,
}


class Cluster:
    def __init__(self, client: Any, roster: Roster, run_id: str, threads: int) -> None:
        self.client, self.roster, self._run_id = client, roster, run_id
        self.threads = threads
        """The threads that ONNX Runtime gets for one model."""
        self._homes: dict[str | None, str] = {}
        self._calls: Counter[str] = Counter()
        self._choosing = threading.Lock()
        self._unreadable: set[str] = set()
        self._done = 0

    @property
    def slots(self) -> int:
        """How many models can be worked on at once."""
        return sum(member.threads for member in self.roster.usable(gpu=False))

    def call(self, work: Callable[[], Result]) -> Result:
        """On the worker that has least to do. Any thread may call it."""
        for _ in range(_MOST_LOSSES):
            members = self.roster.usable(gpu=False)
            with self._choosing:
                member = min(members, key=lambda one: self._calls[one.address] / one.threads)
                self._calls[member.address] += 1
            outcome = self._send(member, "transfer", work, {}).result()
            with self._choosing:
                self._calls[member.address] -= 1
            if not isinstance(outcome, LostError):
                result: Result = _unwrapped(outcome)
                return result
        raise UsageError(f"{_MOST_LOSSES} workers in a row died on the same files. Look at their logs.")

    def spread(
        self,
        step: Callable[[Job, Item], Outcome],
        job: Job,
        items: Sequence[Item],
        *,
        on_progress: Callable[[int, int], None],
        after_batch: Callable[[Job], None] | None = None,
        gpu: bool = False,
    ) -> list[Outcome]:
        """One outcome an item, whatever becomes of the workers. `gpu` keeps the step to those with one."""
        outcomes: dict[int, Any] = {}
        on_progress(0, len(items))
        members = self.roster.usable(gpu=gpu)
        usable = {member.address for member in members}
        homes = {key: home for key, home in self._homes.items() if home in usable}
        backlog = Backlog(tickets_for(items, sum(_slots(member, gpu) for member in members), homes))
        flights: dict[Future[Any], tuple[Member, Ticket]] = {}
        try:
            while len(outcomes) < len(items):
                for member, ticket in _assignments(backlog, self.roster.usable(gpu=gpu), flights, gpu):
                    work = partial(_batch, step, job, [items[index] for index in ticket.indices], after_batch)
                    sent = self._send(member, step.__name__, work, _resources(member, ticket, gpu))
                    flights[sent] = member, ticket
                for flight in wait(flights, _NEW_WORKER_SECONDS, FIRST_COMPLETED).done:
                    outcomes |= self._landed(*flights.pop(flight), flight.result(), items, backlog)
                    on_progress(len(outcomes), len(items))
        finally:
            for flight in flights:
                flight.cancel()
        return [outcomes[index] for index in range(len(items))]

    def _landed(
        self, member: Member, ticket: Ticket, outcome: Any, items: Sequence[Item], backlog: Backlog
    ) -> dict[int, Any]:
        if isinstance(outcome, LostError):
            if ticket.losses + 1 == _MOST_LOSSES:
                return {index: _blamed(items[index], _DEADLY) for index in ticket.indices}
            for single in ticket.after_loss():
                backlog.add(single)
            return {}
        if (
            isinstance(outcome, FileOutageError)
            and len(ticket.indices) == 1
            and self._gives_up(outcome, ticket)
        ):
            return {
                index: _without_verdict(items[index], OutsideFaultError(str(outcome)))
                for index in ticket.indices
            }
        if isinstance(outcome, OutageError) and ticket.outages + 1 < _MOST_OUTAGES:
            for again in ticket.after_outage(singly=isinstance(outcome, FileOutageError)):
                backlog.add(again)
            return {}
        if member.abilities:
            keys = filter(None, (cache_key(items[index]) for index in ticket.indices))
            self._homes.update(dict.fromkeys(keys, member.address))
        self._done += len(ticket.indices)
        return dict(zip(ticket.indices, _unwrapped(outcome), strict=True))

    def _gives_up(self, outage: FileOutageError, ticket: Ticket) -> bool:
        """Whether the run goes on without that file."""
        if ticket.outages + 1 == _MOST_OUTAGES and len(self._unreadable) < max(
            _MOST_UNREADABLE_FILES, self._done
        ):
            self._unreadable.add(outage.key)
        return outage.key in self._unreadable

    def _send(
        self, member: Member, name: str, work: Callable[[], Any], resources: dict[str, float]
    ) -> Future[Any]:
        function: Callable[[Any], Any] = pickle.loads
        if member.abilities:
            parcel = dumps(_Sealed(self._run_id, member.abilities.visit, work))  # type: ignore[no-untyped-call]
        else:
            function, parcel = _perform_at_hand, uuid4().hex
            _at_hand[parcel] = partial(worker_checks.perform, self._run_id, None, work)
        task = self.client.submit(
            function,
            parcel,
            key=f"{name.strip('_')}-{uuid4().hex}",
            workers=[member.address],
            resources=resources or None,
        )
        return self.roster.soon(self._outcome(member, task, None if member.abilities else parcel))

    async def _outcome(self, member: Member, task: Any, token: str | None) -> Any:
        answer, gone = asyncio.ensure_future(_answer_of(task)), asyncio.ensure_future(member.gone.wait())
        try:
            await asyncio.wait((answer, gone), return_when=asyncio.FIRST_COMPLETED)
            outcome = answer.result() if answer.done() else LostError()
        finally:
            answer.cancel()
            gone.cancel()
            task.release()
            left = _at_hand.pop(token, None) if token else None
        if token and outcome is None:
            outcome = left
        if isinstance(outcome, LostError):
            self.roster.drop(member)
        return outcome


# The local cluster's worker is this very process, so its work and results need not be pickled.
_at_hand: dict[str, Any] = {}


def _perform_at_hand(token: str) -> None:
    if work := _at_hand.get(token):
        _at_hand[token] = work()


class _Sealed:
    """Unpickling it does the work. To the scheduler it is only bytes, so the scheduler needs no Assay."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return worker_checks.perform, self._arguments


@contextmanager
def open_cluster(settings: Settings, run_id: str, needs: Needs | None = None) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if settings.scheduler:
            client = stack.enter_context(connect(settings.scheduler, settings.worker_wait))
            roster, threads = Roster(client, settings.worker_wait), 1
            stack.enter_context(roster.watching(run_id, needs or Needs()))
            roster.settle()
        else:
            slots = settings.workers or CPU_COUNT
            _require_descriptors(slots)
            scratch = stack.enter_context(ScratchFolder("dask"))
            stack.enter_context(dask.config.set({**_UNWATCHED, "temporary-directory": str(scratch)}))
            cluster = stack.enter_context(_local_cluster(slots))
            client = stack.enter_context(Client(cluster, set_as_default=False))  # type: ignore[no-untyped-call]
            stack.callback(close_workspace, run_id)
            member = Member(cluster.workers[0].address, "local", slots, worker_checks.MEMORY)
            roster, threads = Roster(client, 0, (member,)), max(1, CPU_COUNT // slots)
        yield Cluster(client, roster, run_id, threads)


def _require_descriptors(slots: int) -> None:
    """Without them, Dask would try to accept its own connections for ever."""
    needed = psutil.Process().num_fds() + _DASK_DESCRIPTORS + _SANDBOX_DESCRIPTORS * slots
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
        raise OutsideFaultError(
            f"This process may open {limit} files, and needs about {needed}. "
            "Raise `ulimit -n`, or use fewer workers."
        )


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


def _assignments(
    backlog: Backlog, members: list[Member], flights: dict[Future[Any], tuple[Member, Ticket]], gpu: bool
) -> Iterator[tuple[Member, Ticket]]:
    """A ticket a worker in each round. None takes another's until all have taken their own."""
    held: dict[Member, list[Ticket]] = {member: [] for member in members}
    for member, ticket in flights.values():
        held.get(member, []).append(ticket)
    largest = max(member.memory for member in members)
    # A task that waits on its worker saves a round trip, but no other worker could relieve it.
    depth = 2 if len(members) == 1 else 1
    for steal in (False, True):
        takers = sorted(members, key=lambda member: len(held[member]))
        while takers := [member for member in takers if len(held[member]) < depth * _slots(member, gpu)]:
            for member in list(takers):
                is_largest = member.memory == largest
                if taken := backlog.take(
                    member.address, member.memory, held[member], is_largest=is_largest, steal=steal
                ):
                    held[member].append(taken)
                    yield member, taken
                else:
                    takers.remove(member)


def _slots(member: Member, gpu: bool) -> int:
    return 1 if gpu and member.abilities else member.threads


def _resources(member: Member, ticket: Ticket, gpu: bool) -> dict[str, float]:
    """With these the worker itself keeps two runs that share it from overfilling it."""
    wanted = {GPU: int(gpu), MEMORY: member.memory if ticket.is_suspect else ticket.memory}
    return {name: min(wanted[name], has) for name, has in member.resources.items() if wanted.get(name)}


def _batch(
    step: Callable[[Job, Any], Any], job: Job, items: list[Any], after: Callable[[Job], None] | None
) -> list[Any]:
    outcomes = [_outcome_of(step, job, item) for item in items]
    if after:
        after(job)
    return outcomes


def _outcome_of(step: Callable[[Job, Item], Any], job: Job, item: Item) -> Any:
    """An outside fault, in whichever step, costs only the item that met it."""
    try:
        return step(job, item)
    except (AssayError, OSError) as error:
        if fault := outside_fault_in(error):
            return _without_verdict(item, fault)
        raise


def _without_verdict(item: Item, fault: OutsideFaultError) -> Any:
    """A step that takes a file may return the fault itself."""
    cases = cases_in(item)
    return cases[0].ended_by(fault) if cases else fault


async def _answer_of(task: Any) -> Any:
    try:
        return await task
    except _SIGNS_OF_LOSS:
        return LostError()
    except Exception as error:  # A concurrent future cannot carry every kind of error.
        return error


def _blamed(item: Item, cause: str) -> Any:
    if cases := cases_in(item):
        return replace(cases[0], converted=False).shaken().ended_by(RunError(cause))
    raise UsageError(f"{getattr(item, 'key', 'A file')} cannot be read: {cause}")


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
