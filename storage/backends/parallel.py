"""Many files at once, where one that fails costs only itself and a dead server is not waited for again."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from assay.errors import OutageError, StorageError
from assay.storage.backends.payload import OnBytes

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16
_OUTAGES_IN_A_ROW = 3


@dataclass
class Fuse:
    """Each outage has used up all its retries, so a few in a row speak for the files that are left."""

    blown_by: OutageError | None = None
    _in_a_row: int = 0

    def note(self, outcome: object) -> None:
        self._in_a_row = self._in_a_row + 1 if isinstance(outcome, OutageError) else 0
        if isinstance(outcome, OutageError) and self._in_a_row >= _OUTAGES_IN_A_ROW:
            self.blown_by = self.blown_by or outcome


class _StoppedError(Exception):
    """Ends a thread's transfer once the caller has been interrupted."""


class ByteMeter:
    """Adds up the bytes that several threads have done."""

    def __init__(self, report: Callable[[int, int], None], total: int) -> None:
        self._report, self._total, self._done = report, total, 0
        self._lock, self._stopped = threading.Lock(), False
        report(0, total)

    def share(self, weight: int) -> OnBytes:
        """Counts up to `weight` bytes, however often a transfer starts again."""

        def count(size: int) -> None:
            nonlocal weight
            if self._stopped:
                raise _StoppedError
            with self._lock:
                if size := min(size, weight):
                    weight -= size
                    self._done += size
                    self._report(self._done, self._total)

        return count

    def stop(self) -> None:
        self._stopped = True


def each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int = REQUESTS_AT_ONCE,
    on_stop: Callable[[], None] = lambda: None,
) -> list[Result | StorageError]:
    """The result or the fault of each item, in order. After Ctrl-C, `on_stop` can end the work in hand."""
    outcomes: dict[int, Result | StorageError] = {}
    waiting, fuse, stopped = iter(range(len(items))), Fuse(), False

    def work() -> None:
        nonlocal stopped
        try:
            for index in waiting:
                if stopped:
                    return
                try:
                    outcomes[index] = fuse.blown_by or function(items[index])
                except StorageError as error:
                    outcomes[index] = bare(error)
                fuse.note(outcomes[index])
        except BaseException:
            stopped = True
            raise

    if (threads := min(threads, len(items))) <= 1:
        work()
    else:
        with ThreadPoolExecutor(threads) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(threads)]:
                    worker.result()
            except BaseException:
                stopped = True
                on_stop()
                raise
    return [outcomes[index] for index in range(len(items))]


def all_of(outcomes: Iterable[Result | StorageError]) -> list[Result]:
    """The results, unless there is a fault to raise."""
    results = []
    for outcome in outcomes:
        if isinstance(outcome, StorageError):
            raise outcome
        results.append(outcome)
    return results


def bare(error: StorageError) -> StorageError:
    """Without its traceback, whose frames would keep a file's bytes in memory."""
    return type(error)(*error.args)
