"""Which models travel together, and which worker takes them next. It knows nothing of Dask."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from operator import attrgetter

from assay.tasks.records import Case, Weighed

# A Dask task costs milliseconds, as a small model does, so small models travel together.
_BATCH_MODELS = 64
_BATCH_BYTES = 16 * 2**20
_BATCHES_PER_SLOT = 8
# The file, its parsed form, the runtime's copy, and that copy's weights packed for its kernels.
_COPIES_OF_A_MODEL = 4
_HEADROOM = 1.25
_LOSSES_BEFORE_ISOLATION = 2

_memory_of = attrgetter("memory")


@dataclass(frozen=True, eq=False)
class Ticket:
    """The items that make one Dask task."""

    indices: tuple[int, ...]
    memory: int
    """What the hungriest of them is expected to take."""
    home: str | None = None
    """The worker that has their files."""
    losses: int = 0
    outages: int = 0

    @property
    def is_suspect(self) -> bool:
        """It may be what kills the workers, so it runs with nothing beside it."""
        return self.losses >= _LOSSES_BEFORE_ISOLATION

    def after_loss(self) -> list["Ticket"]:
        return [replace(self, indices=(index,), home=None, losses=self.losses + 1) for index in self.indices]

    def after_outage(self, *, singly: bool) -> list["Ticket"]:
        groups = [(index,) for index in self.indices] if singly else [self.indices]
        return [replace(self, indices=group, outages=self.outages + 1) for group in groups]


class Backlog:
    """The largest first, so that no long model starts when the rest are done."""

    def __init__(self, tickets: Iterator[Ticket]) -> None:
        self._by_home: defaultdict[str | None, list[Ticket]] = defaultdict(list)
        self._suspects: list[Ticket] = []
        for ticket in reversed(list(tickets)):
            self.add(ticket)

    def add(self, ticket: Ticket) -> None:
        insort(self._suspects if ticket.is_suspect else self._by_home[ticket.home], ticket, key=_memory_of)

    def take(
        self, worker: str, memory: int, held: Collection[Ticket], *, is_largest: bool, steal: bool
    ) -> Ticket | None:
        """What fits beside the tickets that the worker holds. What fits nowhere runs alone on the largest."""
        if any(ticket.is_suspect for ticket in held):
            return None
        room = math.inf if is_largest and not held else memory - sum(map(_memory_of, held))
        queues = [self._by_home[worker], self._by_home[None]]
        if steal:
            queues += sorted(self._by_home.values(), key=len, reverse=True)
            queues += [] if held else [self._suspects]
        for queue in queues:
            if fitting := bisect_right(queue, room, key=_memory_of):
                return queue.pop(fitting - 1)
        return None


def tickets_for(items: Sequence[Weighed], slots: int, homes: Mapping[str | None, str]) -> Iterator[Ticket]:
    """`homes` gives a worker by `cache_key`."""
    most = max(1, min(_BATCH_MODELS, len(items) // (slots * _BATCHES_PER_SLOT)))
    sizes, memory = [item.size for item in items], list(map(expected_memory, items))
    groups: defaultdict[str | None, list[int]] = defaultdict(list)
    for index in sorted(range(len(items)), key=lambda index: -memory[index]):
        groups[homes.get(cache_key(items[index])) if homes else None].append(index)
    for home, indices in groups.items():
        start = weight = 0
        for end, index in enumerate(indices, 1):
            weight += sizes[index]
            if end - start == most or weight >= _BATCH_BYTES or end == len(indices):
                yield Ticket(tuple(indices[start:end]), memory[indices[start]], home)
                start, weight = end, 0


def cases_in(item: Weighed) -> list[Case]:
    """A step takes a case, or a record that starts with the case that the step returns, or a file."""
    if isinstance(item, Case):
        return [item]
    values: list[object] = [getattr(item, key.name) for key in fields(item)] if is_dataclass(item) else []
    return [value for value in values if isinstance(value, Case)]


def cache_key(item: Weighed) -> str | None:
    """Names what a worker keeps on its disk after it has worked on this item."""
    if not (cases := cases_in(item)):
        return None
    found = cases[0].found
    return found.archive.key if found.archive else found.key


def expected_memory(item: Weighed) -> int:
    return sum(map(_memory_for, cases_in(item)))


def _memory_for(case: Case) -> int:
    measured = case.peak_memory_bytes or (case.accepted and case.accepted.result.peak_memory_bytes) or 0
    return max(_COPIES_OF_A_MODEL * case.size, int(_HEADROOM * measured))
