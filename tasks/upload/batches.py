"""Run the files of an upload or a download in batches, here or on workers, and report their progress."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from assay.errors import StorageError
from assay.storage.backends.parallel import ByteMeter, Fuse, all_of, each
from assay.storage.backends.payload import OnBytes, uncounted
from assay.tasks.upload.transfer import BATCH_BYTES, Parcel

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
ByteProgress = Callable[[str, int, int], None]
"""Told the stage's name, how many of its bytes are done, and how many it has. Any thread may call it."""

BATCH_FILES = 256
# Each holds at most five parts of a large file, which bounds the memory.
_BATCHES_AT_ONCE = 3
_log = logging.getLogger(__name__)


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
        _log.info("Files to %s: %d, of %d bytes.", stage, len(items), sum(sizes))
        meter, fuse = ByteMeter(partial(self.progress or (lambda *_: None), stage), sum(sizes)), Fuse()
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


def batches(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Indices. The largest come first, so that no long transfer starts when the rest are done."""
    batch, weight = list[int](), 0
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        if batch and (len(batch) == BATCH_FILES or weight + sizes[index] > BATCH_BYTES):
            yield batch
            batch, weight = [], 0
        batch.append(index)
        weight += sizes[index]
    if batch:
        yield batch
