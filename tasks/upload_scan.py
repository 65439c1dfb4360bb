"""Scan: find the files under the paths of an upload, and name each by its path in the manifest."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

from assay.errors import StorageError, UsageError
from assay.protocol.bundle import OBJECTS_FOLDER, PRIVATE_FOLDER, REQUEST_FILE
from assay.storage.backend import Backend, Entry, open_backend, require_plain
from assay.storage.disk import shown
from assay.storage.patterns import Patterns
from assay.text import counted, storable

_MOST_LINKS = 40


@dataclass(frozen=True, slots=True)
class SourceFile:
    backend: Backend
    entry: Entry


@dataclass
class Scan:
    """All by path in the manifest."""

    files: dict[str, SourceFile] = field(default_factory=dict)
    bundles: dict[str, dict[str, SourceFile]] = field(default_factory=dict)
    """For the path of each request, the request and its objects, by their paths in the bundle."""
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
    requests = [path for path in found.files if path.rpartition("/")[2] == REQUEST_FILE]
    _leave_private_files({path.removesuffix(REQUEST_FILE) for path in requests}, found)
    found.files = {path: file for path, file in sorted(found.files.items()) if patterns.takes(path)}
    _gather_bundles([path for path in requests if path in found.files], found)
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
    is_remote = folder.local_path(name) is None
    try:
        file = folder.stat(name)
    except StorageError as error:
        if type(error) is StorageError and is_remote:  # A policy for `prefix/*` denies the key `prefix`.
            return None
        raise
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
    if _is_in_private_folder(root.folder.location):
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
    if storable(key) != key:
        raise StorageError(f"The name {shown(key)} is not UTF-8 text. Rename the file.")


def _real(location: str) -> str:
    return os.path.realpath(location) if location.startswith("/") else location


def _is_in_private_folder(location: str) -> bool:
    """As when a shell expands `bundle/*`."""
    return any(map(_is_named_private, _ways_to(location)))


def _ways_to(location: str) -> Iterator[str]:
    """As it is written, and after each link on the way. `private` can be a link, or hold some."""
    yield location
    if not location.startswith("/"):
        return
    path = Path(location)
    for _ in range(_MOST_LINKS):
        link = next(filter(os.path.islink, (*reversed(path.parents), path)), None)
        if link is None:
            break
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
        yield str(path)
    yield _real(location)


def _is_named_private(location: str) -> bool:
    for depth, name in enumerate(parts := location.split("/")):
        is_bucket = parts[0] == "s3:" and depth == 2
        is_named_so = name.lower() == PRIVATE_FOLDER and not is_bucket
        if is_named_so and _file_at(open_backend("/".join(parts[:depth]) or "/"), REQUEST_FILE):
            return True
    return False


def _leave_private_files(bundles: set[str], found: Scan) -> None:
    def is_private(path: str) -> bool:
        *folders, _ = path.split("/")
        places = (depth for depth, name in enumerate(folders) if name.lower() == PRIVATE_FOLDER)
        return any("".join(f"{name}/" for name in folders[:depth]) in bundles for depth in places)

    is_private_folder = cache(_is_in_private_folder)

    def leads_to_private(file: SourceFile) -> bool:
        """A link gives a private file a path that does not show it."""
        path = f"{file.backend.location}/{file.entry.key}"
        if not path.startswith("/"):
            return False
        ways = _ways_to(path) if Path(path).is_symlink() else [path]
        return any(is_private_folder(way.rpartition("/")[0]) for way in ways)

    found.faults = {path: fault for path, fault in found.faults.items() if not is_private(path)}
    files = found.files.items()
    private = {path for path, file in files if (bundles and is_private(path)) or leads_to_private(file)}
    # On disk, equal versions are one file, such as the one that a link in `private/` leads to.
    versions = {file.entry.version for path, file in files if path in private and _is_on_disk(file)}
    private |= {path for path, file in files if file.entry.version in versions}
    if private:
        found.warnings.append(f"Left behind: {counted(len(private), 'file')} in a bundle's private/ folder.")
    for path in private:
        del found.files[path]


def _is_on_disk(file: SourceFile) -> bool:
    return file.backend.location.startswith("/") and file.entry.size > 0


def _gather_bundles(requests: list[str], found: Scan) -> None:
    parts = {path.removesuffix(REQUEST_FILE): dict[str, SourceFile]() for path in requests}
    for path in [*found.files] if parts else ():
        folder = path[: path.rfind("/") + 1]
        above = folder.removesuffix(f"{OBJECTS_FOLDER}/")
        if above != folder and above in parts:
            parts[above][path.removeprefix(above)] = found.files.pop(path)
    for folder, objects in parts.items():
        if request := found.files.pop(folder + REQUEST_FILE, None):
            found.bundles[folder + REQUEST_FILE] = {REQUEST_FILE: request, **objects}
