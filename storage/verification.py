"""Find the damaged and missing files of a store, and the records that need them."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

from assay.errors import ChangedError, DamagedError, NotFoundError, OutageError, StorageError
from assay.storage.backend import Entry
from assay.storage.parallel import all_of, each
from assay.storage.references import (
    FINISHED_RECORDS,
    Inventory,
    References,
    folder_of,
    parse_record,
    references_of,
    stem_of,
)
from assay.storage.store import Store, blob_key, digest_in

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
    inventory = Inventory()
    for entry in store.backend.list():
        inventory.add(entry)
    blobs = [*inventory.blobs.values()]
    problems = _read_blobs(store, blobs, on_progress)

    def is_faulty(key: str) -> bool:
        if key not in problems and digest_in(key) not in inventory.blobs and key not in inventory.metrics:
            # A writer may have added it since the listing passed.
            problems.update({} if store.backend.stat(key) else {key: "missing"})
        return key in problems

    def faults_under(references: References) -> set[str]:
        keys = {key for key in map(blob_key, references.data | references.documents) if is_faulty(key)}
        return keys.union(*map(faults_in_document, references.documents))

    @cache
    def faults_in_document(digest: str) -> set[str]:
        if is_faulty(key := blob_key(digest)):
            return set()
        try:
            return faults_under(references_of(store, key, store.read_blob(digest)))
        except NotFoundError:
            problems[key] = "missing"
        except DamagedError:
            problems[key] = "damaged"
        return {key}

    def faults_of(key: str) -> set[str]:
        try:
            faults = faults_under(references_of(store, key, data := store.backend.read(key)))
        except DamagedError:
            problems[key] = "damaged"
            return {key}
        metrics = parse_record(store, key, data).get("metrics") if folder_of(key) == "runs" else None
        return faults | {metrics} if isinstance(metrics, str) and is_faulty(metrics) else faults

    needed_by = defaultdict[str, list[str]](list)
    for record in inventory.records:
        with suppress(NotFoundError):  # Here and below: `gc` has just removed the record.
            faults = faults_of(record.key) if folder_of(record.key) in FINISHED_RECORDS else set()
            for key in faults if faults and store.backend.stat(record.key) else ():
                needed_by[key].append(record.key)
    faulty = sorted(key for key, problem in problems.items() if problem != "missing" or key in needed_by)
    return Verification(
        blobs=len(blobs),
        bytes=sum(blob.size for blob in blobs),
        faults=tuple(_fault(key, problems[key], needed_by[key]) for key in faulty),
    )


def _read_blobs(
    store: Store, blobs: list[Entry], on_progress: Callable[[int, int], None]
) -> dict[str, Problem]:
    total, done, lock = sum(blob.size for blob in blobs), 0, threading.Lock()

    def count(size: int) -> None:
        nonlocal done
        with lock:
            done += size
            on_progress(min(done, total), total)

    def problem_of(blob: Entry) -> Problem | None:
        try:
            return None if store.is_whole(blob, count) else "damaged"
        except OutageError:
            raise
        except (ChangedError, NotFoundError):
            if (now := store.backend.stat(blob.key)) is None:
                return "missing"
            return "unreadable" if now == blob else problem_of(now)
        except StorageError:
            return "unreadable"

    outcomes = zip(blobs, all_of(each(problem_of, blobs)), strict=True)
    return {blob.key: problem for blob, problem in outcomes if problem}


def _fault(key: str, problem: Problem, records: list[str]) -> StoreFault:
    return StoreFault(
        key=key,
        digest=digest_in(key) or None,
        problem=problem,
        runs=tuple(sorted({stem_of(key) for key in records if folder_of(key) in ("runs", "history")})),
        needed_by=tuple(record for record in records if record != key),
    )
