"""Hash files and send them to the store, a batch at a time, on this machine or on a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from assay.errors import ChangedError, InvalidModelError, StorageError
from assay.formats.archive_members import HEAD_BYTES, may_be_archive
from assay.protocol.hashing import PREFIX, digest_bytes
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.storage.backends.base import Entry
from assay.storage.backends.disk import explained, shown, temporary_path
from assay.storage.backends.parallel import REQUESTS_AT_ONCE, each
from assay.storage.backends.payload import OnBytes
from assay.storage.store import Store, blob_key, measure
from assay.tasks.upload.archive_privacy import archive_refusal
from assay.tasks.upload.scan import SourceFile

BATCH_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Parcel:
    """The bytes to go under one digest."""

    digest: str
    size: int
    origin: SourceFile | bytes
    heals: bool = False
    """The store has a damaged blob of that digest, which these bytes are to replace."""


@dataclass(frozen=True, slots=True)
class Sent:
    created: bool
    size: int
    """The bytes that travelled, which are fewer than the file's when it resumed."""


@dataclass(frozen=True)
class Spool:
    """Keeps files of an S3 source on this machine's disk between hashing and sending, while they fit."""

    folder: Path
    admitted: frozenset[Entry]

    def path(self, digest: str) -> Path:
        return self.folder / digest.removeprefix(PREFIX)


def hash_files(
    spool: Spool | None, settings: Settings, files: list[SourceFile], on_read: OnBytes
) -> list[str | InvalidModelError | StorageError]:
    """Each file's digest, its fault, or the refusal of an archive with private values."""

    def digest_of(file: SourceFile) -> str | InvalidModelError:
        backend, entry = file.backend, file.entry
        if spool and entry in spool.admitted:
            with temporary_path(spool.folder) as copy:
                backend.download(entry, copy)
                if isinstance(digest := measured(copy), str):
                    copy.replace(spool.path(digest))
            return digest
        path = backend.local_path(entry.key)
        # For a small file on S3, a second request would cost more than a copy on disk.
        is_fetched = path is None and entry.size <= BATCH_BYTES
        if not is_fetched and not (entry.size and may_be_archive(backend.read_start(entry.key, HEAD_BYTES))):
            return backend.digest_of(entry, on_read)
        if path:  # Hashing comes last, since it also shows that the file has not changed.
            return refusal_of(path) or backend.digest_of(entry, on_read)
        with on_disk(file) as copy:
            return measured(copy)

    def measured(copy: Path) -> str | InvalidModelError:
        digest, size = measure(copy)
        on_read(size)
        return refusal_of(copy) or digest

    def refusal_of(path: Path) -> InvalidModelError | None:
        with explained("look through", path):
            refusal = archive_refusal(path, settings)
        return InvalidModelError(refusal) if refusal else None

    return each(digest_of, files, _threads_for(files))


def send_parcels(
    store: Store, spool: Spool | None, parcels: list[Parcel], on_sent: OnBytes
) -> list[Sent | StorageError]:
    def send_alone(parcel: Parcel) -> Sent:
        sizes = []

        def count(size: int) -> None:
            sizes.append(size)
            on_sent(size)

        with _at_hand(parcel, spool) as data:
            if parcel.heals:
                store.backend.replace(blob_key(parcel.digest), data, digest=parcel.digest)
                return Sent(True, parcel.size)
            created = store.backend.create(blob_key(parcel.digest), data, digest=parcel.digest, on_sent=count)
        return Sent(created, sum(sizes))

    if len(parcels) == 1 or any(parcel.heals for parcel in parcels):
        return each(send_alone, parcels)
    origins = [parcel.origin for parcel in parcels if isinstance(parcel.origin, SourceFile)]
    contents = each(lambda parcel: _read(parcel, spool), parcels, _threads_for(origins))
    keys = [blob_key(parcel.digest) for parcel in parcels]
    readable = {key: data for key, data in zip(keys, contents, strict=True) if isinstance(data, bytes)}
    created = store.backend.create_many(readable)

    def outcome(key: str, data: bytes | StorageError) -> Sent | StorageError:
        if isinstance(data, StorageError):
            return data
        return done if isinstance(done := created[key], StorageError) else Sent(done, len(data))

    return [*map(outcome, keys, contents)]


@contextmanager
def on_disk(file: SourceFile) -> Iterator[Path]:
    if path := file.backend.local_path(file.entry.key):
        yield path
    else:
        with ScratchFolder("upload") as scratch:
            file.backend.download(file.entry, path := Path(scratch, "file"))
            yield path


@contextmanager
def _at_hand(parcel: Parcel, spool: Spool | None) -> Iterator[bytes | Path]:
    if isinstance(parcel.origin, bytes):
        yield parcel.origin
    elif spool and spool.path(parcel.digest).exists():
        yield spool.path(parcel.digest)
    else:
        with on_disk(parcel.origin) as path:
            yield path


def _read(parcel: Parcel, spool: Spool | None) -> bytes:
    """Exactly the bytes that will be sent are hashed again."""
    if isinstance(file := parcel.origin, bytes):
        return file
    if spool and (kept := spool.path(parcel.digest)).exists():
        data = kept.read_bytes()
    else:
        # The extra byte shows a file that has grown, without reading all that it has become.
        data = file.backend.read_start(file.entry.key, parcel.size + 1) if parcel.size else b""
    if digest_bytes(data) != parcel.digest:
        name = shown(f"{file.backend.location}/{file.entry.key}")
        raise ChangedError(f"{name} changed during the upload. Run again when nothing is writing to it.")
    return data


def _threads_for(files: list[SourceFile]) -> int:
    """Threads hide a network's delay. On small local files they only contend."""
    return REQUESTS_AT_ONCE if any(file.backend.location.startswith("s3://") for file in files) else 1
