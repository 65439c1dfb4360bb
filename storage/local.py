"""A folder as a back end."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.storage.backend import Backend, Entry, Unfinished, path_under
from assay.storage.disk import (
    CHUNK_SIZE,
    explained,
    is_temporary,
    open_file,
    replacing,
    shown,
    temporary_path,
)
from assay.storage.local_staging import (
    flush_files,
    flush_folder,
    flush_folders,
    make_folder,
    make_folders,
    staged,
    write_durably,
)
from assay.storage.local_walk import entry_of, status_of, walk
from assay.storage.parallel import bare, each
from assay.storage.payload import OnBytes, open_payload, uncounted

_LOCK = ".assay-lock.tmp"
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
        if write and status_of(self._root) is None:
            with explained("create the folder", self._root):
                make_folder(self._root)
        self._require_root()
        with explained("list", self._root):
            os.scandir(self._root).close()
        if write:
            with explained("write to", self._root), temporary_path(self._root) as probe:
                write_durably(probe, [bytes(4096)])

    def list(self, prefix: str = "") -> Iterator[Entry]:
        self._require_root()
        prefix = prefix.rstrip("/")
        folder = self.local_path(prefix) if prefix else self._root
        status = status_of(folder)
        if status is not None and stat.S_ISDIR(status.st_mode):
            yield from walk(folder, prefix and f"{prefix}/")

    def survey(
        self, skips: Callable[[str], bool], on_fault: Callable[[str, StorageError], None]
    ) -> Iterator[Entry]:
        self._require_root()
        return walk(self._root, "", skips, on_fault)

    def sizes(self, keys: Collection[str]) -> dict[str, int]:
        return {key: entry.size for key in keys if (entry := self.stat(key))}

    def stat(self, key: str) -> Entry | None:
        status = status_of(self.local_path(key))
        return None if status is None else entry_of(key, status)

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

    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> None:
        path = self.local_path(entry.key)
        changed = ChangedError(f"{shown(path)} changed after it was listed. Run again.")
        if self.stat(entry.key) != entry:
            raise changed
        with open_payload(path) as payload, replacing(target) as file:
            if payload.version != entry.version:
                raise changed
            for chunk in payload.chunks(CHUNK_SIZE):
                on_read(file.write(chunk))

    def digest_of(self, entry: Entry, on_read: OnBytes = uncounted) -> str:
        path = self.local_path(entry.key)
        with open_payload(path) as payload:
            if payload.version != entry.version:
                raise ChangedError(f"{shown(path)} changed after it was listed. Run again.")
            return payload.measure(on_read)

    def create(
        self, key: str, data: bytes | Path, *, digest: str | None = None, on_sent: OnBytes = uncounted
    ) -> bool:
        path = self.local_path(key)
        if self.stat(key) is not None:
            return False
        with open_payload(data, digest, on_sent) as payload, explained("write", path):
            make_folder(path.parent)
            # Staged in the root, where no reader of `metrics/` meets a half-written file.
            try:
                with staged(payload, self._root) as temporary:
                    created = self._name(temporary, path)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                with staged(payload, path.parent) as temporary:
                    created = self._name(temporary, path)
            flush_folder(path.parent)
        return created

    def create_many(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        # Each folder at the top may be a file system of its own.
        folders: dict[str, dict[str, bytes]] = {}
        for key, data in files.items():
            folders.setdefault(key.partition("/")[0] if "/" in key else "", {})[key] = data
        outcomes: dict[str, bool | StorageError] = {}
        for neighbours in folders.values():
            try:
                outcomes |= self._create_neighbours(neighbours)
            except StorageError as error:
                outcomes |= dict.fromkeys(neighbours, bare(error))
        return outcomes

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self.local_path(key) for key in keys]
        for path in paths:
            with explained("delete", path):
                path.unlink(missing_ok=True)
        for folder in filter(Path.is_dir, {path.parent for path in paths}):
            with explained("write", folder):
                flush_folder(folder)

    def unfinished(self) -> Iterator[Unfinished]:
        for folder, _, names in os.walk(self._root):
            for name in names:
                if is_temporary(name) and name != _LOCK and (status := status_of(Path(folder, name))):
                    key = Path(folder, name).relative_to(self._root).as_posix()
                    yield Unfinished(key, name, status.st_mtime)

    def discard(self, write: Unfinished) -> None:
        self.delete([write.key])

    def local_path(self, key: str) -> Path:
        return path_under(self._root, key)

    def _create_neighbours(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        """All are written, then flushed together, and only then named."""
        paths, written = {key: self.local_path(key) for key in files}, dict[str, Path]()
        changed: set[Path] = set()

        def write(key: str) -> bool:
            folder = paths[key].parent
            with explained("write", paths[key]):
                if folder not in changed:
                    changed.update([folder], (made.parent for made in make_folders(folder)))
                temporary = cleanup.enter_context(temporary_path(folder))
                temporary.write_bytes(files[key])
            written[key] = temporary
            return False

        def name(key: str) -> bool:
            with explained("write", paths[key]):
                return self._name(written[key], paths[key])

        with explained("write to", next(iter(paths.values())).parent), ExitStack() as cleanup:
            outcomes = dict(zip(files, each(write, [*files], threads=1), strict=True))
            flush_files([*written.values()])
            outcomes |= zip(written, each(name, [*written], threads=1), strict=True)
            flush_folders([*changed])
        return outcomes

    def _name(self, temporary: Path, path: Path) -> bool:
        try:
            # Unlike a rename, a link fails when the name is taken.
            os.link(temporary, path)
        except FileExistsError:
            # NFS can report this for our own link, when it had to repeat the request.
            created = temporary.stat().st_nlink > 1
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            created = self._rename_if_absent(temporary, path)
        else:
            return True
        if not created and path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        return created

    def _rename_if_absent(self, temporary: Path, path: Path) -> bool:
        """For file systems without hard links, such as exFAT and many network mounts."""
        from filelock import FileLock

        with FileLock(self._root / _LOCK):
            if os.path.lexists(path):
                return False
            temporary.rename(path)
        return True

    def _require_root(self) -> None:
        status, name = status_of(self._root), shown(self._root)
        if status is None:
            raise StorageError(f"The folder {name} does not exist. Check the path.")
        if stat.S_ISLNK(status.st_mode):
            raise StorageError(f"{name} is a link to a folder that does not exist. Mend the link.")
        if not stat.S_ISDIR(status.st_mode):
            raise StorageError(f"{name} is a file, not a folder. Give a folder or s3://bucket/prefix.")
