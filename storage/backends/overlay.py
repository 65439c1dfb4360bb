"""A back end that is only read, under a folder that takes whatever is written."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path

from assay.errors import StorageError
from assay.storage.backends.base import Backend, Entry, Unfinished
from assay.storage.backends.payload import OnBytes, uncounted


class OverlayBackend(Backend):
    """A reader sees the files of both, and those of `upper` first. `lower` gets no request to write."""

    def __init__(self, lower: Backend, upper: Backend) -> None:
        self._lower, self._upper, self.location = lower, upper, lower.location

    def check(self, *, write: bool) -> None:
        self._lower.check(write=False)
        self._upper.check(write=write)

    def list(self, prefix: str = "") -> Iterator[Entry]:
        entries = {entry.key: entry for layer in (self._lower, self._upper) for entry in layer.list(prefix)}
        return iter(sorted(entries.values(), key=attrgetter("key")))

    def stat(self, key: str) -> Entry | None:
        return self._upper.stat(key) or self._lower.stat(key)

    def sizes(self, keys: Collection[str]) -> dict[str, int]:
        written = self._upper.sizes(keys)
        return self._lower.sizes([key for key in keys if key not in written]) | written

    def read(self, key: str) -> bytes:
        return self._holder(key).read(key)

    def read_part(self, key: str, start: int, size: int) -> bytes:
        return self._holder(key).read_part(key, start, size)

    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> bool:
        return self._holder(entry.key).download(entry, target, on_read)

    def digest_of(self, entry: Entry, on_read: OnBytes = uncounted) -> str:
        return self._holder(entry.key).digest_of(entry, on_read)

    def local_path(self, key: str) -> Path | None:
        return self._holder(key).local_path(key)

    def create(
        self, key: str, data: bytes | Path, *, digest: str | None = None, on_sent: OnBytes = uncounted
    ) -> bool:
        return self._lower.stat(key) is None and self._upper.create(key, data, digest=digest, on_sent=on_sent)

    def create_many(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        taken = self._lower.sizes(files)
        made = self._upper.create_many({key: data for key, data in files.items() if key not in taken})
        return {key: made.get(key, False) for key in files}

    def replace(self, key: str, data: bytes | Path, *, digest: str | None = None) -> None:
        self._upper.replace(key, data, digest=digest)

    def delete(self, keys: Sequence[str]) -> None:
        """The files of `lower` stay."""
        self._upper.delete(keys)

    def unfinished(self) -> Iterator[Unfinished]:
        return self._upper.unfinished()

    def discard(self, write: Unfinished) -> None:
        self._upper.discard(write)

    def __reduce__(self) -> tuple[type[Backend], tuple[Backend, Backend]]:  # type: ignore[override]
        return OverlayBackend, (self._lower, self._upper)

    def _holder(self, key: str) -> Backend:
        return self._upper if self._upper.stat(key) else self._lower
