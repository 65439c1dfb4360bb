"""The folders of a bundle, and which paths lie in them. Only the name of its request makes a bundle."""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

REQUEST_FILE = "workload.json"
OBJECTS_FOLDER = "objects"
PRIVATE_FOLDER = "private"

_MOST_LINKS = 40


def bundle_folders(paths: Iterable[str]) -> set[str]:
    """Each has its closing slash, and the top folder is the empty text."""
    return {path.removesuffix(REQUEST_FILE) for path in paths if path.rpartition("/")[2] == REQUEST_FILE}


def owner_of(path: str, bundles: Container[str]) -> str | None:
    """The outermost of the bundles that has this path in its `objects/` or `private/`, at any depth."""
    owners = (above for above, name in _steps(path) if name == OBJECTS_FOLDER or _is_private_name(name))
    return next((above for above in owners if above in bundles), None)


def is_private(path: str, bundles: Container[str]) -> bool:
    return any(above in bundles for above in folders_above_private(path))


def folders_above_private(path: str) -> Iterator[str]:
    """The folders that make this path private if they are bundles."""
    return (above for above, name in _steps(path) if _is_private_name(name))


def leads_to_private(path: str) -> bool:
    """Whether a path on this machine passes through a bundle's `private/`. A folder's ends in a slash."""
    end = "/" if path.endswith("/") else ""
    folders = (above for way in _ways_to(path) for above in folders_above_private(way + end))
    return any(_is_bundle(Path(folder)) for folder in folders)


def private_file_test(*bundles: Path) -> Callable[[Path], bool]:
    """A test of whether a file is one that the `private/` of these bundles holds, under any name."""
    identities = {identity for bundle in bundles for identity in _private_identities(bundle)}
    return lambda path: _identity(path) in identities


def _private_identities(bundle: Path) -> Iterator[tuple[int, int]]:
    waiting = [child for child in _children(bundle) if _is_private_name(child.name)]
    # A link to a folder above is a loop, and does not make the whole bundle private.
    seen = {_identity(folder) for folder in (bundle, *bundle.resolve().parents)} if waiting else set()
    while waiting:
        path = waiting.pop()
        if (identity := _identity(path)) and identity not in seen:
            seen.add(identity)
            waiting += _children(path)
            yield identity


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_bundle(folder: Path) -> bool:
    return os.path.lexists(folder / REQUEST_FILE)


def _is_private_name(name: str) -> bool:
    """A disk that ignores letter case reads `Private/` as that folder."""
    return name.lower() == PRIVATE_FOLDER


def _steps(path: str) -> Iterator[tuple[str, str]]:
    """Each folder on a path, as what stands before it and its name."""
    above = ""
    for name in path.split("/")[:-1]:
        yield above, name
        above += f"{name}/"


def _ways_to(location: str) -> Iterator[str]:
    """As it is written, and after each link on the way. `private` can be a link, or hold some."""
    path = Path(location).absolute()
    yield str(path)
    for _ in range(_MOST_LINKS):
        link = next(filter(os.path.islink, (*reversed(path.parents), path)), None)
        if link is None:
            break
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
        yield str(path)
    yield os.path.realpath(location)
