"""Which revision each (name, version) stands for. A pair is claimed once, and never changes hands."""

import hashlib
import re
from collections.abc import Iterator

import msgspec

from assay.errors import NotFoundError, StorageError
from assay.storage.store import Store

_NUMBERED = re.compile(r"r([1-9][0-9]*)")


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    revision_digest: str
    previous: str | None
    workload: str
    """The digest of the blob that holds the request."""
    source: str
    """The fleet that it first came from."""
    unversioned_digest: str | None = None
    """For a converted model, the revision digest that it would have as a first version."""


def claim(store: Store, revision: Revision) -> Revision:
    """The revision that holds the pair afterwards: this one, unless another came first."""
    key = _key(revision.name, revision.version)
    return revision if store.backend.create(key, msgspec.json.encode(revision)) else _read(store, key)


def find_revision(store: Store, name: str, version: str) -> Revision | None:
    try:
        return _read(store, _key(name, version))
    except NotFoundError:
        return None


def revisions_of(store: Store, name: str) -> Iterator[Revision]:
    """Versions r1, r2 and so on come first, the highest leading. Each is read only when it is asked for."""
    keys = [entry.key for entry in store.backend.list(_folder(name)) if entry.key.endswith(".json")]
    keys.sort(key=lambda key: number_of(key.rpartition("/")[2].removesuffix(".json")), reverse=True)
    return (_read(store, key) for key in keys)


def number_of(version: str) -> int:
    """7 for r7, and 0 for a version of any other form."""
    found = _NUMBERED.fullmatch(version)
    return int(found[1]) if found else 0


def _read(store: Store, key: str) -> Revision:
    try:
        return msgspec.json.decode(store.backend.read(key), type=Revision)
    except msgspec.DecodeError as error:
        raise StorageError(
            f"{store.location}/{key} is damaged: {error}. Restore it, or delete it to free that version."
        ) from None


def _key(name: str, version: str) -> str:
    return f"{_folder(name)}/{_part(version)}.json"


def _folder(name: str) -> str:
    return f"revisions/{_part(name)}"


def _part(name: str) -> str:
    """Names that differ only in letter case stay apart on a disk that ignores it."""
    return name if name.islower() else f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:12]}"
