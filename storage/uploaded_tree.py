"""An upload's manifest as the source of a nightly."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from assay.errors import NotFoundError, UsageError
from assay.storage.backends.base import Entry, Source
from assay.storage.backends.disk import shown
from assay.storage.backends.locations import open_backend
from assay.storage.backends.payload import OnBytes, uncounted
from assay.storage.manifests import TAG_PREFIX, Blob, is_reference, read_manifest, resolve
from assay.storage.private_places import is_private_place
from assay.storage.store import Store, blob_key


class UploadedTree(Source):
    """An entry's version is its digest. It pickles without its files, which a worker reads once."""

    def __init__(self, store: Store, manifest: str, name: str) -> None:
        self._store, self.manifest = store, manifest
        self.location = name

    def check(self, *, write: bool) -> None:
        self._files()

    def list(self, prefix: str = "") -> Iterator[Entry]:
        folder = prefix.rstrip("/") and f"{prefix.rstrip('/')}/"
        files = sorted(item for item in self._files().items() if item[0].startswith(folder))
        return (Entry(key, blob.size, blob.digest) for key, blob in files)

    def stat(self, key: str) -> Entry | None:
        blob = self._files().get(key)
        return Entry(key, blob.size, blob.digest) if blob else None

    def read(self, key: str) -> bytes:
        return self._store.read_blob(self._digest_of(key))

    def read_part(self, key: str, start: int, size: int) -> bytes:
        return self._store.backend.read_part(blob_key(self._digest_of(key)), start, size)

    def read_start(self, key: str, size: int) -> bytes:
        # Only the whole blob can be verified.
        return self.read(key)[:size]

    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> bool:
        self._store.save_blob(entry.version, target, on_read)
        return True

    def local_path(self, key: str) -> None:
        return None

    def _digest_of(self, key: str) -> str:
        if (entry := self.stat(key)) is None:
            raise NotFoundError(f"{self.location} has no file {shown(key)}.")
        return entry.version

    def _files(self) -> Mapping[str, Blob]:
        return _files_of(self._store.location, self.manifest)


def open_source(location: str, store: str) -> Source:
    """A folder, an s3:// URL, or a manifest or tag of `store`. A tag is one source, wherever it moves."""
    if not is_reference(location):
        folder = open_backend(location)
        if is_private_place(f"{folder.location.rstrip('/')}/"):
            raise UsageError(
                f"{shown(folder.location)} is private to its bundle, and a nightly would store from it. "
                "Use `assay run`, which stores nothing, or copy the model out of private/."
            )
        return folder
    opened = Store.open(store, create=False)
    manifest = resolve(opened, location)
    return UploadedTree(opened, manifest, location if location.startswith(TAG_PREFIX) else manifest)


@lru_cache(maxsize=2)
def _files_of(store: str, manifest: str) -> Mapping[str, Blob]:
    return read_manifest(Store(open_backend(store)), manifest).files
