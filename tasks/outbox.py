"""Blobs on their way from the sandbox, which has no credentials, to the store."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from assay.formats.tensor_files import encode_value
from assay.formats.values import Value
from assay.protocol.hashing import digest_bytes
from assay.storage.runs import StoredValue
from assay.tasks.records import Job
from assay.tasks.workspace import workspace_of

_MOST_IN_MEMORY = 8 * 2**20


@dataclass
class Outbox:
    folder: Path | None
    """Where large blobs wait. None when there is no store, and only digests are wanted."""
    blobs: dict[str, bytes | Path] = field(default_factory=dict)
    _in_memory: int = 0

    def add(self, data: bytes) -> str:
        digest = digest_bytes(data)
        if self.folder is None or digest in self.blobs:
            return digest
        if self._in_memory + len(data) <= _MOST_IN_MEMORY:
            self._in_memory += len(data)
            self.blobs[digest] = data
        else:
            self.folder.mkdir(exist_ok=True)
            path = self.blobs[digest] = self.folder / str(len(self.blobs))
            path.write_bytes(data)
        return digest

    def add_values(self, values: Mapping[str, Value], *, private: bool) -> dict[str, StoredValue]:
        """Of a private value only the digest leaves the sandbox."""
        stored = {}
        for name, value in values.items():
            encoded = encode_value(value)
            digest = digest_bytes(encoded.data) if private else self.add(encoded.data)
            stored[name] = StoredValue(digest=digest, format=encoded.format, private=private)
        return stored

    def deliver(self, job: Job) -> None:
        if job.store:
            for blob in self.blobs.values():
                job.store.put_blob(blob)


@contextmanager
def empty_outbox(job: Job) -> Iterator[Outbox]:
    """An outbox to send into the sandbox. The copy that comes back must be delivered within this block."""
    folder = workspace_of(job.run_id).new_path()
    try:
        yield Outbox(folder if job.store else None)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
