"""A request together with the files that travel with it."""

import base64
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from assay.errors import InvalidModelError, StorageError, UsageError
from assay.protocol.bundle_layout import OBJECTS_FOLDER as OBJECTS_FOLDER
from assay.protocol.bundle_layout import PRIVATE_FOLDER as PRIVATE_FOLDER
from assay.protocol.bundle_layout import REQUEST_FILE as REQUEST_FILE
from assay.protocol.bundle_layout import leads_to_private, private_file_test
from assay.protocol.findings import DocumentError, Finding, error, quote
from assay.protocol.strict_json import parse_json, require_readable_size, require_strict

_FILE_NAME = re.compile(r"[A-Za-z][\w.-]{0,127}", re.ASCII)
_LINE_WIDTH = 110
_ONE_LINE = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass(frozen=True)
class Bundle:
    """A workload as written: parsed JSON, not yet checked, with no default filled in."""

    request: Any
    objects: Mapping[str, bytes | Path] = field(default_factory=dict)
    """The bytes of each file that travels by digest, in memory or on disk, by file name."""
    private: Path | None = None
    """The folder of local values. Nothing in it is ever published."""


def read_bundle(path: Path | str) -> Bundle:
    """Read a bundle folder, its workload.json, a bare request, or a {"request", "objects"} file.

    Raises UsageError when there is nothing to read, and DocumentError when it is not strict JSON.
    """
    path = Path(path)
    try:
        file = request_file(path)
        document = _parse_file(file)
        bundle = _unwrap(document) if is_envelope(document) else Bundle(document)
        return _with_folders(bundle, file.parent) if file.name == REQUEST_FILE else bundle
    except OSError as cause:
        raise UsageError(f"{cause.filename or path} cannot be read: {cause.strerror}.") from cause


def write_bundle(bundle: Bundle, folder: Path | str) -> None:
    """Write objects/ and then workload.json, each file whole or not at all. private/ is left alone."""
    folder = Path(folder)
    require_strict(bundle.request)
    for name in bundle.objects:
        if not _FILE_NAME.fullmatch(name):
            raise InvalidModelError(f"{quote(name)} cannot name a file of a bundle. Give it a plain name.")
    try:
        for name, source in bundle.objects.items():
            with replacing(folder / OBJECTS_FOLDER / name) as draft:
                if isinstance(source, Path):
                    shutil.copyfile(source, draft)
                else:
                    draft.write_bytes(source)
        with replacing(folder / REQUEST_FILE) as draft:
            draft.write_bytes(readable_json(bundle.request).encode() + b"\n")
    except OSError as cause:
        raise StorageError(f"The bundle cannot be written to {folder}: {cause}.") from cause


def readable_json(value: Any, indent: str = "") -> str:
    """Indented JSON that keeps a short value, or a list of scalars, on one line."""
    members = value.values() if isinstance(value, dict) else value
    line = _ONE_LINE(value)
    if not isinstance(value, dict | list) or not value or len(indent) + len(line) <= _LINE_WIDTH:
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        lines = (f"{inner}{_ONE_LINE(key)}: {readable_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if not any(isinstance(item, dict | list) for item in members):
        return line
    return "[\n" + ",\n".join(inner + readable_json(item, inner) for item in value) + f"\n{indent}]"


def request_file(path: Path) -> Path:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a bundle folder or a JSON file.")
    if not path.is_dir():
        if path.suffix.lower() == ".onnx":
            raise UsageError(f"{path} is an ONNX model, not a workload. Use `assay run` or `assay import`.")
        return path
    if not (path / REQUEST_FILE).is_file():
        raise UsageError(f"{path} holds no {REQUEST_FILE}. Name a bundle folder or a JSON file.")
    return path / REQUEST_FILE


def _parse_file(file: Path) -> Any:
    require_readable_size(file.stat().st_size, ())
    try:
        return parse_json(file.read_bytes())
    except DocumentError as refusal:
        raise DocumentError([_within_request(finding) for finding in refusal.findings]) from None


def _within_request(finding: Finding) -> Finding:
    """Pointers start at the request, whether or not it came wrapped."""
    return replace(finding, pointer=re.sub(r"^/request(?=/|\Z)", "", finding.pointer))


def is_envelope(document: Any) -> bool:
    return isinstance(document, dict) and "request" in document and "kind" not in document


def _unwrap(envelope: dict[str, Any]) -> Bundle:
    code = "SCHEMA.ENVELOPE_INVALID"
    findings = [
        error(code, (key,), f"{quote(key)} stands beside the request.", 'Keep only "request" and "objects".')
        for key in envelope
        if key not in ("request", "objects")
    ]
    encoded, objects = envelope.get("objects", {}), {}
    if not isinstance(encoded, dict):
        repair = 'Write {"FILE NAME": "BASE64"}.'
        raise DocumentError([*findings, error(code, ("objects",), '"objects" is not an object.', repair)])
    for name, text in encoded.items():
        try:
            # The base64 command wraps its lines.
            objects[name] = base64.b64decode("".join(str.split(text)), validate=True)
        except (TypeError, ValueError):
            message = f"The bytes of {quote(name)} are not base64 text."
            findings.append(error(code, ("objects", name), message, "Encode them as padded base64."))
    if findings:
        raise DocumentError(findings)
    return Bundle(envelope["request"], objects)


def _with_folders(bundle: Bundle, folder: Path) -> Bundle:
    """Take only the objects that the request names, so that a stray file is never published."""
    files = bundle.request.get("files") if isinstance(bundle.request, dict) else None
    names = filter(_FILE_NAME.fullmatch, files) if isinstance(files, dict) else ()
    paths = {name: folder / OBJECTS_FOLDER / name for name in names}
    objects = {name: path for name, path in paths.items() if path.is_file()}
    _refuse_private_objects(objects, folder)
    private = folder / PRIVATE_FOLDER
    return Bundle(bundle.request, {**objects, **bundle.objects}, private if private.is_dir() else None)


def _refuse_private_objects(objects: Mapping[str, Path], folder: Path) -> None:
    """Objects are published, so a link must not make one of a private file."""
    is_own_private_file = private_file_test(folder)
    # All of a bundle that lies in another's private/ is private. It can be run, and is never published.
    is_public = not leads_to_private(f"{folder}/")
    findings = [
        error(
            "SCHEMA.FILE_MISSING",
            ("files", name),
            f"objects/{name} is also a file of a private/ folder, by a link, so it cannot travel.",
            "Make its value a local one. If it is public, replace the link with a copy.",
        )
        for name, path in objects.items()
        if is_own_private_file(path) or (is_public and leads_to_private(str(path)))
    ]
    if findings:
        raise DocumentError(findings)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
