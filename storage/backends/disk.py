"""Reading and writing single files on disk, with faults put into words. Both back ends use it."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from assay.errors import NotFoundError, StorageError

CHUNK_SIZE = 1 << 20
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})

_TEMPORARY = re.compile(r"\.assay-([0-9a-f]+|lock)\.tmp")
_NOT_A_FOLDER = "a file stands where a folder is needed. Move it or choose another folder"
_DENIED = "permission denied. Grant this user access or choose another folder"
_CAUSES = {
    errno.ENOSPC: "the disk is full. Free some space and run again",
    errno.EDQUOT: "the disk quota is used up. Free some space and run again",
    errno.EFBIG: "the file is larger than this disk or `ulimit -f` allows. Raise it or use another disk",
    errno.EROFS: "the file system is read-only. Mount it for writing or choose another folder",
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
    errno.ENOTDIR: _NOT_A_FOLDER,
    errno.EEXIST: _NOT_A_FOLDER,
    errno.EISDIR: "a folder stands where a file is needed. Move it away",
    errno.ENAMETOOLONG: "the name is too long for this file system. Shorten it",
    errno.EMFILE: "too many files are open. Raise `ulimit -n`",
}


def shown(name: str | Path) -> str:
    """A name for a message: on one line, whatever characters it holds."""
    text = str(name)
    return text if text.isprintable() else ascii(text)


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explanation(error, action, path) from error


def explanation(error: OSError, action: str, path: str | Path) -> StorageError:
    """The operating system's error, in words that say what to do."""
    cause = _CAUSES.get(error.errno or 0, f"{error.strerror or error}. Check the path and its disk")
    return StorageError(f"Cannot {action} {shown(path)}: {cause}.")


def version_of(status: os.stat_result) -> str:
    # `cp -p` and `rsync -t` restore the modification time, but nothing can restore the change time.
    return f"{status.st_size}-{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def open_file(path: Path, buffering: int = -1) -> BinaryIO:
    """Open a regular file for reading, or raise `NotFoundError`. A pipe would block for ever."""
    with explained("read", path):
        try:
            if stat.S_ISREG(path.stat().st_mode):
                return path.open("rb", buffering)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            if error.errno == errno.ELOOP:
                raise NotFoundError(
                    f"{shown(path)} is a link that leads into a loop. Remove the link."
                ) from error
            if path.is_symlink():
                raise NotFoundError(
                    f"{shown(path)} is a link to {shown(path.readlink())}, which does not exist. "
                    "Restore that file or remove the link."
                ) from error
            raise NotFoundError(f"{shown(path)} does not exist.") from error
    raise NotFoundError(f"{shown(path)} is not a regular file.")


def is_temporary(name: str) -> bool:
    return _TEMPORARY.fullmatch(name) is not None


def temporary_name() -> str:
    return f".assay-{secrets.token_hex(12)}.tmp"


@contextmanager
def temporary_path(folder: Path) -> Iterator[Path]:
    """An unused name in `folder`, which listings skip. Whatever has the name at the end is removed."""
    # Not `tempfile`: its files are for their owner alone, and a store is shared by a team.
    path = folder / temporary_name()
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file that becomes `target` if the block succeeds, and vanishes if not."""
    with explained("write", target), temporary_path(target.parent) as temporary:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            yield file
        temporary.replace(target)
