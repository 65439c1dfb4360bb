"""The store: a back end with a format marker, and blobs named by their digests."""

import io
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

import msgspec

from assay.errors import ChangedError, DamagedError, NotFoundError, StorageError, UsageError
from assay.protocol.hashing import PREFIX, digest_bytes, digest_chunks, is_digest
from assay.scratch import ScratchFolder
from assay.storage.backends.base import Backend, Entry
from assay.storage.backends.disk import CHUNK_SIZE, explained, open_file, shown, temporary_path
from assay.storage.backends.locations import open_backend
from assay.storage.backends.parallel import all_of, each
from assay.storage.backends.payload import OnBytes, open_payload, uncounted

Record = TypeVar("Record")
Outcome = TypeVar("Outcome")

FORMAT = 2
"""Format 2 adds to the records of format 1, which are read as they are. Only the marker is rewritten."""
MARKER = "format.json"
BLOBS = "blobs/sha256"

# Bytes can be spoiled on their way back, so one bad read does not condemn a blob.
_READS = 3
_LARGEST_IN_MEMORY = 4 << 20
_LARGEST_IN_A_BATCH = 1 << 20
_BATCH_BLOBS = 2048
_BATCH_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Store:
    """Made by `Store.open`. It pickles as its location, and unpickling makes no request."""

    backend: Backend

    @classmethod
    def open(cls, location: str | Path, *, create: bool = True) -> Self:
        """Open a store for writing, making it if need be; or, without `create`, one that exists."""
        backend = open_backend(str(location))
        backend.check(write=create)
        marker = json.dumps({"format": FORMAT}).encode() + b"\n"
        if create:
            backend.create(MARKER, marker)
        if read_format(backend) < FORMAT and create:
            backend.replace(MARKER, marker)  # An earlier release would misread what is written from now on.
        return cls(backend)

    @property
    def location(self) -> str:
        return self.backend.location

    def put_blob(self, data: bytes | Path, *, reread: bool = False) -> str:
        """Store the bytes unless they are there already, and return their digest.

        They take the place of a damaged blob. Without `reread`, only a wrong size shows the damage.
        """
        digest, size = measure(data)
        stored = self.backend.stat(blob_key(digest))
        if stored is None:
            self.backend.create(blob_key(digest), data, digest=digest)
        elif stored.size != size or (reread and not self.is_whole(stored)):
            self.backend.replace(blob_key(digest), data, digest=digest)
        return digest

    def batch(self, *, reread: bool = False, mostly_new: bool = False) -> "BlobBatch":
        """Blobs that are `mostly_new` are written without first asking whether they are there."""
        return BlobBatch(self, reread, mostly_new)

    def has_blob(self, digest: str) -> bool:
        return self.backend.stat(blob_key(digest)) is not None

    def blob_sizes(self, digests: Iterable[str]) -> dict[str, int]:
        """Of those that the store has."""
        return {digest_in(key): size for key, size in self.backend.sizes([*map(blob_key, digests)]).items()}

    def read_blob(self, digest: str) -> bytes:
        """The bytes that have this digest, and never any others."""
        for _ in range(_READS):
            if digest_bytes(data := self.backend.read(blob_key(digest))) == digest:
                return data
        raise self.damaged(digest)

    @contextmanager
    def open_blob(self, digest: str) -> Iterator[BinaryIO]:
        """Like `read_blob`, for one that may be too large for memory."""
        for _ in range(_READS):
            with self.open_file(blob_key(digest)) as file:
                if _digest_of(file) == digest:
                    file.seek(0)
                    yield file
                    return
        raise self.damaged(digest)

    @contextmanager
    def open_file(self, key: str) -> Iterator[BinaryIO]:
        """Where it lies, or as a copy, which is on disk if it is large. Raises `NotFoundError`."""
        with ExitStack() as stack:
            if (path := self.backend.local_path(key)) is None:
                if (entry := self._entry_of(key)).size <= _LARGEST_IN_MEMORY:
                    yield io.BytesIO(self.backend.read(key))
                    return
                path = stack.enter_context(ScratchFolder("read")) / "file"
                self._read_current(entry, partial(self.backend.download, target=path))
            with explained("read", path), open_file(path, CHUNK_SIZE) as file:
                yield file

    def is_whole(self, blob: Entry, on_read: OnBytes = uncounted) -> bool:
        digest_of = partial(self.backend.digest_of, on_read=on_read)
        return any(self._read_current(blob, digest_of) == digest_in(blob.key) for _ in range(_READS))

    def save_blob(self, digest: str, target: Path, on_read: OnBytes = uncounted) -> None:
        """Copy a blob to `target`, which appears verified or not at all."""
        if (entry := self.backend.stat(blob_key(digest))) is None:
            raise self.absent(digest)
        for _ in range(_READS):
            with temporary_path(target.parent) as copy:
                self._read_current(entry, partial(self.backend.download, target=copy, on_read=on_read))
                if measure(copy)[0] == digest:
                    with explained("write", target):
                        copy.replace(target)
                    return
        raise self.damaged(digest)

    def blob_file(self, digest: str, scratch: Path) -> Path | None:
        """The verified blob, where it lies or downloaded into `scratch`. None if it is absent."""
        if not self.has_blob(digest):
            return None
        path = self.backend.local_path(blob_key(digest)) or scratch / digest.removeprefix(PREFIX)
        if not path.exists():
            self.save_blob(digest, path)
            return path
        with explained("read", path), open_file(path) as file:
            if _digest_of(file) != digest:
                raise self.damaged(digest)
        return path

    def _read_current(self, entry: Entry, read: Callable[[Entry], Outcome]) -> Outcome:
        """Read the file as it is now, which need not be the version that was listed.

        A store's files are whole in every version. A new one gets a second version when its writer removes
        the temporary name, and another when a second writer stores the same bytes.
        """
        for _ in range(_READS - 1):
            with suppress(ChangedError):
                return read(entry)
            entry = self._entry_of(entry.key)
        return read(entry)

    def _entry_of(self, key: str) -> Entry:
        if (entry := self.backend.stat(key)) is None:
            raise NotFoundError(f"{shown(self.location)}/{shown(key)} does not exist.")
        return entry

    def read_record(self, key: str, form: type[Record], repair: str = "") -> Record:
        """Raises `NotFoundError`, or a `DamagedError` whose message ends with `repair`."""
        try:
            return msgspec.json.decode(self.backend.read(key), type=form)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            message = f"{shown(self.location)}/{shown(key)} is damaged: {error}. {repair}"
            raise DamagedError(message.rstrip()) from None

    def absent(self, digest: str) -> NotFoundError:
        return NotFoundError(f"{shown(self.location)} has no blob {digest}. Check the digest, or upload it.")

    def damaged(self, digest: str) -> DamagedError:
        return DamagedError(
            f"{shown(self.location)}/{blob_key(digest)} is damaged: its bytes do not match its name. "
            "Restore it from a backup, or delete it so that it can be stored again."
        )


class BlobBatch:
    """Gathers small blobs from any number of threads, and stores them together.

    A blob is durable and readable only after `flush`, or the end of the `with` block. Flush before writing
    a record that names it.
    """

    def __init__(self, store: Store, reread: bool, mostly_new: bool) -> None:
        self._store, self._reread, self._mostly_new = store, reread, mostly_new
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        self._seen: set[str] = set()
        self._adding, self._flushing = threading.Lock(), threading.Lock()

    def add(self, data: bytes | Path) -> str:
        """The digest. A file, or a large blob, is stored at once."""
        if isinstance(data, Path) or len(data) > _LARGEST_IN_A_BATCH:
            return self._store.put_blob(data, reread=self._reread)
        digest = digest_bytes(data)
        with self._adding:
            if digest not in self._seen:
                self._seen.add(digest)
                self._waiting[digest] = data
                self._waiting_bytes += len(data)
            is_full = len(self._waiting) >= _BATCH_BLOBS or self._waiting_bytes >= _BATCH_BYTES
        if is_full:
            self.flush()
        return digest

    def waiting(self, digest: str) -> bytes | None:
        """A blob that has been added and not yet flushed."""
        return self._waiting.get(digest)

    def flush(self) -> None:
        """Store all that any thread has added. After a fault, the blobs go on waiting."""
        with self._flushing:
            with self._adding:
                blobs = dict(self._waiting)
            stored = {} if self._mostly_new else self._store.blob_sizes(blobs)
            new = {blob_key(digest): data for digest, data in blobs.items() if digest not in stored}
            created = self._store.backend.create_many(new)
            all_of(created.values())
            if taken := [digest_in(key) for key in new if not created[key]]:
                stored |= dict.fromkeys(taken, -1) | self._store.blob_sizes(taken)
            suspects = [blobs[one] for one, size in stored.items() if self._reread or size != len(blobs[one])]
            all_of(each(partial(self._store.put_blob, reread=self._reread), suspects))
            with self._adding:
                self._waiting_bytes -= sum(len(self._waiting.pop(digest)) for digest in blobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.flush()


def blob_key(digest: str) -> str:
    if not is_digest(digest):
        raise UsageError(f"{digest!r} is not a digest. Write {PREFIX} and 64 lower-case hex digits.")
    return f"{BLOBS}/{digest.removeprefix(PREFIX)}"


def digest_in(key: str) -> str:
    """The inverse of `blob_key`. For any other key, text that is no digest."""
    return key.replace(f"{BLOBS}/", PREFIX, 1) if key.startswith(BLOBS) else ""


def measure(data: bytes | Path) -> tuple[str, int]:
    """Unlike a plain reading, it refuses a pipe, and a file that changes meanwhile."""
    with open_payload(data) as payload:
        return payload.measure(), payload.size


def _digest_of(file: BinaryIO) -> str:
    return digest_chunks(iter(partial(file.read, CHUNK_SIZE), b""))


def read_format(backend: Backend) -> int:
    location = shown(backend.location)
    try:
        found = _format_in(backend.read(MARKER))
    except NotFoundError:
        raise NotFoundError(
            f"{location} is not an Assay store: it has no {MARKER}. "
            "Check the location, or run `assay nightly` or `assay upload` to make a store there."
        ) from None
    if found is None:
        raise DamagedError(
            f"{location}/{MARKER} is damaged or is not Assay's: it should read like "
            f'{{"format": {FORMAT}}}. Restore it, or choose another location for the store.'
        )
    if found > FORMAT:
        raise StorageError(
            f"The store {location} has format {found}, and this release of Assay knows formats "
            f"up to {FORMAT}. Upgrade Assay."
        )
    return found


def _format_in(marker: bytes) -> int | None:
    try:
        document = json.loads(marker)
    except (ValueError, RecursionError):
        return None
    found = document.get("format") if isinstance(document, dict) else None
    return found if type(found) is int and found >= 1 else None
