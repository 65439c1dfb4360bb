"""Who is at work in a store, so that no blob is collected while a writer relies on finding it there.

Each side first announces itself in `leases/`, and then looks for the other, so at least one sees the other.
A collector that sees a writer stops. A writer that sees a collector waits for it to stop. Ages are
differences between the store's own time stamps, so no two machines' clocks need to agree.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from assay.errors import AssayError, OutageError, StorageError
from assay.storage.backends.base import Entry
from assay.storage.backends.disk import shown
from assay.storage.store import Store

LEASES = "leases"
RENEWAL_S = 30.0
LIFETIME_S = 300.0
LOOK_AGAIN_S = 1.0

Kind = Literal["writer", "collector"]
_RELEASED = "released"
# A listing that runs during a renewal must still meet a recent file.
_FILES_KEPT = 3


class BusyError(StorageError):
    """A collector has to leave the store to a writer."""


class Lease:
    """A series of empty files, `leases/<kind>-<holder>.<number>`, since no file is ever rewritten."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self._store, self._name = store, f"{LEASES}/{kind}-{secrets.token_hex(12)}"
        self._renewals, self._renewed_at, self._lapsed = 0, time.time(), False
        self._lock = threading.Lock()
        self._looked_at = 0.0

    def confirm(self) -> None:
        """For a writer, before the record that makes its blobs needed."""
        if not self._renew():
            raise StorageError(
                f"This process lost touch with {shown(self._store.location)} for so long that "
                "`assay store gc` took it for dead, and may have removed its blobs. Run it again."
            )

    def give_way(self, *, at_once: bool = False) -> None:
        """For a collector: raises `BusyError` if a writer has come, or may have come and gone."""
        if at_once or time.monotonic() - self._looked_at > LOOK_AGAIN_S:
            if "writer" in self.survey()[0]:
                raise BusyError("A nightly or an upload is at work in the store.")
            if self._lapsed or time.time() - self._renewed_at > LIFETIME_S / 2:
                raise BusyError("This process stood still for so long that a writer may have come and gone.")
            self._looked_at = time.monotonic()

    def now(self) -> float:
        """By the store's clock, and never ahead of it."""
        return self._now(list(self._store.backend.list(LEASES)))

    def survey(self) -> tuple[set[str], list[str]]:
        """The kinds that hold a lease, and the files of the holders that are gone."""
        entries = list(self._store.backend.list(LEASES))
        return _survey(entries, self._now(entries))

    def _now(self, entries: list[Entry]) -> float:
        own = [entry.modified for entry in entries if entry.key.startswith(self._name)]
        if not own:
            raise StorageError(
                f"This process's files in {shown(self._store.location)}/{LEASES} are gone. Run it again."
            )
        return max(own)

    def _renew(self) -> bool:
        """False if a collector has ever broken the lease, which it does by deleting its files."""
        backend = self._store.backend
        with self._lock:
            number, started = self._renewals, time.time()
            backend.create(f"{self._name}.{number}", b"")
            if number and backend.stat(f"{self._name}.{number - 1}") is None:
                return False
            self._lapsed |= time.time() - self._renewed_at > LIFETIME_S / 2
            self._renewals, self._renewed_at = number + 1, started
            if number >= _FILES_KEPT:
                with suppress(StorageError):
                    backend.delete([f"{self._name}.{number - _FILES_KEPT}"])
        return True

    def keep_alive(self, ended: threading.Event) -> None:
        while not ended.wait(RENEWAL_S):
            with suppress(AssayError):
                self._renew()

    def release(self) -> None:
        numbers = range(max(0, self._renewals - _FILES_KEPT), self._renewals)
        # A lease that cannot be released runs out.
        with suppress(AssayError):
            try:
                self._store.backend.delete([f"{self._name}.{number}" for number in numbers])
            except OutageError:
                raise
            except StorageError:  # A writer's credentials often may not delete.
                self._store.backend.create(f"{self._name}.{_RELEASED}", b"")


def is_in_use(store: Store) -> bool:
    """Whether anyone holds a lease, by this machine's clock. It writes nothing."""
    return bool(_survey(list(store.backend.list(LEASES)), time.time())[0])


@contextmanager
def writing(store: Store) -> Iterator[Lease]:
    """Hold this from before the first look at a blob until the record that names it is written."""
    with _held(store, "writer") as lease:
        while "collector" in lease.survey()[0]:
            time.sleep(LOOK_AGAIN_S)
        yield lease


@contextmanager
def collecting(store: Store) -> Iterator[Lease]:
    with _held(store, "collector") as lease:
        # A writer that was only slow either renews before the next look, or finds its files gone.
        store.backend.delete(lease.survey()[1])
        lease.give_way(at_once=True)
        yield lease


@contextmanager
def _held(store: Store, kind: Kind) -> Iterator[Lease]:
    lease, ended = Lease(store, kind), threading.Event()
    lease.confirm()
    keeper = threading.Thread(target=lease.keep_alive, args=(ended,), name="assay-lease", daemon=True)
    keeper.start()
    try:
        yield lease
    finally:
        ended.set()
        keeper.join()
        lease.release()


def _survey(entries: list[Entry], now: float) -> tuple[set[str], list[str]]:
    holders: dict[str, list[Entry]] = {}
    for entry in entries:
        holders.setdefault(entry.key.rpartition(".")[0], []).append(entry)
    kinds, dead = set(), list[str]()
    for name, files in holders.items():
        is_released = any(file.key.endswith(_RELEASED) for file in files)
        age = abs(now - max(file.modified for file in files))  # A fast clock can put a file in the future.
        if is_released or age > LIFETIME_S:
            dead += (file.key for file in files)
        else:
            kinds.add(name.removeprefix(f"{LEASES}/").partition("-")[0])
    return kinds, dead
