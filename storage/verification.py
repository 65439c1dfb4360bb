"""Find the damaged and missing files of a store, and the records that need them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

from assay.errors import DamagedError, NotFoundError, OutageError, StorageError
from assay.storage.backends.base import Entry
from assay.storage.backends.parallel import ByteMeter, all_of, each
from assay.storage.companions import companions_of
from assay.storage.leases import is_in_use
from assay.storage.manifests import UPLOADS
from assay.storage.metrics_reading import require_whole
from assay.storage.references import (
    FINISHED_RECORDS,
    FOLDERS_OF_A_RUN,
    Inventory,
    References,
    folder_of,
    parse_record,
    references_of,
)
from assay.storage.run_keys import is_run_id, manifest_key, run_id_in
from assay.storage.store import MARKER, Store, blob_key, digest_in, read_format

Problem = Literal["damaged", "missing", "unreadable"]


@dataclass(frozen=True, kw_only=True)
class StoreFault:
    key: str
    digest: str | None
    """None for a file that is not a blob."""
    problem: Problem
    runs: tuple[str, ...]
    """Those that name it, or whose accepted results do."""
    needed_by: tuple[str, ...]
    """The keys of all the records that need it."""


@dataclass(frozen=True, kw_only=True)
class Verification:
    blobs: int
    bytes: int
    faults: tuple[StoreFault, ...]


def verify(store: Store, on_progress: Callable[[int, int], None]) -> Verification:
    inventory = Inventory.of(store)
    blobs = [*inventory.blobs.values()]
    problems = _marker_problems(store, inventory) | _read_blobs(store, blobs, on_progress)
    problems |= _read_metrics(store, [key for key in inventory.metrics if is_run_id(run_id_in(key))])
    listed = {*inventory.metrics, *(entry.key for entry in (*inventory.records, *blobs))}
    current_tags, is_busy = inventory.current_tags(), is_in_use(store)

    def is_faulty(key: str) -> bool:
        if key not in problems and key not in listed:
            # A writer may have added it since the listing passed.
            problems.update({} if store.backend.stat(key) else {key: "missing"})
        return key in problems

    def faults_in(key: str, data: bytes) -> set[str]:
        companions = companions_of(key, parse_record(store, key, data), current_tags)
        # A writer at work has yet to write a run's manifest, or the record of an upload.
        due = (one for one in companions if not (is_busy and folder_of(one) in ("runs", UPLOADS)))
        return faults_under(references_of(store, key, data)) | set(filter(is_faulty, due))

    def faults_under(references: References) -> set[str]:
        keys = {key for key in map(blob_key, references.data | references.documents) if is_faulty(key)}
        return keys.union(*map(faults_in_document, references.documents))

    @cache
    def faults_in_document(digest: str) -> set[str]:
        if is_faulty(key := blob_key(digest)):
            return set()
        try:
            return faults_in(key, store.read_blob(digest))
        except NotFoundError:
            problems[key] = "missing"
        except DamagedError:
            problems[key] = "damaged"
        return {key}

    def faults_of(key: str) -> set[str]:
        try:
            return faults_in(key, store.backend.read(key))
        except DamagedError:
            problems[key] = "damaged"
            return {key}

    needed_by = defaultdict[str, list[str]](list)
    for record in inventory.records:
        with suppress(NotFoundError):  # Here and below: `gc` has just removed the record.
            faults = faults_of(record.key) if folder_of(record.key) in FINISHED_RECORDS else set()
            for key in faults if faults and store.backend.stat(record.key) else ():
                needed_by[key].append(record.key)
    for table in inventory.metrics if not is_busy else ():
        manifest = manifest_key(run_id_in(table))
        if is_run_id(run_id_in(table)) and manifest not in listed and is_faulty(manifest):
            needed_by[manifest] += [table] if store.backend.stat(table) else []
    needed = {MARKER, *(key for key, records in needed_by.items() if records)}
    faulty = sorted(key for key, problem in problems.items() if problem != "missing" or key in needed)
    return Verification(
        blobs=len(blobs),
        bytes=sum(blob.size for blob in blobs),
        faults=tuple(_fault(key, problems[key], needed_by[key]) for key in faulty),
    )


def _marker_problems(store: Store, inventory: Inventory) -> dict[str, Problem]:
    """A place with no marker and no blob is not a store, and one of a newer format cannot be judged."""
    try:
        read_format(store.backend)
    except (DamagedError, NotFoundError) as error:
        if not inventory.blobs:
            raise
        return {MARKER: "missing" if isinstance(error, NotFoundError) else "damaged"}
    return {}


def _read_metrics(store: Store, keys: list[str]) -> dict[str, Problem]:
    def problem_of(key: str) -> Problem | None:
        try:
            require_whole(store, key, run_id_in(key))
        except DamagedError:
            return "damaged" if store.backend.stat(key) else "missing"
        return None

    outcomes = zip(keys, all_of(each(problem_of, keys, threads=4)), strict=True)
    return {key: problem for key, problem in outcomes if problem}


def _read_blobs(
    store: Store, blobs: list[Entry], on_progress: Callable[[int, int], None]
) -> dict[str, Problem]:
    total = sum(blob.size for blob in blobs)
    count = ByteMeter(on_progress, total).share(total)

    def problem_of(blob: Entry) -> Problem | None:
        try:
            return None if store.is_whole(blob, count) else "damaged"
        except OutageError:
            raise
        except NotFoundError:
            return "unreadable" if store.backend.stat(blob.key) else "missing"
        except StorageError:
            return "unreadable"

    outcomes = zip(blobs, all_of(each(problem_of, blobs)), strict=True)
    return {blob.key: problem for blob, problem in outcomes if problem}


def _fault(key: str, problem: Problem, records: list[str]) -> StoreFault:
    return StoreFault(
        key=key,
        digest=digest_in(key) or None,
        problem=problem,
        runs=tuple(sorted({run_id_in(key) for key in records if folder_of(key) in FOLDERS_OF_A_RUN})),
        needed_by=tuple(record for record in records if record != key),
    )
