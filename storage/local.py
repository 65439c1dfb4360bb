"""A folder as a back end."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.storage.backend import Backend, Entry, path_under
from assay.storage.disk import (
    ABSENT,
    CHUNK_SIZE,
    explained,
    is_temporary,
    open_file,
    replacing,
    shown,
    temporary_path,
    version_of,
)
from assay.storage.payload import open_payload

_DANGLING = "dangling"
_NO_HARD_LINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP})


class LocalBackend(Backend):
    def __init__(self, folder: Path) -> None:
        if "\0" in str(folder):
            raise UsageError(f"The folder name {shown(folder)} holds a null character. Remove it.")
        with explained("find", folder):
            # `Path.expanduser` would raise for a folder that is really named `~draft`.
            folder = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111
            # Links stay unresolved if they can, so `current -> build-17` has one name every night.
            self._root = Path(os.path.realpath(folder)) if ".." in folder.parts else folder
        self.location = str(self._root)

    def check(self, *, write: bool) -> None:
        if write and _status(self._root) is None:
            with explained("create the folder", self._root):
                _make_folder(self._root)
        self._require_root()
        with explained("list", self._root):
            os.scandir(self._root).close()
        if write:
            with explained("write to", self._root), temporary_path(self._root) as probe:
                _write_durably(probe, [bytes(4096)])

    def list(self, prefix: str = "") -> Iterator[Entry]:
        self._require_root()
        prefix = prefix.rstrip("/")
        folder = self.local_path(prefix) if prefix else self._root
        status = _status(folder)
        if status is not None and stat.S_ISDIR(status.st_mode):
            yield from _walk(folder, prefix and f"{prefix}/")

    def stat(self, key: str) -> Entry | None:
        status = _status(self.local_path(key))
        return None if status is None else _entry(key, status)

    def read(self, key: str) -> bytes:
        return self.read_start(key, -1)

    def read_start(self, key: str, size: int) -> bytes:
        path = self.local_path(key)
        try:
            with explained("read", path), open_file(path) as file:
                return file.read(size)
        except NotFoundError:
            self._require_root()
            raise

    def download(self, entry: Entry, target: Path) -> None:
        path = self.local_path(entry.key)
        changed = ChangedError(f"{shown(path)} changed after it was listed. Run again.")
        if self.stat(entry.key) != entry:
            raise changed
        with open_payload(path) as payload, replacing(target) as file:
            if payload.version != entry.version:
                raise changed
            file.writelines(payload.chunks(CHUNK_SIZE))

    def create(self, key: str, data: bytes | Path, *, digest: str | None = None) -> bool:
        path = self.local_path(key)
        if self.stat(key) is not None:
            return False
        with open_payload(data, digest) as payload, explained("write", path):
            _make_folder(path.parent)
            try:
                # Staged in the root, where no reader of `metrics/` meets a half-written file.
                created = self._publish(payload.chunks(CHUNK_SIZE), path, staging=self._root)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                created = self._publish(payload.chunks(CHUNK_SIZE), path, staging=path.parent)
            if not created and path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            _flush_folder(path.parent)
        return created

    def local_path(self, key: str) -> Path:
        return path_under(self._root, key)

    def _publish(self, chunks: Iterable[bytes], path: Path, *, staging: Path) -> bool:
        with temporary_path(staging) as temporary:
            _write_durably(temporary, chunks)
            try:
                # Unlike a rename, a link fails when the name is taken.
                os.link(temporary, path)
            except FileExistsError:
                # NFS can report this for our own link, when it had to repeat the request.
                return temporary.stat().st_nlink > 1
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                return self._rename_if_absent(temporary, path)
        return True

    def _rename_if_absent(self, temporary: Path, path: Path) -> bool:
        """For file systems without hard links, such as exFAT and many network mounts."""
        from filelock import FileLock

        with FileLock(self._root / ".assay-lock.tmp"):
            if os.path.lexists(path):
                return False
            temporary.rename(path)
        return True

    def _require_root(self) -> None:
        status, name = _status(self._root), shown(self._root)
        if status is None:
            raise StorageError(f"The folder {name} does not exist. Check the path.")
        if stat.S_ISLNK(status.st_mode):
            raise StorageError(f"{name} is a link to a folder that does not exist. Mend the link.")
        if not stat.S_ISDIR(status.st_mode):
            raise StorageError(f"{name} is a file, not a folder. Give a folder or s3://bucket/prefix.")


def _status(path: Path) -> os.stat_result | None:
    """The status of what `path` leads to, or of the link itself if it leads nowhere."""
    with explained("read", path):
        for look in (path.stat, path.lstat):
            try:
                return look()
            except OSError as error:
                if error.errno not in ABSENT:
                    raise
    return None


def _entry(key: str, status: os.stat_result) -> Entry | None:
    if stat.S_ISREG(status.st_mode):
        return Entry(key, status.st_size, version_of(status))
    if stat.S_ISLNK(status.st_mode):
        return Entry(key, 0, _DANGLING)
    return None


def _walk(top: Path, prefix: str) -> Iterator[Entry]:
    # A link to a folder that encloses it is a loop. Two links to one folder are not, and both are listed.
    with explained("list", top):
        real = top.resolve()
        enclosing = frozenset(_identity(folder.stat()) for folder in (real, *real.parents))
    stack = [(top, prefix, enclosing, _children(top))]
    while stack:
        folder, prefix, enclosing, children = stack[-1]
        for name, status in children:
            if entry := _entry(prefix + name, status):
                yield entry
            elif stat.S_ISDIR(status.st_mode) and _identity(status) not in enclosing:
                child = folder / name
                stack.append((child, f"{prefix}{name}/", enclosing | {_identity(status)}, _children(child)))
                break
        else:
            stack.pop()


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _children(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """A folder's contents in S3's order, where the folder `a` sorts as `a/`."""
    # The top of a mounted volume has this folder, which only root may read.
    if folder.name == "lost+found" and not os.access(folder, os.R_OK):
        return iter(())
    with explained("list", folder), os.scandir(folder) as found:
        names = [child.name for child in found if not is_temporary(child.name)]
    children = [(name, status) for name in names if (status := _status(folder / name)) is not None]
    return iter(sorted(children, key=lambda child: child[0] + "/" * stat.S_ISDIR(child[1].st_mode)))


def _write_durably(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _flush_folder(folder.parent)


def _flush_folder(folder: Path) -> None:
    """Make the folder's new names survive a power cut, where the file system can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise
