"""Listing a folder at any depth, through links but never round a loop."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from assay.errors import StorageError
from assay.storage.backends.base import Entry
from assay.storage.backends.disk import ABSENT, explained, explanation, is_temporary, shown, version_of

_DANGLING = "dangling"


def status_of(path: str | Path) -> os.stat_result | None:
    """The status of what `path` leads to, or of the link itself if it leads nowhere."""
    status = None
    try:
        status = os.lstat(path)
        return os.stat(path) if stat.S_ISLNK(status.st_mode) else status  # noqa: PTH116
    except OSError as error:
        if error.errno not in ABSENT:
            raise explanation(error, "read", path) from error
    return status


def entry_of(key: str, status: os.stat_result) -> Entry | None:
    if stat.S_ISREG(status.st_mode):
        return Entry(key, status.st_size, version_of(status), status.st_mtime)
    if stat.S_ISLNK(status.st_mode):
        return Entry(key, 0, _DANGLING)
    return None


def size_of(status: os.stat_result) -> int | None:
    """That of its entry, if it has one, without making the entry."""
    return status.st_size if stat.S_ISREG(status.st_mode) else 0 if stat.S_ISLNK(status.st_mode) else None


def walk(
    top: Path,
    prefix: str,
    skips: Callable[[str], bool] = lambda _: False,
    on_fault: Callable[[str, StorageError], None] | None = None,
) -> Iterator[Entry]:
    """Without `on_fault`, a loop is passed over and a folder that cannot be listed ends the walk."""
    # A link to a folder that encloses it is a loop. Two links to one folder are not, and both are listed.
    with explained("list", top):
        real = top.resolve()
        enclosing = frozenset(_identity(folder.stat()) for folder in (real, *real.parents))
    stack = [(top, prefix, enclosing, bool(prefix) and top.is_symlink(), _children(top, prefix, on_fault))]
    while stack:
        folder, prefix, enclosing, is_behind_link, children = stack[-1]
        for name, status, is_link in children:
            is_linked = is_link or is_behind_link
            if entry := entry_of(prefix + name, status):
                has_other_names = is_linked or status.st_nlink > 1
                yield replace(entry, linked_path=str(folder / name)) if has_other_names else entry
            elif stat.S_ISDIR(status.st_mode) and not skips(inner := f"{prefix}{name}/"):
                child = folder / name
                if _identity(status) not in enclosing:
                    inside = _children(child, inner, on_fault)
                    stack.append((child, inner, enclosing | {_identity(status)}, is_linked, inside))
                    break
                if on_fault:
                    loop = f"{shown(child)} is a link to a folder above it, a loop. Remove it or exclude it."
                    on_fault(prefix + name, StorageError(loop))
        else:
            stack.pop()


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _children(
    folder: Path, prefix: str, on_fault: Callable[[str, StorageError], None] | None
) -> Iterator[tuple[str, os.stat_result, bool]]:
    """A folder's contents in S3's order, where the folder `a` sorts as `a/`, and whether each is a link."""

    def report(key: str, error: StorageError) -> None:
        if on_fault is None:
            raise error
        on_fault(key, error)

    # The top of a mounted volume has this folder, which only root may read.
    if folder.name == "lost+found" and not os.access(folder, os.R_OK):
        return iter(())
    names, children = [], []
    try:
        with explained("list", folder), os.scandir(folder) as found:
            names = [(one.name, one.path, one.is_symlink()) for one in found if not is_temporary(one.name)]
    except StorageError as error:
        report(prefix, error)
    for name, path, is_link in names:
        try:
            if (status := status_of(path)) is not None:
                children.append((name, status, is_link))
        except StorageError as error:
            report(prefix + name, error)
    return iter(sorted(children, key=lambda child: child[0] + "/" * stat.S_ISDIR(child[1].st_mode)))
