"""The one interface to a folder or an S3 prefix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from assay.errors import StorageError
from assay.storage.backends.payload import OnBytes, uncounted

_NOT_PLAIN = frozenset({"", ".", ".."})


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as it was when listed. `version` changes whenever its bytes may have."""

    key: str
    size: int
    version: str
    modified: float = field(default=0.0, compare=False, repr=False)
    """When it was written, in seconds since 1970 by the clock of the server or the disk."""
    linked_path: str = field(default="", compare=False, repr=False)
    """Its path on this machine, where a listing reached it through a link or it has several hard links."""


@dataclass(frozen=True, slots=True)
class Unfinished:
    """What a writer began and did not finish: a multipart upload, or a temporary file."""

    key: str
    id: str
    modified: float


class Source(ABC):
    """Files under one root, named by keys that are relative to it and use forward slashes.

    It is safe to share between threads. Every fault is a `StorageError` or a `UsageError`.
    """

    location: str
    """The root, normalised and absolute."""

    @abstractmethod
    def check(self, *, write: bool) -> None:
        """Fail within seconds unless the root can be listed and, with `write`, written.

        A folder is made when `write` is true, and must exist otherwise.
        """

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[Entry]:
        """Every file at any depth in the folder `prefix`, in order of key."""

    @abstractmethod
    def stat(self, key: str) -> Entry | None:
        """The entry that `list` would give for `key`, if any."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """The whole file, or `NotFoundError`."""

    @abstractmethod
    def read_part(self, key: str, start: int, size: int) -> bytes:
        """At most `size` bytes from a place within the file, or `NotFoundError`."""

    def read_start(self, key: str, size: int) -> bytes:
        """At most the first `size` bytes of a file that is not empty, or `NotFoundError`."""
        return self.read_part(key, 0, size)

    @abstractmethod
    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> bool:
        """Stream a file to the path `target`, which appears whole or not at all.

        False if the bytes crossed a network with nothing to verify them by.
        Raises `ChangedError` if the file is no longer the entry's version. To derive `target` from
        a key, use `path_under`.
        """

    @abstractmethod
    def local_path(self, key: str) -> Path | None:
        """Where the file can be opened in place, if this is a folder."""


class Backend(Source):
    """A source that can be written too. Its constructor takes its location."""

    def survey(
        self, skips: Callable[[str], bool], on_fault: Callable[[str, StorageError], None]
    ) -> Iterator[Entry]:
        """Like `list`, but a folder that cannot be listed goes to `on_fault`, and the rest follows.

        The folders that `skips` names, each with its closing slash, may be left out.
        """
        return self.list()

    @abstractmethod
    def sizes(self, keys: Collection[str]) -> dict[str, int]:
        """Of those keys that exist. It is cheap for a few keys among millions, and for many among few."""

    @abstractmethod
    def digest_of(self, entry: Entry, on_read: OnBytes = uncounted) -> str:
        """Raises `ChangedError` if the file is no longer the entry's version."""

    @abstractmethod
    def create(
        self, key: str, data: bytes | Path, *, digest: str | None = None, on_sent: OnBytes = uncounted
    ) -> bool:
        """Write a new file atomically and durably. False, with nothing written, if `key` was there.

        Raises `ChangedError`, with nothing written, if `data` changes while it is read or what was
        read does not have `digest`. With a `digest`, a large file continues from a write that was killed.
        """

    @abstractmethod
    def create_many(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        """What `create` would return or raise for each small file, at much less cost.

        Only for keys that fix their content: a server without conditional writes writes them again.
        """

    @abstractmethod
    def replace(self, key: str, data: bytes | Path, *, digest: str | None = None) -> None:
        """Like `create`, but over whatever has that key. A reader sees the old file or the new one, whole."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Remove the files durably. One that is absent is no fault."""

    @abstractmethod
    def unfinished(self) -> Iterator[Unfinished]:
        """Writes that were killed, or that are going on now."""

    @abstractmethod
    def discard(self, write: Unfinished) -> None:
        """Free the space that an unfinished write holds."""

    def __reduce__(self) -> tuple[type["Backend"], tuple[str]]:
        # A worker finds its own credentials, so none travels with a task.
        return type(self), (self.location,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"


def require_plain(key: str) -> None:
    """Refuse a key that, as a path, would leave its folder or stand for another key."""
    if "\0" in key or not _NOT_PLAIN.isdisjoint(key.split("/")):
        raise StorageError(
            f"The name {key!r} cannot be a file's path, because a part of it is empty, '.' or '..', "
            "or holds a null character. Rename it."
        )


def path_under(folder: Path, key: str) -> Path:
    """The path of `key` inside `folder`. S3 allows keys such as `../x`, which this refuses."""
    require_plain(key)
    return folder / key
