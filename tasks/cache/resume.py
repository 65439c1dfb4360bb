"""The outcomes that a nightly stores as it goes, so that the next one can carry on if it is killed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

import msgspec

from assay.errors import NotFoundError, StorageError
from assay.fidelity.results import Measurement, ModelResult
from assay.storage.references import PROGRESS
from assay.storage.store import Store
from assay.tasks.cache.keys import Stamp, stamp_for
from assay.tasks.records import Job, Outcome


class Finished(NamedTuple):
    stamp: Stamp
    result: ModelResult
    rows: Sequence[Measurement]


def save_progress(job: Job, store: Store, outcomes: Iterable[Outcome], fleet: Mapping[str, Outcome]) -> None:
    """For outcomes whose files are durable. `fleet` has their baselines."""
    finished = []
    for outcome in (one for one in outcomes if one.is_lasting):
        baseline = fleet.get(outcome.model.baseline or "")
        stamp = stamp_for(job, outcome, baseline.model if baseline else None, outcome.model.accepted)
        finished.append(Finished(stamp, outcome.result, outcome.measurements))
    if finished:
        with suppress(UnicodeError):  # A file's name need not be Unicode. Such a batch is done again.
            key = f"{_folder(job.fleet)}/{job.run_id}/{uuid4().hex}.msgpack"
            store.backend.create(key, msgspec.msgpack.encode(finished))


def read_progress(store: Store, fleet: str, last_run: str) -> Iterator[Finished]:
    """What the runs after `last_run` finished, oldest first."""
    keys = (entry.key for entry in store.backend.list(_folder(fleet)))
    for key in sorted(key for key in keys if key.split("/")[2] > last_run):
        # Another release may have written it, and another nightly may have cleared it.
        with suppress(msgspec.DecodeError, NotFoundError):
            yield from msgspec.msgpack.decode(store.backend.read(key), type=list[Finished])


def clear_progress(store: Store, fleet: str, run_id: str) -> None:
    """Of this run and earlier ones. A store that may not be deleted from leaves that to `assay store gc`."""
    with suppress(StorageError):
        keys = [entry.key for entry in store.backend.list(_folder(fleet))]
        store.backend.delete([key for key in keys if key.split("/")[2] <= run_id])


def _folder(fleet: str) -> str:
    return f"{PROGRESS}/{fleet}"
