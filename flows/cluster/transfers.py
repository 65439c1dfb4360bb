"""Run the batches of an upload or a download, in threads or on a Dask cluster, and count their bytes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from assay.errors import StorageError
from assay.settings import Settings
from assay.storage.backends.parallel import Fuse, all_of, each
from assay.storage.backends.payload import OnBytes, uncounted
from assay.tasks.upload.transfer import Parcel, batches

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
ByteProgress = Callable[[str, int, int], None]
"""Told the stage's name, how many of its bytes are done, and how many it has. Any thread may call it."""

# Each holds at most five parts of a large file, which bounds the memory.
_BATCHES_AT_ONCE = 3


@dataclass(frozen=True)
class Transfers:
    progress: ByteProgress | None
    threads: int = _BATCHES_AT_ONCE
    on_worker: Callable[[Callable[[], Any]], Any] | None = None

    def run(
        self,
        stage: str,
        step: Callable[[list[Item], OnBytes], list[Outcome | StorageError]],
        items: Sequence[Item],
        sizes: Sequence[int],
    ) -> list[Outcome | StorageError]:
        """The outcome of each item, in order."""
        meter, fuse = _Meter(partial(self.progress or (lambda *_: None), stage), sum(sizes)), Fuse()
        outcomes: dict[int, Outcome | StorageError] = {}

        def work(indices: list[int]) -> None:
            chosen, weight = [items[index] for index in indices], sum(sizes[index] for index in indices)
            on_bytes = meter.share(weight)
            done: Sequence[Outcome | StorageError]
            if fuse.blown_by:
                done = [fuse.blown_by] * len(chosen)
            elif self.on_worker and not any(map(_holds_its_bytes, chosen)):
                done = self.on_worker(partial(step, chosen, uncounted))
            else:
                done = step(chosen, on_bytes)
            for index, outcome in zip(indices, done, strict=True):
                outcomes[index] = outcome
                fuse.note(outcome)
            on_bytes(weight)

        all_of(each(work, [*batches(sizes)], self.threads, on_stop=meter.stop))
        return [outcomes[index] for index in range(len(items))]


def _holds_its_bytes(item: object) -> bool:
    """Such an item is sent from here, so that no content passes through the scheduler."""
    return isinstance(item, Parcel) and isinstance(item.origin, bytes)


class _StoppedError(Exception):
    """Ends a thread's transfer once the caller has been interrupted."""


class _Meter:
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


@contextmanager
def open_transfers(settings: Settings, run_id: str, progress: ByteProgress | None) -> Iterator[Transfers]:
    """Without a scheduler, threads do all that a local cluster would, and start at once."""
    if not settings.scheduler:
        yield Transfers(progress)
        return
    from assay.flows.cluster.dispatch import open_cluster

    with open_cluster(settings, run_id) as cluster:
        yield Transfers(progress, 2 * cluster.membership.slots(gpu=False), cluster.call)
