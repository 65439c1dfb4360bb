"""How the stages ask for work to be spread over workers, without knowing of Dask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from assay.errors import AssayError
from assay.tasks.records import Job

Item = TypeVar("Item")
Result = TypeVar("Result")

Step = Callable[[Job, list[Item], list[Result]], list[Result]]
"""Takes one batch of items, and the results that they need. Gives one result for each item."""


@dataclass(frozen=True, slots=True)
class Work(Generic[Item]):
    """An item that goes to one worker whole, alone or in a batch of small ones."""

    name: str
    item: Item
    size: int
    """The bytes of its files."""
    memory: int = 0
    """The bytes that it is expected to take."""
    needs: tuple[int, ...] = ()
    """The places of earlier items in the same list, whose results its step is given."""
    complete: Callable[[Item], Item] | None = None
    """Adds what is too large to hold for every item, once this one is about to leave."""

    def to_send(self) -> Item:
        return self.complete(self.item) if self.complete else self.item


class Spread(Protocol):
    """Gives one result for each item, by its place in the work.

    An item that the cluster gave up on has the error in its place, and is no result that another is given.
    """

    def __call__(
        self, step: Step[Item, Result], job: Job, work: Sequence[Work[Item]]
    ) -> Mapping[int, Result | AssayError]: ...


def here(step: Step[Item, Result], job: Job, work: Sequence[Work[Item]]) -> Mapping[int, Result | AssayError]:
    """The `Spread` that does it all in this process, for work that needs no other."""
    return dict(enumerate(step(job, [one.to_send() for one in work], [])))
