"""Check a bundle for upload, and turn its sample and evidence files into `stored` ones."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from assay.errors import InvalidModelError
from assay.protocol.bundle import OBJECTS_FOLDER, REQUEST_FILE, Bundle, read_bundle
from assay.protocol.canonical import canonical_json
from assay.protocol.file_bytes import Lookup
from assay.protocol.findings import DocumentError
from assay.protocol.hashing import digest_bytes
from assay.rules.check import check_bundle
from assay.settings import Settings
from assay.storage.backends.disk import shown
from assay.storage.revisions import Revision, find_revision, require_same_revision
from assay.storage.store import Store
from assay.tasks.publish.withheld_files import unchecked_bundle_refusal, upload_refusal
from assay.tasks.upload.scan import SourceFile
from assay.tasks.upload.transfer import Parcel, on_disk
from assay.text import some

_STORED = {"kind": "stored"}
_ROLES_TO_STORE = ("sample", "evidence")


@dataclass(frozen=True, kw_only=True)
class PackedBundle:
    request: dict[str, Any]
    """As its author wrote it. That is the form that claims the name and version, as in a nightly."""
    revision_digest: str
    contract_digest: str
    parcels: dict[str, Parcel]
    """By path in the bundle, with the request in its stored form."""
    in_tree: frozenset[str]
    """The paths of those that still travel."""
    stored: frozenset[str]
    """The digests of all its `stored` files, old and new."""
    strays: tuple[str, ...]

    def revision(self, store: Store, source: str) -> Revision:
        return Revision(
            name=self.request["name"],
            version=self.request["version"],
            revision_digest=self.revision_digest,
            previous=self.request["previous"],
            workload=store.put_blob(canonical_json(self.request)),
            source=source,
        )


def pack_bundle(
    files: Mapping[str, SourceFile], store: Store | None, lookup: Lookup, settings: Settings
) -> PackedBundle:
    """Raises `InvalidModelError` for a bundle that must not be stored."""
    with ExitStack() as stack:
        written = read_bundle(stack.enter_context(on_disk(files[REQUEST_FILE])))
        inline = {name: data for name, data in written.objects.items() if isinstance(data, bytes)}
        request, beside = written.request, _named_objects(written.request, files)
        if left_out := sorted(written.objects.keys() - beside.keys() - inline.keys()):
            raise InvalidModelError(f"The patterns leave out {some(left_out)}, and a bundle goes whole.")
        objects = {name: stack.enter_context(on_disk(file)) for name, file in beside.items()}
        bundle = Bundle(request, {**objects, **inline}, written.private)
        report = check_bundle(
            bundle, lookup=lookup, allow_stored=settings.allow_stored, allow_urls=settings.allow_urls
        )
        if not (report.valid and report.revision_digest and report.contract_digest):
            raise DocumentError([finding for finding in report.findings if finding.severity == "error"])
        if refusal := upload_refusal(bundle, settings):
            raise InvalidModelError(refusal)
    if store and (holder := find_revision(store, request["name"], request["version"])):
        require_same_revision(store, holder, request, report.revision_digest)

    origins: dict[str, SourceFile | bytes] = {**beside, **inline}
    declared = request["files"]
    moved = {name for name in origins if settings.allow_stored and declared[name]["role"] in _ROLES_TO_STORE}
    declared = declared | {name: declared[name] | {"location": _STORED} for name in moved}
    text = canonical_json(request | {"files": declared})
    parcels = {REQUEST_FILE: Parcel(digest_bytes(text), len(text), text)} | {
        _path_of(name): Parcel(declared[name]["digest"], int(declared[name]["size_bytes"]), origin)
        for name, origin in origins.items()
    }
    return PackedBundle(
        request=request,
        revision_digest=report.revision_digest,
        contract_digest=report.contract_digest,
        parcels=parcels,
        in_tree=frozenset(parcels.keys() - map(_path_of, moved)),
        stored=frozenset(file["digest"] for file in declared.values() if file.get("location") == _STORED),
        strays=tuple(sorted(files.keys() - parcels.keys())),
    )


def require_public_bundle(request: SourceFile, settings: Settings) -> None:
    """For a bundle of which only some objects are uploaded. They may go only if all of it could."""
    entries = request.backend.list(OBJECTS_FOLDER)
    files = {
        entry.key.removeprefix(f"{OBJECTS_FOLDER}/"): SourceFile(request.backend, entry) for entry in entries
    }
    with ExitStack() as stack:
        objects = {
            name: stack.enter_context(on_disk(file)) for name, file in files.items() if "/" not in name
        }
        if refusal := unchecked_bundle_refusal(stack.enter_context(on_disk(request)), objects, settings):
            raise InvalidModelError(f"It is an object of the bundle {shown(request.location)}. {refusal}")


def _named_objects(request: Any, files: Mapping[str, SourceFile]) -> dict[str, SourceFile]:
    """The request is not checked yet, so it may have any form."""
    declared = request.get("files") if isinstance(request, dict) else None
    names = declared if isinstance(declared, dict) else ()
    return {name: files[_path_of(name)] for name in names if _path_of(name) in files}


def _path_of(name: str) -> str:
    return f"{OBJECTS_FOLDER}/{name}"
