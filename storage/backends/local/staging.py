"""Files of a folder back end before they get their names: flushed, alone or together, and resumed."""

import ctypes
import errno
import fcntl
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from assay.errors import StorageError
from assay.protocol.hashing import PREFIX
from assay.storage.backends.disk import CHUNK_SIZE, temporary_path
from assay.storage.backends.payload import Payload

RESUMABLE_SIZE = 16 << 20
_WORTH_ONE_FLUSH = 16


@contextmanager
def staged(payload: Payload, folder: Path) -> Iterator[Path]:
    """A flushed copy under a temporary name. A large blob continues from what a killed writer left."""
    if payload.digest and payload.size > RESUMABLE_SIZE:
        path = folder / f".assay-{payload.digest.removeprefix(PREFIX)}.tmp"
        if file := _taken_over(path):
            with file:
                try:
                    _complete(file, payload)
                    yield path
                except (OSError, StorageError):
                    _remove_own(file, path)
                    raise
                _remove_own(file, path)
            return
    with temporary_path(folder) as path:
        write_durably(path, payload.chunks(CHUNK_SIZE))
        payload.on_sent(payload.size)
        yield path


def _remove_own(file: BinaryIO, path: Path) -> None:
    """Once the file is renamed into place, its temporary name may be another writer's."""
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            path.unlink()


def _taken_over(path: Path) -> BinaryIO | None:
    """The file, locked, unless a living writer has it or it has become a blob."""
    with suppress(OSError):
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b")
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(file.fileno())
            if status.st_nlink == 1 and os.path.samestat(status, path.stat()):
                return file
        file.close()
    return None


def _complete(file: BinaryIO, payload: Payload) -> None:
    agrees = True
    for chunk in payload.chunks(CHUNK_SIZE):
        offset = file.tell()
        if agrees and file.read(len(chunk)) == chunk:
            continue
        agrees = False
        file.seek(offset)
        file.write(chunk)
        payload.on_sent(len(chunk))
    file.truncate()
    file.flush()
    os.fsync(file.fileno())


def write_durably(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def flush_files(paths: Sequence[str]) -> None:
    """Of one file system."""
    for path in _left_to_flush(paths):
        with _opened(path) as descriptor:
            os.fsync(descriptor)


def flush_folders(folders: Sequence[str]) -> None:
    for folder in _left_to_flush(folders):
        flush_folder(folder)


def _left_to_flush(paths: Sequence[str]) -> Sequence[str]:
    """Linux flushes a whole file system for the price of a few single files."""
    if len(paths) >= _WORTH_ONE_FLUSH and sys.platform == "linux":
        with _opened(paths[0]) as descriptor:
            if _libc().syncfs(descriptor) == 0:
                # For file systems that take `syncfs` lightly, and whose journal keeps the order of writes.
                return paths[-1:]
    return paths


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def make_folder(folder: Path) -> None:
    for made in make_folders(folder):
        flush_folder(made.parent)


def make_folders(folder: Path) -> list[Path]:
    """Those that were not there, whose parents are yet to be flushed."""
    if folder.is_dir():
        return []
    made = make_folders(folder.parent)
    folder.mkdir(exist_ok=True)
    return [*made, folder]


def flush_folder(folder: str | Path) -> None:
    """Make the folder's new names survive a power cut, where the file system can."""
    try:
        with _opened(folder) as descriptor:
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


@contextmanager
def _opened(path: str | Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
