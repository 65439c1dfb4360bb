"""Which blobs a record names. Any digest in it keeps a blob; only some promise that there is one.

Records gain fields, so nothing here depends on their whole form.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from assay.errors import DamagedError
from assay.protocol.hashing import digests_in, is_digest
from assay.storage.backends.base import Entry
from assay.storage.backends.disk import shown
from assay.storage.leases import LEASES
from assay.storage.manifests import MANIFEST_KIND, TAGS, UPLOADS
from assay.storage.store import BLOBS, MARKER, Store, digest_in

PROGRESS = "progress"
FOLDERS_OF_A_RUN = ("runs", "history", "metrics")
FINISHED_RECORDS = ("runs", "revisions", "history", "acceptances", UPLOADS, TAGS)
"""The folders whose records are written after the blobs that they promise."""

_STORED = {"kind": "stored"}
_DOCUMENT_FIELDS = frozenset({"workload", "evidence", "ledger", "manifest", "upload_manifest"})
_DATA_FIELDS = frozenset({"stamps", "digests"})


@dataclass
class References:
    named: set[str] = field(default_factory=set)
    data: set[str] = field(default_factory=set)
    """Promised, and a user's own bytes, in which no digest means anything to the store."""
    documents: set[str] = field(default_factory=set)
    """Promised, and naming blobs in their turn: requests, ledgers and manifests."""
    withheld: set[str] = field(default_factory=set)
    """Named as private. A blob of such a digest is one that an earlier release should not have stored."""
    travelling: set[str] = field(default_factory=set)
    """The files of requests, whether or not they were stored."""


@dataclass
class Inventory:
    """A store, as one listing showed it."""

    blobs: dict[str, Entry] = field(default_factory=dict)
    """By digest."""
    records: list[Entry] = field(default_factory=list)
    """In order of key. JSON in a folder that this release does not know counts too."""
    metrics: dict[str, Entry] = field(default_factory=dict)
    """By key."""

    @classmethod
    def of(cls, store: Store, give_way: Callable[[], None] = lambda: None) -> "Inventory":
        found = cls()
        for entry in store.backend.list():
            give_way()
            folder = folder_of(key := entry.key)
            if is_digest(digest := digest_in(key)):
                found.blobs[digest] = entry
            elif folder == "metrics" and key.endswith(".parquet"):
                found.metrics[key] = entry
            elif key != MARKER and not key.startswith((BLOBS, f"{LEASES}/")):
                found.records += [entry] if folder == PROGRESS or key.endswith((".json", ".jsonl")) else []
        return found

    def current_tags(self) -> set[str]:
        """The key of each tag's highest number. A stray `notes.json` must not take that place."""
        keys = (entry.key for entry in self.records if folder_of(entry.key) == TAGS)
        numbered = (key for key in keys if key.rpartition("/")[2][:1].isdecimal())
        return set({key.rpartition("/")[0]: key for key in numbered}.values())


def folder_of(key: str) -> str:
    return key.partition("/")[0]


def parse_record(store: Store, key: str, data: bytes) -> dict[str, Any]:
    try:
        if isinstance(document := json.loads(data), dict):
            return document
    except (ValueError, RecursionError):
        pass
    raise DamagedError(f"{shown(store.location)}/{shown(key)} is damaged: it is not a JSON object.")


def references_of(store: Store, key: str, data: bytes) -> References:
    """Of a finished record or a promised document. Raises `DamagedError` if it cannot be read."""
    found, waiting = References(digests_in(data)), [parse_record(store, key, data)]
    while waiting:
        waiting += _note(waiting.pop(), found)
    found.data &= found.named
    found.documents &= found.named
    return found


def _note(node: dict[str, Any], found: References) -> list[dict[str, Any]]:
    """Notes what one object promises, and returns the objects within it that may promise more."""
    kind, files = node.get("kind"), node.get("files")
    members = [*files.values()] if isinstance(files, dict) else []
    entries = [file for file in members if isinstance(file, dict)]
    if kind == MANIFEST_KIND:
        found.data.update(_digests_of(entries), _strings(node.get("stored") or ()))
        return []
    if isinstance(kind, str) and kind.startswith("runlocal."):
        # A file that travels may have been withheld. The run that published it lists those that were not.
        found.data.update(_digests_of([file for file in entries if file.get("location") == _STORED]))
        found.travelling.update(_digests_of(entries))
        return []
    if isinstance(node.get("digest"), str) and "format" in node:
        (found.withheld if node.get("private") else found.data).add(node["digest"])
        return []
    found.documents.update(_strings(node.get(name) for name in _DOCUMENT_FIELDS))
    found.data.update(_strings(node.get(name) for name in _DATA_FIELDS))
    # Users name ports and files, so `files` may be a value, and a file may be called `ledger`.
    if members and all(map(is_digest, members)):
        found.data.update(members)
        node = {name: value for name, value in node.items() if name != "files"}
    inner = (child for value in node.values() for child in (value if isinstance(value, list) else [value]))
    return [child for child in inner if isinstance(child, dict)]


def _digests_of(files: list[dict[str, Any]]) -> list[str]:
    return _strings(file.get("digest") for file in files)


def _strings(values: Any) -> list[str]:
    return [value for value in values if isinstance(value, str)]
