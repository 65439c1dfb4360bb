"""Temporary folders that a later process clears if their own is killed.

A folder's process holds a lock on a file in it. The system releases that lock however the process ends.
"""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from assay.outside_faults import machine_fault_in, scratch_fault

_PREFIX = "assay-"
_LOCK = ".assay-scratch.lock"
"""It holds the name of its folder, so that a copy which someone keeps is not taken for scratch."""


class ScratchFolder:
    """A new folder in TMPDIR, for this user alone. As a context manager it gives its path."""

    def __init__(self, purpose: str) -> None:
        _clear_abandoned()
        try:
            self.path = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{purpose}-"))
            lock = _locked(self.path)
        except OSError as error:
            raise machine_fault_in(error) or scratch_fault(str(error.strerror)) from None
        self._finalizer = weakref.finalize(self, _remove, self.path, lock)

    def require_intact(self) -> None:
        """A file that has vanished with its folder must not pass for one that a model lacks."""
        if self._finalizer.alive and not os.path.exists(f"{self.path}/{_LOCK}"):  # noqa: PTH110
            raise scratch_fault(f"another program has removed {self.path.name} from it")

    def remove(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


def _locked(folder: Path) -> BinaryIO:
    """The name is written once the lock is held. Where there are no locks, no one clears the folder."""
    try:
        lock = (folder / _LOCK).open("xb", buffering=0)
    except OSError:
        folder.rmdir()
        raise
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.write(os.fsencode(folder.name))
    return lock


def _clear_abandoned() -> None:
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            with suppress(OSError):  # It has no lock file, or its process is alive.
                if entry.name.startswith(_PREFIX) and _is_own_folder(entry):
                    _clear_if_abandoned(Path(entry.path))


def _is_own_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.stat().st_uid == os.geteuid()


def _clear_if_abandoned(folder: Path) -> None:
    with (folder / _LOCK).open("r+b", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if lock.read() == os.fsencode(folder.name):
            _remove(folder, lock)


def _remove(folder: Path, lock: BinaryIO) -> None:
    """The lock file goes last, so that a removal which is killed is finished later."""
    with lock, suppress(OSError):
        for child in folder.iterdir():
            if child.is_dir() and not child.is_symlink():
                shutil.rmtree(child, ignore_errors=True)
            elif child.name != _LOCK:
                child.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
