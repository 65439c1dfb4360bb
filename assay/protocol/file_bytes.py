"""The bytes of a request's files: what they are said to be, and whether the bundle holds just that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import UNSET

from assay.outside_faults import raise_if_machine_fault
from assay.protocol.canonical import canonical_json
from assay.protocol.findings import DocumentError, quote
from assay.protocol.hashing import digest_bytes, digest_file
from assay.protocol.model.files import File, StoredLocation
from assay.protocol.shapes import Reading
from assay.protocol.strict_json import parse_json, require_readable_size

Lookup: TypeAlias = Callable[[str], bytes | Path | None]
"""Finds a stored file by its digest, or answers None. A path spares the memory that bytes would take."""


@dataclass(frozen=True)
class FileBytes:
    size: int
    digest: str
    data: bytes | Path | None
    """Present only when the bytes are at hand and have this size and digest."""

    @property
    def is_lfs_pointer(self) -> bool:
        return (self.read(0, 32) or b"").startswith(b"version https://git-lfs")

    def read(self, offset: int = 0, length: int | None = None) -> bytes | None:
        length = self.size - offset if length is None else length
        if not isinstance(self.data, Path):
            return None if self.data is None else self.data[offset : offset + length]
        with self.data.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def verify_files(
    files: Mapping[str, File], objects: Mapping[str, bytes | Path], lookup: Lookup | None, reading: Reading
) -> dict[str, FileBytes]:
    """The bytes of every file that states them. The FILES rules report a file that does not."""
    for name in objects:
        _check_expected(name, files, reading)
    verified = {}
    for name, file in files.items():
        if file.content is not UNSET:
            verified[name] = measure(canonical_json(file.content))
        elif isinstance(file.size_bytes, int) and isinstance(file.digest, str):
            stated = FileBytes(file.size_bytes, file.digest, None)
            data = _find(name, file, objects, lookup, reading)
            verified[name] = stated if data is None else _verify(name, stated, data, reading)
    return verified


def _find(
    name: str, file: File, objects: Mapping[str, bytes | Path], lookup: Lookup | None, reading: Reading
) -> bytes | Path | None:
    if file.location is UNSET:
        data, message = objects.get(name), f"The bytes of {quote(name)} are not in the bundle."
        repair = f'Add objects/{name}, or give the file a "location".'
    elif lookup and isinstance(file.location, StoredLocation):
        data, message = lookup(str(file.digest)), f"The store has no file with the digest of {quote(name)}."
        repair = "Put it there with `assay upload`, or let it travel in the bundle."
    else:
        return None
    if data is None:
        reading.report("SCHEMA.FILE_MISSING", ("files", name), message, repair)
    return data


def parse_documents(
    files: Mapping[str, File], verified: Mapping[str, FileBytes], reading: Reading
) -> dict[str, Any]:
    """The value of every JSON file that is at hand and readable."""
    documents = {}
    for name, file in files.items():
        if file.content is not UNSET:
            documents[name] = file.content
        elif file.format == "json" and name in verified and verified[name].data is not None:
            try:
                require_readable_size(verified[name].size, ("objects", name))
                documents[name] = parse_json(verified[name].read() or b"", ("objects", name), utf8_only=True)
            except DocumentError as refusal:
                reading.findings += refusal.findings
    return documents


def _check_expected(name: str, files: Mapping[str, File], reading: Reading) -> None:
    if name not in files:
        message = f'The bundle has an object {quote(name)}, and "files" has no such entry.'
        repair = f"{reading.speller.hint(name, files)}Add the entry, or remove the object."
        reading.report("SCHEMA.OBJECT_UNEXPECTED", ("objects", name), message, repair)
    elif files[name].content is not UNSET:
        message = f"{quote(name)} has its content in the request, and bytes among the objects too."
        reading.report("SCHEMA.OBJECT_UNEXPECTED", ("files", name, "content"), message, "Remove the object.")
    elif files[name].location is not UNSET:
        message = f"{quote(name)} has a location, and bytes among the objects too."
        repair = 'Remove either the object or the "location".'
        reading.report("SCHEMA.OBJECT_UNEXPECTED", ("objects", name), message, repair)


def measure(data: bytes | Path) -> FileBytes:
    if isinstance(data, Path):
        return FileBytes(data.stat().st_size, digest_file(data), data)
    return FileBytes(len(data), digest_bytes(data), data)


def _verify(name: str, stated: FileBytes, data: bytes | Path, reading: Reading) -> FileBytes:
    at = ("files", name)
    try:
        found = measure(data)
    except OSError as cause:
        raise_if_machine_fault(cause)
        message = f"The bytes of {quote(name)} cannot be read: {cause.strerror}."
        reading.report("SCHEMA.FILE_MISSING", at, message, f"Make objects/{name} a readable file.")
        return stated
    repair = f'Restore the file. If the change is meant, state {found.size} bytes and "{found.digest}".'
    if found.size != stated.size:
        message = f"{quote(name)} has {found.size} bytes, and the request states {stated.size}."
        if found.is_lfs_pointer:
            message, repair = f"{quote(name)} is a Git LFS pointer.", "Run `git lfs pull`."
        reading.report("SCHEMA.FILE_SIZE_MISMATCH", (*at, "size_bytes"), message, repair)
    elif found.digest != stated.digest:
        message = f"The bytes of {quote(name)} do not have the stated digest."
        reading.report("SCHEMA.FILE_DIGEST_MISMATCH", (*at, "digest"), message, repair)
    else:
        return found
    return stated
