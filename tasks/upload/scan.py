"""Scan: find the files under the paths of an upload, and name each by its path in the manifest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

from assay.errors import StorageError, UsageError
from assay.protocol.bundle_layout import (
    OBJECTS_FOLDER,
    REQUEST_FILE,
    bundle_folders,
    is_private,
    owner_of,
    private_file_test,
)
from assay.storage.backends.base import Backend, Entry, require_plain
from assay.storage.backends.disk import shown
from assay.storage.backends.locations import open_backend
from assay.storage.patterns import Patterns
from assay.storage.private_places import file_at, is_private_place
from assay.text import counted, is_storable, storable


@dataclass(frozen=True, slots=True)
class SourceFile:
    backend: Backend
    entry: Entry

    @property
    def location(self) -> str:
        return f"{self.backend.location.rstrip('/')}/{self.entry.key}"


@dataclass
class Scan:
    """All by path in the manifest."""

    files: dict[str, SourceFile] = field(default_factory=dict)
    bundles: dict[str, dict[str, SourceFile]] = field(default_factory=dict)
    """For the path of each request, the request and its objects, by their paths in the bundle."""
    lone_objects: dict[str, SourceFile] = field(default_factory=dict)
    """For each of `files` that is an object of a bundle, the request, which is not part of the upload."""
    faults: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Root:
    """A folder, or one file in a folder."""

    folder: Backend
    file: Entry | None = None

    @property
    def parts(self) -> list[str]:
        return self.folder.location.rstrip("/").split("/")

    @property
    def family(self) -> str:
        return self.folder.location.partition("/")[0]


def scan(paths: Sequence[str], patterns: Patterns, store: str) -> Scan:
    """Paths in the manifest start at the deepest folder that holds all of `paths`."""
    roots, found = [root for path in paths for root in _roots_of(path)], Scan()
    depths, store = _shared_depths(roots), _real(open_backend(store).location)
    for root in roots:
        prefix = "".join(f"{name}/" for name in root.parts[depths[root.family] :])
        _add(root, prefix, patterns, store, found)
    _leave_private_files(found)
    found.files = {path: file for path, file in sorted(found.files.items()) if patterns.takes(path)}
    _gather_bundles(found)
    _note_lone_objects(found)
    return found


def _roots_of(path: str) -> list[_Root]:
    backend = open_backend(path)
    above, _, name = backend.location.rpartition("/")
    if name and above != "s3:/":
        parent = open_backend(above or "/")
        if not path.endswith("/") and (file := _file_at(parent, name)):
            objects = open_backend(f"{above}/{OBJECTS_FOLDER}")
            is_bundle = name == REQUEST_FILE and _has_files(objects)
            return [_Root(parent, file), *([_Root(objects)] if is_bundle else [])]
        if (local := parent.local_path(name)) and not local.is_dir():
            fault = "is not a regular file or a folder" if local.exists() else "does not exist"
            raise UsageError(f"{shown(local)} {fault}. Check the path.")
    backend.check(write=False)
    return [_Root(backend)]


def _file_at(folder: Backend, name: str) -> Entry | None:
    file, is_remote = file_at(folder, name), folder.local_path(name) is None
    # Some tools mark a folder with an empty object of its name.
    is_marker = file and is_remote and not file.size and _has_files(open_backend(f"{folder.location}/{name}"))
    return None if is_marker else file


def _has_files(folder: Backend) -> bool:
    is_absent = folder.local_path("any") is not None and not Path(folder.location).is_dir()
    return not is_absent and any(folder.survey(lambda _: False, lambda *_: None))


def _shared_depths(roots: list[_Root]) -> dict[str, int]:
    """How many leading names all the local roots share, and all those on S3."""
    depths = {}
    for family in {root.family for root in roots}:
        columns = zip(*(root.parts for root in roots if root.family == family), strict=False)
        depths[family] = len([*takewhile(lambda names: len(set(names)) == 1, columns)])
    return depths


def _add(root: _Root, prefix: str, patterns: Patterns, store: str, found: Scan) -> None:
    if is_private_place(f"{root.folder.location.rstrip('/')}/"):  # As when a shell expands `bundle/*`.
        found.warnings.append(f"{shown(root.folder.location)} is private to its bundle, and is left behind.")
        return
    # An upload of `.` into `./store` must not take the store too.
    within = f"{_real(root.folder.location).rstrip('/')}/"
    own = f"{store.removeprefix(within)}/" if store.startswith(within) else "\0"

    def skips(folder: str) -> bool:
        return folder == own or patterns.skips(prefix + folder)

    def on_fault(key: str, error: StorageError) -> None:
        if key.endswith("/") or patterns.takes(prefix + key):
            found.faults[storable(prefix + key)] = str(error)

    for entry in [root.file] if root.file else root.folder.survey(skips, on_fault):
        if entry.key.startswith(own):
            continue
        try:
            _require_storable(entry.key)
        except StorageError as error:
            on_fault(entry.key, error)
            continue
        other = found.files.setdefault(prefix + entry.key, SourceFile(root.folder, entry))
        if other.entry.version != entry.version:
            raise UsageError(f"Two of the paths hold a {shown(prefix + entry.key)}. Upload them apart.")


def _require_storable(key: str) -> None:
    require_plain(key)
    if not is_storable(key):
        raise StorageError(f"The name {shown(key)} is not UTF-8 text. Rename the file.")


def _real(location: str) -> str:
    return os.path.realpath(location) if location.startswith("/") else location


def _leave_private_files(found: Scan) -> None:
    bundles = bundle_folders(found.files)
    requests = (found.files[folder + REQUEST_FILE] for folder in bundles)
    # The folders are read here, since a pattern may have kept them out of the listing.
    is_held = private_file_test(*(Path(file.location).parent for file in requests if _is_on_disk(file)))
    is_private_folder = cache(is_private_place)

    def has_private_name(file: SourceFile) -> bool:
        """A link gives a private file a path that does not show it."""
        if not _is_on_disk(file):
            return False
        path = Path(file.location)
        is_led = is_private_place(str(path)) if path.is_symlink() else is_private_folder(f"{path.parent}/")
        return is_led or (bool(bundles) and file.entry.size > 0 and is_held(path))

    found.faults = {path: fault for path, fault in found.faults.items() if not is_private(path, bundles)}
    files = found.files.items()
    private = {
        path for path, file in files if (bundles and is_private(path, bundles)) or has_private_name(file)
    }
    # On disk, equal versions are one file, such as the one that a link in `private/` leads to.
    versions = {file.entry.version for path, file in files if path in private and _is_on_disk(file)}
    private |= {path for path, file in files if file.entry.size and file.entry.version in versions}
    if private:
        found.warnings.append(f"Left behind: {counted(len(private), 'file')} in a bundle's private/ folder.")
    for path in private:
        del found.files[path]


def _is_on_disk(file: SourceFile) -> bool:
    return file.backend.location.startswith("/")


def _gather_bundles(found: Scan) -> None:
    parts = {folder: dict[str, SourceFile]() for folder in sorted(bundle_folders(found.files))}
    for path in [*found.files] if parts else ():
        if (owner := owner_of(path, parts)) is not None:
            parts[owner][path.removeprefix(owner)] = found.files.pop(path)
    for folder, objects in parts.items():
        if request := found.files.pop(folder + REQUEST_FILE, None):
            found.bundles[folder + REQUEST_FILE] = {REQUEST_FILE: request, **objects}


def _note_lone_objects(found: Scan) -> None:
    @cache
    def request_in(location: str) -> SourceFile | None:
        entry = file_at(folder := open_backend(location or "/"), REQUEST_FILE)
        return SourceFile(folder, entry) if entry else None

    for path, file in found.files.items():
        above, _, parent = file.location.rpartition("/")[0].rpartition("/")
        if parent == OBJECTS_FOLDER and above != "s3:/" and (request := request_in(above)):
            found.lone_objects[path] = request
