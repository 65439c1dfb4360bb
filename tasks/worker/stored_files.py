"""Bring a bundle's `stored` files to this machine, since the sandbox has no credentials for the store."""

from pathlib import Path

from assay.protocol.bundle import read_bundle
from assay.protocol.findings import DocumentError
from assay.protocol.hashing import is_digest
from assay.protocol.pointers import follow
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.records import FleetModel, Job
from assay.tasks.worker.workspace import workspace_of


def stored_files(job: Job, model: FleetModel, request_file: Path, folder: Path) -> dict[str, Path] | None:
    """Those that the store has, by digest. None when there is no store to ask. Downloads go to `folder`."""
    if (store := job.history) is None or not job.settings.allow_stored:
        return None
    digests = workspace_of(job.run_id).own_work(
        job.settings.for_model(model.id), _stored_digests, request_file
    )
    paths = {digest: path for digest in digests if (path := store.blob_file(digest, folder))}
    # An upload stores every file of its bundles, so there it is the store that has lost one.
    lost = [digest for digest in digests if digest not in paths]
    if lost and isinstance(job.source, UploadedTree) and not model.archive:
        raise store.absent(lost[0])
    return paths


def _stored_digests(request_file: Path) -> list[str]:
    """The request is not checked yet, so it may have any form."""
    try:
        files = follow(read_bundle(request_file).request, ["files"])[1]
    except DocumentError:
        return []
    return [
        file["digest"]
        for file in (files.values() if isinstance(files, dict) else ())
        if follow(file, ["location", "kind"]) == (2, "stored") and is_digest(file.get("digest"))
    ]
