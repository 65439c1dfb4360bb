"""A folder as a back end."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.storage.backends.base import Backend, Entry, Unfinished, path_under, require_plain
from assay.storage.backends.disk import (
    CHUNK_SIZE,
    explained,
    is_temporary,
    open_file,
    replacing,
    shown,
    temporary_path,
)
from assay.storage.backends.local.naming import LOCK, create_together, give_name
from assay.storage.backends.local.staging import flush_folder, make_folder, staged, write_durably
from assay.storage.backends.local.walk import entry_of, size_of, status_of, walk
from assay.storage.backends.parallel import bare
from assay.storage.backends.payload import OnBytes, Payload, open_payload, uncounted

Named = TypeVar("Named")


class LocalBackend(Backend):
    def __init__(self, location: str) -> None:
        folder = Path(location)
        if "\0" in location:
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
        found = ((key, size_of(status)) for key in keys if (status := status_of(self._path_text(key))))
        return {key: size for key, size in found if size is not None}

    def stat(self, key: str) -> Entry | None:
        status = status_of(self._path_text(key))
        return None if status is None else entry_of(key, status)

    def read(self, key: str) -> bytes:
        return self.read_start(key, -1)

    def read_part(self, key: str, start: int, size: int) -> bytes:
        path = self.local_path(key)
        try:
            with explained("read", path), open_file(path) as file:
                file.seek(start)
                return file.read(size)
        except NotFoundError:
            self._require_root()
            raise

    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> bool:
        path = self.local_path(entry.key)
        changed = ChangedError(f"{shown(path)} changed after it was listed. Run again.")
        if self.stat(entry.key) != entry:
            raise changed
        with open_payload(path) as payload, replacing(target) as file:
            if payload.version != entry.version:
                raise changed
            for chunk in payload.chunks(CHUNK_SIZE):
                on_read(file.write(chunk))
        return True

    def digest_of(self, entry: Entry, on_read: OnBytes = uncounted) -> str:
        path = self.local_path(entry.key)
        with open_payload(path) as payload:
            if payload.version != entry.version:
                raise ChangedError(f"{shown(path)} changed after it was listed. Run again.")
            return payload.measure(on_read)

    def create(
        self, key: str, data: bytes | Path, *, digest: str | None = None, on_sent: OnBytes = uncounted
    ) -> bool:
        if self.stat(key) is not None:
            return False
        with open_payload(data, digest, on_sent) as payload:
            return self._write(key, payload, partial(give_name, root=self._root))

    def replace(self, key: str, data: bytes | Path, *, digest: str | None = None) -> None:
        with open_payload(data, digest) as payload:
            self._write(key, payload, os.replace)

    def _write(self, key: str, payload: Payload, name: Callable[[Path, Path], Named]) -> Named:
        """`name` moves or links the flushed temporary file to its path."""
        path = self.local_path(key)
        with explained("write", path):
            make_folder(path.parent)
            # Staged in the root, where no reader of `metrics/` meets a half-written file.
            try:
                with staged(payload, self._root) as temporary:
                    outcome = name(temporary, path)
            except OSError as error:
                # The folder is on another file system, or a collector with no grace took the temporary file.
                if error.errno not in (errno.EXDEV, errno.ENOENT):
                    raise
                with staged(payload, path.parent) as temporary:
                    outcome = name(temporary, path)
            flush_folder(path.parent)
        return outcome

    def create_many(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        # Each folder at the top may be a file system of its own.
        folders: dict[str, dict[str, bytes]] = {}
        for key, data in files.items():
            folders.setdefault(key.partition("/")[0] if "/" in key else "", {})[key] = data
        outcomes: dict[str, bool | StorageError] = {}
        for neighbours in folders.values():
            try:
                by_path = {self._path_text(key): data for key, data in neighbours.items()}
                outcomes |= zip(neighbours, create_together(by_path, self._root), strict=True)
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
                if is_temporary(name) and name != LOCK and (status := status_of(Path(folder, name))):
                    key = Path(folder, name).relative_to(self._root).as_posix()
                    yield Unfinished(key, name, status.st_mtime)

    def discard(self, write: Unfinished) -> None:
        self.delete([write.key])

    def local_path(self, key: str) -> Path:
        return path_under(self._root, key)

    def _path_text(self, key: str) -> str:
        """Making a `Path` takes longer than the system call that it is for."""
        require_plain(key)
        return f"{self.location.rstrip('/')}/{key}"

    def _require_root(self) -> None:
        status, name = status_of(self._root), shown(self._root)
        if status is None:
            raise StorageError(f"The folder {name} does not exist. Check the path.")
        if stat.S_ISLNK(status.st_mode):
            raise StorageError(f"{name} is a link to a folder that does not exist. Mend the link.")
        if not stat.S_ISDIR(status.st_mode):
            raise StorageError(f"{name} is a file, not a folder. Give a folder or s3://bucket/prefix.")
