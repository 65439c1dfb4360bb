"""The names of what was uploaded.

a blob                        the manifest, from paths to digests
uploads/<id>.json             says that an upload finished, and keeps its manifest from `gc`
tags/<name>/<number>.json     a manifest; the highest number is the tag's meaning now
"""

import re
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from assay.errors import NotFoundError, UsageError
from assay.protocol.hashing import PREFIX, is_digest
from assay.storage.backends.disk import shown
from assay.storage.revisions import key_part
from assay.storage.store import Store
from assay.text import some, suggestion

UPLOADS = "uploads"
TAGS = "tags"
TAG_PREFIX = "tag:"
MANIFEST_KIND = "assay.manifest"
MANIFEST_START = b'{"kind":"assay.manifest",'

_TAG = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class Blob(Struct, frozen=True, gc=False):
    digest: str
    size: int


class Manifest(Struct, frozen=True, tag_field="kind", tag=MANIFEST_KIND):
    files: dict[str, Blob]
    stored: tuple[str, ...] = ()
    """The blobs that its bundles name as `stored` files."""


class _Pointer(Struct, frozen=True, omit_defaults=True):
    manifest: str
    written_at: datetime
    tag: str | None = None
    """In `uploads/`, the key of the file by which a tag came to mean this upload."""
    upload: str | None = None
    """In `tags/`, the key of the upload's own record. Each of the two thus shows the loss of the other."""


def encode_manifest(files: dict[str, Blob], stored: set[str]) -> bytes:
    """Equal trees give equal bytes."""
    return msgspec.json.encode(Manifest(dict(sorted(files.items())), tuple(sorted(stored))))


def decode_manifest(data: bytes, digest: str) -> Manifest:
    with suppress(msgspec.DecodeError, UnicodeError):
        if data.startswith(MANIFEST_START):
            return msgspec.json.decode(data, type=Manifest)
    raise UsageError(f"{digest} is a file, not a manifest. Give the manifest that `assay upload` printed.")


def read_manifest(store: Store, digest: str) -> Manifest:
    if not store.has_blob(digest):
        raise NotFoundError(f"{shown(store.location)} has no manifest {digest}. Check the digest.")
    return decode_manifest(store.read_blob(digest), digest)


def record_upload(store: Store, upload_id: str, manifest: str, tag: str | None) -> None:
    key, now = f"{UPLOADS}/{upload_id}.json", datetime.now(UTC)
    tag_key = _move_tag(store, tag, _Pointer(manifest, now, upload=key)) if tag else None
    store.backend.create(key, msgspec.json.encode(_Pointer(manifest, now, tag=tag_key)))


def require_tag_name(name: str) -> None:
    if not _TAG.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 128 letters, digits, '.', '_' and '-', "
            "and start with a letter or a digit."
        )


def _move_tag(store: Store, name: str, pointer: _Pointer) -> str:
    """Returns the key of its new meaning. Numbers, unlike times, give skewed clocks one order."""
    while True:
        last = max(_numbers(store, name), default=0)
        if last and _tagged(store, name, last) == pointer.manifest:
            return _tag_key(name, last)
        if store.backend.create(key := _tag_key(name, last + 1), msgspec.json.encode(pointer)):
            return key


def is_reference(text: str) -> bool:
    return text.startswith((PREFIX, TAG_PREFIX))


def resolve(store: Store, reference: str) -> str:
    """The digest that `sha256:HEX`, bare hex digits or `tag:NAME` stands for."""
    for digest in (reference, PREFIX + reference):
        if is_digest(digest):
            return digest
    if not reference.startswith(TAG_PREFIX):
        raise UsageError(f"{reference!r} is not a digest. Write {PREFIX} and 64 hex digits, or tag:NAME.")
    name = reference.removeprefix(TAG_PREFIX)
    require_tag_name(name)
    if numbers := _numbers(store, name):
        return _tagged(store, name, max(numbers))
    known = sorted({entry.key.split("/")[1].partition("@")[0] for entry in store.backend.list(TAGS)})
    advice = suggestion(name, known) or f" It has {some(known) or 'none'}."
    raise NotFoundError(f"{shown(store.location)} has no tag {name!r}.{advice}")


def _numbers(store: Store, name: str) -> list[int]:
    stems = (
        entry.key.rpartition("/")[2].removesuffix(".json") for entry in store.backend.list(_folder(name))
    )
    return [int(stem) for stem in stems if stem.isdecimal()]


def _tagged(store: Store, name: str, number: int) -> str:
    repair = "Restore it, or delete it and tag again."
    return store.read_record(_tag_key(name, number), _Pointer, repair).manifest


def _tag_key(name: str, number: int) -> str:
    return f"{_folder(name)}/{number:09}.json"


def _folder(name: str) -> str:
    return f"{TAGS}/{key_part(name)}"
