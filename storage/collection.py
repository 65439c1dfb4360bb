"""Remove what no kept record needs: mark from the records, then sweep, with no writer in the store."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from assay.errors import DamagedError, NotFoundError
from assay.protocol.hashing import digests_in
from assay.storage.backends.base import Entry, Unfinished
from assay.storage.backends.parallel import all_of, each
from assay.storage.fleets import list_fleets
from assay.storage.leases import BusyError, Lease, collecting
from assay.storage.ledger import release_results
from assay.storage.references import (
    FINISHED_RECORDS,
    FOLDERS_OF_A_RUN,
    Inventory,
    References,
    folder_of,
    references_of,
)
from assay.storage.retention import Expiry, Retention, dropped_fleets
from assay.storage.revisions import release_files
from assay.storage.run_keys import run_id_in
from assay.storage.store import Store, blob_key, digest_in

# A writer that arrives waits for one batch at most.
_BATCH = 256
_READS_IN_A_BATCH = 32
_LARGEST_UNKNOWN_DOCUMENT = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Collection:
    """What was removed, or in a dry run what would be."""

    dry_run: bool
    runs: tuple[str, ...]
    records: tuple[str, ...]
    """The keys of all the files that are not blobs."""
    blobs: tuple[str, ...]
    unfinished: tuple[str, ...]
    """The keys of stale multipart uploads and temporary files."""
    bytes: int
    """Of the records and the blobs."""
    postponed: str = ""
    """Why it stopped before it was done, if it did."""
    released: tuple[str, ...] = ()
    """The keys of the revisions and acceptances that stay, and keep no blob any more."""
    fleets: tuple[str, ...] = ()
    """The names of those that go whole."""


@dataclass
class _Garbage:
    files: list[Entry] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)
    released: list[str] = field(default_factory=list)
    fleets: list[str] = field(default_factory=list)

    def report(self, *, dry_run: bool, postponed: str = "") -> Collection:
        keys = [entry.key for entry in self.files]
        return Collection(
            dry_run=dry_run,
            runs=tuple(run_id_in(key) for key in keys if folder_of(key) == "runs"),
            records=tuple(key for key in keys if not digest_in(key)),
            blobs=tuple(filter(None, map(digest_in, keys))),
            unfinished=tuple(write.key for write in self.unfinished),
            bytes=sum(entry.size for entry in self.files),
            postponed=postponed,
            released=tuple(self.released),
            fleets=tuple(self.fleets),
        )


def plan(store: Store, retention: Retention) -> Collection:
    """It writes nothing, so it takes no lease and goes by this machine's clock."""
    return _find(store, retention, time.time(), lambda: None).report(dry_run=True)


def collect(store: Store, retention: Retention) -> Collection:
    removed = _Garbage()
    try:
        with collecting(store) as lease:
            _sweep(store, _find(store, retention, lease.now(), lease.give_way), lease, removed)
    except BusyError as busy:
        return removed.report(dry_run=False, postponed=f"{busy} Run gc again later.")
    return removed.report(dry_run=False)


def _find(store: Store, retention: Retention, now: float, give_way: Callable[[], None]) -> _Garbage:
    inventory = Inventory.of(store, give_way)
    dropped = dropped_fleets(store, fleets := list_fleets(store), retention.drop_fleets)
    expiry = Expiry(store, inventory, retention, fleets, dropped, now, give_way)
    try:
        expired = expiry.files()
        released = [*expiry.revisions(), *expiry.acceptances({entry.key for entry in expired})]
        gone = {entry.key for entry in (*expired, *released)}
        kept = [entry.key for entry in inventory.records if entry.key not in gone]
        found = _mark(store, inventory, kept, give_way)
    except (DamagedError, NotFoundError) as error:
        raise DamagedError(
            f"Nothing was removed, since what the store needs cannot be told. {error} "
            "`assay store verify` names the records to restore or delete."
        ) from None
    needed = found.named
    if retention.keep_revisions == 0:  # Then each request is a run's, and the run lists what it stored.
        needed -= (found.withheld | found.travelling) - found.data - found.documents
    unneeded = (entry for digest, entry in inventory.blobs.items() if digest not in needed)
    return _Garbage(
        [*expired, *(entry for entry in unneeded if retention.is_past_grace(entry.modified, now))],
        [write for write in store.backend.unfinished() if retention.is_past_grace(write.modified, now)],
        [entry.key for entry in released],
        [fleet.name for fleet in dropped],
    )


def _mark(store: Store, inventory: Inventory, records: list[str], give_way: Callable[[], None]) -> References:
    """Every digest in the records, and in the JSON blobs that those lead to."""
    found, opened = References(), set[str]()

    def visit(reader: Callable[[str], References], names: Sequence[str]) -> None:
        for start in range(0, len(names), _READS_IN_A_BATCH):
            give_way()
            for references in all_of(each(reader, names[start : start + _READS_IN_A_BATCH], threads=4)):
                found.named |= references.named
                found.data |= references.data
                found.documents |= references.documents
                found.withheld |= references.withheld
                found.travelling |= references.travelling

    def of_record(key: str) -> References:
        try:
            data = store.backend.read(key)
        except NotFoundError:  # Beside a dry run, a nightly clears its work in progress.
            return References()
        is_known = folder_of(key) in FINISHED_RECORDS
        return references_of(store, key, data) if is_known else References(digests_in(data))

    def of_document(digest: str) -> References:
        return references_of(store, blob_key(digest), store.read_blob(digest))

    def of_unknown(digest: str) -> References:
        """A field that this release does not know may name a document."""
        blob = inventory.blobs[digest]
        may_be = 0 < blob.size <= _LARGEST_UNKNOWN_DOCUMENT
        is_json = may_be and store.backend.read_start(blob.key, 64).lstrip()[:1] in (b"{", b"[")
        return References(digests_in(store.read_blob(digest)) if is_json else set())

    visit(of_record, records)
    while True:
        if waiting := found.documents - opened:
            visit(of_document, sorted(waiting))
        elif waiting := (found.named - found.data - opened) & inventory.blobs.keys():
            visit(of_unknown, sorted(waiting))
        else:
            return found
        opened |= waiting


def _sweep(store: Store, garbage: _Garbage, lease: Lease, removed: _Garbage) -> None:
    """Whole runs, other records, and then blobs: whenever it stops, each record that is left is whole."""

    def delete(groups: Sequence[list[Entry]]) -> None:
        for start in range(0, len(groups), _BATCH):
            lease.give_way(at_once=True)
            files = [entry for group in groups[start : start + _BATCH] for entry in group]
            store.backend.delete([entry.key for entry in files])
            removed.files += files

    runs, others = defaultdict[str, list[Entry]](list), list[Entry]()
    for entry in garbage.files:
        (runs[run_id_in(entry.key)] if folder_of(entry.key) in FOLDERS_OF_A_RUN else others).append(entry)
    delete([runs[run_id] for run_id in sorted(runs)])
    removed.fleets += garbage.fleets
    delete([[entry] for entry in others if not digest_in(entry.key)])
    for key in garbage.released:
        lease.give_way(at_once=True)
        (release_files if folder_of(key) == "revisions" else release_results)(store, key)
        removed.released.append(key)
    delete([[entry] for entry in others if digest_in(entry.key)])
    for write in garbage.unfinished:
        lease.give_way(at_once=True)
        store.backend.discard(write)
        removed.unfinished.append(write)
