"""Files of a folder back end get their names: only when they are flushed, and never over another.

Paths are text here, since making a `Path` takes longer than the system call that it is for.
"""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from assay.errors import StorageError
from assay.storage.backends.disk import explained, explanation, temporary_name
from assay.storage.backends.local.staging import flush_files, flush_folders, make_folders

LOCK = ".assay-lock.tmp"
_NO_HARD_LINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP})


def create_together(files: Mapping[str, bytes], root: Path) -> list[bool | StorageError]:
    """Whether each path was free. All lie on one file system: they are written, flushed, and then named."""
    outcomes: dict[str, bool | StorageError] = {}
    temporaries: dict[str, str] = {}
    changed: set[str] = set()
    try:
        for path, data in files.items():
            folder = os.path.dirname(path)
            try:
                if folder not in changed:
                    changed.update([folder], (str(made.parent) for made in make_folders(Path(folder))))
                temporaries[path] = f"{folder}/{temporary_name()}"
                _write(temporaries[path], data)
            except OSError as error:
                outcomes[path] = explanation(error, "write", path)
        written = {path: temporary for path, temporary in temporaries.items() if path not in outcomes}
        with explained("write to", Path(next(iter(files))).parent):
            flush_files([*written.values()])
            for path, temporary in written.items():
                try:
                    outcomes[path] = give_name(temporary, path, root)
                except OSError as error:
                    outcomes[path] = explanation(error, "write", path)
            flush_folders([*changed])
    finally:
        for temporary in temporaries.values():
            with suppress(OSError):
                os.unlink(temporary)
    return [outcomes[path] for path in files]


def give_name(temporary: str | Path, path: str | Path, root: Path) -> bool:
    """False if the name is taken."""
    try:
        # Unlike a rename, a link fails when the name is taken.
        os.link(temporary, path)
    except FileExistsError:
        # NFS can report this for our own link, when it had to repeat the request.
        created = os.stat(temporary).st_nlink > 1
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        created = _rename_if_absent(temporary, path, root)
    else:
        return True
    if not created and os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    return created


def _rename_if_absent(temporary: str | Path, path: str | Path, root: Path) -> bool:
    """For file systems without hard links, such as exFAT and many network mounts."""
    from filelock import FileLock

    with FileLock(root / LOCK):
        if os.path.lexists(path):
            return False
        os.rename(temporary, path)
    return True


def _write(path: str, data: bytes) -> None:
    descriptor, left = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), memoryview(data)
    try:
        while left:
            left = left[os.write(descriptor, left) :]
    finally:
        os.close(descriptor)
