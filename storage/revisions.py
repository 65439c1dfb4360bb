"""Which revision each (name, version) stands for. A pair is claimed once, and never changes hands."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from assay.errors import DamagedError, InvalidModelError, NotFoundError
from assay.protocol.hashing import digests_in
from assay.storage.backends.parallel import all_of
from assay.storage.run_keys import key_for
from assay.storage.store import Store

_NUMBERED = re.compile(r"r([1-9][0-9]*)")


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    revision_digest: str
    previous: str | None
    workload: str | None
    """The digest of the blob that holds the request. None once gc has let go of its files."""
    source: str
    """Where it first came from."""
    unversioned_digest: str | None = None
    """For a converted model, the revision digest that it would have as a first version."""
    fleet: str | None = None
    """The key of the fleet that it first came from. In format 1, that follows from `source`."""
    content_digest: str | None = None
    """What stands in for `workload` once that is gone: the revision digest with every file travelling."""

    def is_of(self, fleet: str) -> bool:
        return (self.fleet or key_for(self.source)) == fleet


def claim(store: Store, revision: Revision) -> Revision:
    """The revision that holds the pair afterwards: this one, unless another came first."""
    key = revision_key(revision.name, revision.version)
    return revision if store.backend.create(key, msgspec.json.encode(revision)) else read_revision(store, key)


def restore(store: Store, revision: Revision) -> bool:
    """Write it over the damaged record of its pair, if what is left shows that the record held this."""
    key, whole = revision_key(revision.name, revision.version), msgspec.json.encode(revision)
    is_known = revision.workload is not None and store.has_blob(revision.workload)
    if fits := is_known and digests_in(store.backend.read(key)) <= digests_in(whole):
        store.backend.replace(key, whole)
    return fits


def release_files(store: Store, key: str) -> None:
    """The pair stays claimed, and keeps no blob any more."""
    revision = read_revision(store, key)
    released = replace(revision, workload=None, content_digest=_content_digest_of(store, revision))
    store.backend.replace(key, msgspec.json.encode(released))


def claim_all(store: Store, revisions: Sequence[Revision]) -> list[bool]:
    """Whether each took its pair. The pairs must differ."""
    files = {
        revision_key(revision.name, revision.version): msgspec.json.encode(revision) for revision in revisions
    }
    outcomes = store.backend.create_many(files)
    return all_of(outcomes[key] for key in files)


def require_same_revision(store: Store, holder: Revision, request: dict[str, Any], digest: str) -> None:
    """Refuse a request, which has that revision digest, if its name and version stand for other content.

    An upload gives files a `stored` location, which changes the digest and not the content.
    """
    if holder.revision_digest == digest:
        return
    held = _content_digest_of(store, holder)
    if held is None or held != _digest_with_files_travelling(request):
        raise InvalidModelError(
            f"The store already has {holder.name} {holder.version}, with other content. "
            f'Give this one a new "version", and write "{holder.revision_digest}" as its "previous".'
        )


def find_revision(store: Store, name: str, version: str) -> Revision | None:
    try:
        return read_revision(store, revision_key(name, version))
    except NotFoundError:
        return None


def revisions_of(store: Store, name: str) -> Iterator[tuple[int, Revision | None]]:
    """The number of each version, with its revision, or None where the record is damaged.

    Versions r1, r2 and so on come first, the highest leading. Each is read only when it is asked for.
    """
    keys = [entry.key for entry in store.backend.list(_folder(name)) if entry.key.endswith(".json")]
    for key in sorted(keys, key=number_in, reverse=True):
        try:
            revision = read_revision(store, key)
        except DamagedError:
            revision = None
        yield number_in(key), revision


def number_in(key: str) -> int:
    """7 for the record of r7, and 0 for a version of any other form."""
    found = _NUMBERED.fullmatch(key.rpartition("/")[2].removesuffix(".json"))
    return int(found[1]) if found else 0


def _content_digest_of(store: Store, revision: Revision) -> str | None:
    if revision.workload is None or not store.has_blob(revision.workload):
        return revision.content_digest
    return _digest_with_files_travelling(json.loads(store.read_blob(revision.workload)))


def _digest_with_files_travelling(request: dict[str, Any]) -> str | None:
    from assay.protocol.workload import stated_digests  # An upload of plain files does without it.

    files = {
        name: {key: value for key, value in file.items() if (key, value) != ("location", {"kind": "stored"})}
        for name, file in request["files"].items()
    }
    digests = stated_digests(request | {"files": files})
    return digests.revision if digests else None


def read_revision(store: Store, key: str) -> Revision:
    return store.read_record(key, Revision, "Restore it, or delete it to free that version.")


def revision_key(name: str, version: str) -> str:
    return f"{_folder(name)}/{key_part(version)}.json"


def _folder(name: str) -> str:
    return f"revisions/{key_part(name)}"


def key_part(name: str) -> str:
    """Names that differ only in letter case stay apart on a disk that ignores it."""
    return name if name.islower() else f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:12]}"
