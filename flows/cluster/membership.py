"""Which workers of a cluster a run may use. Each is examined before it gets work, whenever it joins."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from uuid import uuid4

from distributed.client import ClosedClientError

from assay.errors import AssayError, OutageError, UsageError
from assay.flows.cluster import resources, worker_checks
from assay.flows.cluster.worker_checks import Member, Needs
from assay.text import counted

Result = TypeVar("Result")

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_WAIT_STEP_SECONDS = 0.05
_ANSWER_SECONDS = 30
_MOST_SILENCES = 4
_EXAMINATION_SECONDS = 300
_BROADCAST_SECONDS = 10
_NAMED = 3
_NO_SCHEDULER = "The Dask scheduler no longer answers. Start it, and run this again."


class Membership:
    """Only the client's event loop changes it, and it replaces whole values, so any thread may read."""

    def __init__(self, client: Any, run_id: str, wait_seconds: float, local: Member | None = None) -> None:
        self._client, self._run_id, self._wait_seconds = client, run_id, wait_seconds
        self._address = client.scheduler.address
        self.members = {"local": local} if local else {}
        """The admitted workers that are there now, by address."""
        self.refusals: tuple[str, ...] = ()
        self.losses: tuple[str, ...] = ()
        """The names of admitted workers that died. One that was retired is no loss."""
        self._admitted: dict[str, str] = {}
        self._refused: set[str] = set()
        self._examining: dict[str, asyncio.Task[None]] = {}
        self._has_polled, self._is_over = bool(local), False

    def soon(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._client.loop.asyncio_loop)

    def submit(self, *call: Any, **options: Any) -> Any:
        try:
            return self._client.submit(*call, **options)
        except ClosedClientError:
            raise UsageError(_NO_SCHEDULER) from None

    @contextmanager
    def watching(self, needs: Needs) -> Iterator[None]:
        """It starts once there is a usable worker, and all that are there have been examined."""
        self._client.subscribe_topic("all", self._note_departure)
        loops = self.soon(self._poll(needs, worker_checks.software())), self.soon(self._send_heartbeats())
        try:
            self.usable(gpu=False)
            for address in list(self._examining):
                while address in self._examining and not self._is_over:
                    time.sleep(_WAIT_STEP_SECONDS)
            yield
        finally:
            self._is_over = True
            with suppress(ClosedClientError):
                self._client.unsubscribe_topic("all")
            for loop in loops:
                loop.cancel()
            self.soon(self._clear_up()).result()

    def usable(self, *, gpu: bool) -> list[Member]:
        """At least one. It asks for a worker and waits, though not for ever."""
        deadline, request = time.monotonic() + self._wait_seconds, None
        slot = resources.slot(self._run_id, gpu=gpu)
        with ExitStack() as stack:
            while not self._is_over and self._client.status != "closed":
                is_deciding = bool(self._examining) or not self._has_polled
                if members := [member for member in self.members.values() if slot in member.resources]:
                    return members
                # Waiting is for a worker that starts or comes back. A refused one will not get better.
                is_hopeless = self._refused and not self._admitted
                if not is_deciding and (is_hopeless or time.monotonic() > deadline):
                    raise UsageError(self._lack("GPU worker" if gpu else "worker"))
                if request is None:  # An adaptive cluster starts and keeps a worker only for a waiting task.
                    request = self.submit(int, key=f"wait_for_worker-{uuid4().hex}", resources={slot: 1})
                    stack.callback(request.release)
                time.sleep(_WAIT_STEP_SECONDS)
        raise UsageError(_NO_SCHEDULER)

    def slots(self, *, gpu: bool) -> int:
        """How many models can be worked on at once."""
        slot = resources.slot(self._run_id, gpu=gpu)
        return sum(member.resources[slot] for member in self.usable(gpu=gpu))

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

    async def _poll(self, needs: Needs, software: dict[str, str]) -> None:
        silences = 0  # They are counted rather than timed, since this process can stand still too.
        try:
            while self._client.status != "closed" and silences < _MOST_SILENCES:
                silences += 1
                with suppress(OSError, AttributeError):  # The client has no `scheduler` once it closes.
                    asked = self._client.scheduler.identity(n_workers=-1)
                    listed = (await asyncio.wait_for(asked, _ANSWER_SECONDS))["workers"]
                    silences = 0
                    self._follow(listed, needs, software)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._is_over = True
            for examination in list(self._examining.values()):
                examination.cancel()

    def _follow(self, listed: dict[str, Any], needs: Needs, software: dict[str, str]) -> None:
        # The scheduler can go on listing a worker that has closed, until minutes of silence have passed.
        present = {address for address in listed if listed[address]["status"] not in ("closing", "closed")}
        known = {*self.members, *self._refused, *self._examining}
        for address in known - present:
            self._forget(address)
        for address in sorted(present - known):
            examination = self._examine(address, listed[address], needs, software)
            self._examining[address] = task = asyncio.create_task(examination)
            task.add_done_callback(lambda _, address=address: self._examining.pop(address))  # type: ignore[misc]
        self._has_polled = True

    def _note_departure(self, event: tuple[float, Any]) -> None:
        """Only the scheduler's event tells a worker that died from one that was retired."""
        _, message = event
        if isinstance(message, dict) and message.get("action") == "remove-worker":
            if (name := self._admitted.get(message["worker"])) and not message["expected"]:
                _log.info("The worker %s is lost.", name)
                self.losses += (name,)
            self._forget(message["worker"])

    def _forget(self, address: str) -> None:
        """A worker that later takes the same address is examined afresh."""
        self.members = {other: member for other, member in self.members.items() if other != address}
        self._refused.discard(address)
        if examination := self._examining.get(address):
            examination.cancel()

    async def _examine(
        self, address: str, facts: dict[str, Any], needs: Needs, software: dict[str, str]
    ) -> None:
        name = address if facts["name"] == address else f"{facts['name']} ({address})"
        try:
            async with asyncio.timeout(_EXAMINATION_SECONDS):
                _require_same(software, await self._ask(address, worker_checks.software))
                member = await self._ask(address, worker_checks.examine, self._run_id, name, needs)
                # It is recorded first, because it gets tasks, and can die of one, before it has answered.
                self.members, self._admitted[address] = self.members | {address: member}, name
                await self._ask(address, worker_checks.offer, member.resources)
            _log.info("The worker %s is admitted.", name)
        except Exception as error:
            self.members = {other: member for other, member in self.members.items() if other != address}
            if isinstance(error, OSError | OutageError | KeyError):  # It may have left meanwhile.
                await asyncio.sleep(4 * _POLL_SECONDS)  # If so, `_forget` cancels this.
            self._refused.add(address)
            self.refusals += (f"The worker {name} is refused. {_cause(error)}",)
            _log.info("%s", self.refusals[-1])

    async def _ask(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[address]))[address]

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(worker_checks.SILENCE_SECONDS / 10)
            await self._tell_all(worker_checks.heartbeat)

    async def _clear_up(self) -> None:
        await self._tell_all(worker_checks.clear_up)
        with suppress(Exception):  # These are the counts of deaths that the run's tasks kept.
            cleared = self._client.scheduler.set_metadata(keys=[self._run_id], value={})
            await asyncio.wait_for(cleared, _POLL_SECONDS)

    async def _tell_all(self, function: Callable[[str], Any]) -> None:
        with suppress(Exception):  # A worker that does not hear of it clears up by itself.
            told = self._client.run(function, self._run_id, on_error="ignore")
            await asyncio.wait_for(told, _BROADCAST_SECONDS)


def first_few(sentences: Sequence[str]) -> list[str]:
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
