"""The store: a back end with a format marker, and blobs named by their digests."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from assay.errors import DamagedError, NotFoundError, StorageError, UsageError
from assay.protocol.hashing import PREFIX, digest_bytes, is_digest
from assay.storage.backend import Backend, open_backend
from assay.storage.disk import CHUNK_SIZE, shown
from assay.storage.payload import open_payload

FORMAT = 1
MARKER = "format.json"


@dataclass(frozen=True, slots=True)
class Store:
    """Made by `Store.open`. It pickles as its location, and unpickling makes no request."""

    backend: Backend

    @classmethod
    def open(cls, location: str | Path, *, create: bool = True) -> Self:
        """Open a store for writing, making it if need be; or, without `create`, one that exists."""
        backend = open_backend(str(location))
        backend.check(write=create)
        if create:
            backend.create(MARKER, json.dumps({"format": FORMAT}).encode() + b"\n")
        _check_format(backend)
        return cls(backend)

    @property
    def location(self) -> str:
        return self.backend.location

    def put_blob(self, data: bytes | Path) -> str:
        """Store the bytes unless they are there already, and return their digest."""
        digest, size = _measure(data)
        stored = self.backend.stat(blob_key(digest))
        if stored is None:
            self.backend.create(blob_key(digest), data, digest=digest)
        elif stored.size != size:
            raise self._damaged(digest)
        return digest

    def has_blob(self, digest: str) -> bool:
        return self.backend.stat(blob_key(digest)) is not None

    def read_blob(self, digest: str) -> bytes:
        """The bytes that have this digest, and never any others."""
        data = self.backend.read(blob_key(digest))
        if digest_bytes(data) != digest:
            raise self._damaged(digest)
        return data

    def blob_file(self, digest: str, scratch: Path) -> Path | None:
        """The verified blob, where it lies or downloaded into `scratch`. None if it is absent."""
        key = blob_key(digest)
        if (entry := self.backend.stat(key)) is None:
            return None
        path = self.backend.local_path(key) or scratch / digest.removeprefix(PREFIX)
        if not path.exists():
            self.backend.download(entry, path)
        if _measure(path)[0] != digest:
            raise self._damaged(digest)
        return path

    def _damaged(self, digest: str) -> DamagedError:
        return DamagedError(
            f"{shown(self.location)}/{blob_key(digest)} is damaged: its bytes do not match its name. "
            "Restore it from a backup, or delete it so that it can be stored again."
        )


def blob_key(digest: str) -> str:
    if not is_digest(digest):
        raise UsageError(f"{digest!r} is not a digest. Write {PREFIX} and 64 lower-case hex digits.")
    return f"blobs/sha256/{digest.removeprefix(PREFIX)}"


def _measure(data: bytes | Path) -> tuple[str, int]:
    if not isinstance(data, Path):
        return digest_bytes(data), len(data)
    hasher = hashlib.sha256()
    with open_payload(data) as payload:
        for chunk in payload.chunks(CHUNK_SIZE):
            hasher.update(chunk)
    return PREFIX + hasher.hexdigest(), payload.size


def _check_format(backend: Backend) -> None:
    location = shown(backend.location)
    try:
        found = _format_in(backend.read(MARKER))
    except NotFoundError:
        raise NotFoundError(
            f"{location} is not an Assay store: it has no {MARKER}. "
            "Check the location, or run `assay nightly` to make a store there."
        ) from None
    if found is None:
        raise StorageError(
            f"{location}/{MARKER} is damaged or is not Assay's: it should read like "
            f'{{"format": {FORMAT}}}. Restore it, or choose another location for the store.'
        )
    if found > FORMAT:
        raise StorageError(
            f"The store {location} has format {found}, and this release of Assay knows formats "
            f"up to {FORMAT}. Upgrade Assay."
        )


def _format_in(marker: bytes) -> int | None:
    try:
        document = json.loads(marker)
    except (ValueError, RecursionError):
        return None
    found = document.get("format") if isinstance(document, dict) else None
    return found if type(found) is int and found >= 1 else None
