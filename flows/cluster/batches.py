"""Which items travel together in one Dask task."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from assay.tasks.spread import Work

# A Dask task costs milliseconds, as a small model does, so small models travel together.
_BATCH_ITEMS = 64
_BATCH_BYTES = 16 * 2**20
_BATCHES_PER_SLOT = 8


def priority_of(work: Work[Any]) -> int:
    """The largest go first, so that no long model starts when the rest are done."""
    return max(work.memory, work.size)


def batches(work: Sequence[Work[Any]], indices: Iterable[int], slots: int) -> Iterator[tuple[int, ...]]:
    """Group some of the work, largest first. Batches stay small enough to give every slot several."""
    most = max(1, min(_BATCH_ITEMS, len(work) // (slots * _BATCHES_PER_SLOT)))
    batch: list[int] = []
    size = 0
    for index in sorted(indices, key=lambda index: -priority_of(work[index])):
        batch.append(index)
        size += work[index].size
        if len(batch) == most or size >= _BATCH_BYTES:
            yield tuple(batch)
            batch, size = [], 0
    if batch:
        yield tuple(batch)
