"""Which workers of a cluster a run may use. Each is examined before it gets work, whenever it joins."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from assay.errors import AssayError, OutageError, UsageError
from assay.flows.cluster import worker_checks
from assay.flows.cluster.worker_checks import Abilities, Needs
from assay.text import counted

Result = TypeVar("Result")

GPU, MEMORY = "GPU", "MEMORY"
"""The Dask resources that `assay worker` advertises."""

_LOOK_SECONDS = 0.5
_WAIT_STEP_SECONDS = 0.05
_ANSWER_SECONDS = 30
_MOST_SILENCES = 4
_ARRIVAL_SECONDS = 300
_LEAVING_SECONDS = 10
_NAMED = 3
_ENDING = ("closing", "closed")


@dataclass(frozen=True, eq=False)
class Member:
    address: str
    name: str
    threads: int
    memory: int
    resources: Mapping[str, float] = field(default_factory=dict)
    abilities: Abilities | None = None
    """None for the local cluster's worker, which is this very process."""
    gone: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_gpu(self) -> bool:
        return self.abilities is None or bool(self.abilities.gpu)


class Roster:
    """Only the client's event loop changes it, and it replaces whole values, so any thread may read."""

    def __init__(self, client: Any, wait_seconds: float, members: tuple[Member, ...] = ()) -> None:
        self._client, self._wait_seconds = client, wait_seconds
        self._address = client.scheduler.address
        self.members = members
        self.refusals: tuple[str, ...] = ()
        self.losses: tuple[str, ...] = ()
        self._refused: frozenset[str] = frozenset()
        self._examining: dict[str, asyncio.Task[None]] = {}
        self._has_looked, self._is_cut_off, self._is_closing = bool(members), False, False

    def soon(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._client.loop.asyncio_loop)

    @contextmanager
    def watching(self, run_id: str, needs: Needs) -> Iterator[None]:
        tasks = self.soon(self._watch(run_id, needs, worker_checks.software())), self.soon(self._stay(run_id))
        try:
            yield
        finally:
            self._is_closing = True
            for task in tasks:
                task.cancel()
            self.soon(self._leave(run_id)).result()

    def settle(self) -> None:
        """Wait until there is a usable worker, and all that are there have been examined."""
        self.usable(gpu=False)
        for address in list(self._examining):
            while address in self._examining and not self._is_cut_off:
                time.sleep(_WAIT_STEP_SECONDS)

    def usable(self, *, gpu: bool) -> list[Member]:
        """At least one. It waits for a worker to join, though not for ever."""
        deadline = time.monotonic() + self._wait_seconds
        while True:
            is_deciding = self._examining or not self._has_looked
            if self._is_cut_off or self._is_closing or self._client.status == "closed":
                raise UsageError("The Dask scheduler no longer answers. Start it, and run this again.")
            if members := [member for member in self.members if member.has_gpu or not gpu]:
                return members
            # Waiting is for a worker that starts or comes back. A refused one will not get better.
            is_hopeless = self._refused and not self.losses
            if not is_deciding and (is_hopeless or time.monotonic() > deadline):
                raise UsageError(self._lack("GPU worker" if gpu else "worker"))
            time.sleep(_WAIT_STEP_SECONDS)

    def drop(self, member: Member) -> None:
        """On the event loop. If the scheduler still lists its address, it is examined afresh."""
        if member in self.members and member.abilities:
            self.members = tuple(one for one in self.members if one is not member)
            self.losses += (member.name,)
            member.gone.set()

    def _lack(self, kind: str) -> str:
        address, waited = self._address, f"within {self._wait_seconds:g} s (worker_wait)"
        if self.losses:
            lack = (
                f"The Dask scheduler at {address} lost its last {kind}, and no other joined {waited}. "
                "Start one and run this again: the work that is finished is kept."
            )
        elif self.refusals:
            lack = f"The Dask scheduler at {address} has no usable {kind}."
        else:
            lack = f"The Dask scheduler at {address} got no {kind} {waited}. Start one with `assay worker`."
        return " ".join([lack, *first_few(self.refusals)])

    async def _watch(self, run_id: str, needs: Needs, software: dict[str, str]) -> None:
        silences = 0  # Counted rather than timed, since this process can stand still too.
        try:
            while self._client.status != "closed" and silences < _MOST_SILENCES:
                silences += 1
                with suppress(OSError, AttributeError):  # The client has no `scheduler` once it closes.
                    asked = self._client.scheduler.identity(n_workers=-1)
                    listed = (await asyncio.wait_for(asked, _ANSWER_SECONDS))["workers"]
                    silences = 0
                    self._follow(listed, run_id, needs, software)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._is_cut_off = True
            for task in list(self._examining.values()):
                task.cancel()
            for member in self.members:
                member.gone.set()

    def _follow(self, listed: dict[str, Any], run_id: str, needs: Needs, software: dict[str, str]) -> None:
        # The scheduler can go on listing a worker that has closed, until minutes of silence have passed.
        listed = {address: facts for address, facts in listed.items() if facts["status"] not in _ENDING}
        for member in self.members:
            if member.address not in listed:
                self.drop(member)
        for address in self._examining.keys() - listed.keys():
            self._examining[address].cancel()
        self._refused &= listed.keys()
        known = {*(member.address for member in self.members), *self._refused, *self._examining}
        for address in sorted(listed.keys() - known):
            examination = self._examine(address, listed[address], run_id, needs, software)
            self._examining[address] = task = asyncio.create_task(examination)
            task.add_done_callback(lambda _, address=address: self._examining.pop(address))  # type: ignore[misc]
        self._has_looked = True

    async def _examine(
        self, address: str, facts: dict[str, Any], run_id: str, needs: Needs, software: dict[str, str]
    ) -> None:
        name = address if facts["name"] == address else f"{facts['name']} ({address})"
        try:
            async with asyncio.timeout(_ARRIVAL_SECONDS):
                _require_same(software, await self._ask(address, worker_checks.software))
                abilities = await self._ask(address, worker_checks.arrive, run_id, needs)
        except Exception as error:
            if isinstance(error, OSError | OutageError | KeyError):  # It may have died meanwhile.
                await asyncio.sleep(4 * _LOOK_SECONDS)  # If so, `_follow` cancels this.
            self._refused = self._refused | {address}
            self.refusals += (f"The worker {name} is refused. {_cause(error)}",)
            return
        resources = facts["resources"] or {}
        memory = int(
            resources.get(MEMORY) or min(facts["memory_limit"] or abilities.memory, abilities.memory)
        )
        self.members += (Member(address, name, facts["nthreads"], memory, resources, abilities),)

    async def _ask(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[address]))[address]

    async def _stay(self, run_id: str) -> None:
        while True:
            await asyncio.sleep(worker_checks.SILENCE_SECONDS / 10)
            await self._tell_all(worker_checks.stay, run_id)

    async def _leave(self, run_id: str) -> None:
        await self._tell_all(worker_checks.leave, run_id)

    async def _tell_all(self, function: Callable[[str], Any], run_id: str) -> None:
        with suppress(Exception):  # A worker that does not hear of it clears up by itself.
            told = self._client.run(function, run_id, on_error="ignore")
            await asyncio.wait_for(told, _LEAVING_SECONDS)


def first_few(sentences: tuple[str, ...] | list[str]) -> list[str]:
    rest = len(sentences) - _NAMED
    return [
        *sentences[:_NAMED],
        *([f"The same goes for {counted(rest, 'other worker')}."] if rest > 0 else []),
    ]


def _require_same(ours: dict[str, str], theirs: dict[str, str]) -> None:
    for part, version in ours.items():
        if theirs.get(part) != version:
            raise UsageError(
                f"There {part} is {theirs.get(part, 'unknown')}, and here it is {version}. "
                "Install the same on both, and restart the worker."
            )


def _cause(error: Exception) -> str:
    if isinstance(error, AssayError):
        return str(error)
    if isinstance(error, OSError | KeyError):
        return "The scheduler gets no answer from it. Check its --host, and the network."
    return f"It cannot load this version of Assay ({type(error).__name__}: {error}). Install it there."
