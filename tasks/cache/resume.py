"""What a worker has done and not yet stored, and what a stopped nightly left for the next one."""

import threading
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import msgspec

from assay.errors import NotFoundError, StorageError
from assay.storage.references import PROGRESS
from assay.storage.store import MARKER, BlobBatch, Store
from assay.tasks.records import Case, Job


class _Pending(threading.local):
    """One thread works through one batch of models at a time."""

    def __init__(self) -> None:
        self.run_id = ""
        self.blobs: BlobBatch | None = None
        self.executed: list[Case] = []


_pending = _Pending()


def blobs_of(job: Job, store: Store) -> BlobBatch:
    """What is added here is durable once `finish_batch` has returned."""
    if _pending.blobs is None or _pending.run_id != job.run_id:
        # Reading a blob back costs little on a disk, and a request on S3.
        blobs = store.batch(reread=job.full or store.backend.local_path(MARKER) is not None)
        _pending.run_id, _pending.blobs, _pending.executed = job.run_id, blobs, []
    return _pending.blobs


def note_executed(job: Job, case: Case) -> None:
    if job.store and case.is_lasting:
        blobs_of(job, job.store)
        _pending.executed.append(replace(case, accepted=None))


def finish_batch(job: Job) -> None:
    if job.store is None:
        return
    blobs, executed, _pending.blobs = blobs_of(job, job.store), _pending.executed, None
    blobs.flush()
    if executed:
        with suppress(UnicodeError):  # A file's name need not be Unicode. Such a batch is done again.
            key = f"{_folder(job.fleet)}/{job.run_id}/{uuid4().hex}.msgpack"
            job.store.backend.create(key, msgspec.msgpack.encode(executed))


def read_progress(store: Store, fleet: str) -> dict[str, list[Case]]:
    """The cases that are executed, and yet to be compared and published. By their setup stamp."""
    progress: dict[str, list[Case]] = {}
    for entry in store.backend.list(_folder(fleet)):
        # Another release may have written it, and another nightly may have cleared it.
        with suppress(msgspec.DecodeError, NotFoundError):
            for case in msgspec.msgpack.decode(store.backend.read(entry.key), type=list[Case]):
                progress.setdefault(case.setup, []).append(case)
    return progress


def clear_progress(store: Store, fleet: str, run_id: str) -> None:
    """Of this run and earlier ones. A store that may not be deleted from leaves that to `assay store gc`."""
    with suppress(StorageError):
        keys = [entry.key for entry in store.backend.list(_folder(fleet))]
        store.backend.delete([key for key in keys if key.split("/")[2] <= run_id])


def _folder(fleet: str) -> str:
    return f"{PROGRESS}/{fleet}"
