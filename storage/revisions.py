"""Which revision each (name, version) stands for. A pair is claimed once, and never changes hands."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from assay.errors import InvalidModelError, NotFoundError, StorageError
from assay.storage.parallel import all_of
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


def claim_all(store: Store, revisions: Sequence[Revision]) -> list[bool]:
    """Whether each took its pair. The pairs must differ."""
    files = {_key(revision.name, revision.version): msgspec.json.encode(revision) for revision in revisions}
    outcomes = store.backend.create_many(files)
    return all_of(outcomes[key] for key in files)


def require_same_revision(store: Store, holder: Revision, request: dict[str, Any], digest: str) -> None:
    """Refuse a request, which has that revision digest, if its name and version stand for other content.

    An upload gives files a `stored` location, which changes the digest and not the content.
    """
    if holder.revision_digest == digest:
        return
    held = json.loads(store.read_blob(holder.workload)) if store.has_blob(holder.workload) else None
    if held is None or _digest_with_files_travelling(held) != _digest_with_files_travelling(request):
        raise InvalidModelError(
            f"The store already has {holder.name} {holder.version}, with other content. "
            f'Give this one a new "version", and write "{holder.revision_digest}" as its "previous".'
        )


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


def _digest_with_files_travelling(request: dict[str, Any]) -> str | object:
    """Without a digest, an object that equals no other."""
    from assay.protocol.workload import stated_digests  # An upload of plain files does without it.

    files = {
        name: {key: value for key, value in file.items() if (key, value) != ("location", {"kind": "stored"})}
        for name, file in request["files"].items()
    }
    digests = stated_digests(request | {"files": files})
    return digests.revision if digests else object()


def _read(store: Store, key: str) -> Revision:
    try:
        return msgspec.json.decode(store.backend.read(key), type=Revision)
    except msgspec.DecodeError as error:
        raise StorageError(
            f"{store.location}/{key} is damaged: {error}. Restore it, or delete it to free that version."
        ) from None


def _key(name: str, version: str) -> str:
    return f"{_folder(name)}/{key_part(version)}.json"


def _folder(name: str) -> str:
    return f"revisions/{key_part(name)}"


def key_part(name: str) -> str:
    """Names that differ only in letter case stay apart on a disk that ignores it."""
    return name if name.islower() else f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:12]}"
