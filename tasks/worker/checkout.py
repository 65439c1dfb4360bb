"""Put a model's files where this machine can open them: in place, downloaded, or unpacked."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from assay.errors import (
    ChangedError,
    FileOutageError,
    InvalidModelError,
    NotFoundError,
    OutageError,
    OutsideFaultError,
    RunError,
    StorageError,
)
from assay.formats.archives import unpack
from assay.outside_faults import machine_fault_in, system_error_behind
from assay.protocol.bundle import read_bundle
from assay.protocol.findings import DocumentError
from assay.protocol.hashing import is_digest
from assay.protocol.pointers import follow
from assay.storage.backends.base import Entry, path_under
from assay.storage.backends.disk import open_file
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.ingest.discovery import is_model_member, is_model_name
from assay.tasks.records import FleetModel, Job
from assay.tasks.worker.workspace import workspace_of

# S3 allows names that no disk does, and one name for both a file and a folder.
_BAD_NAME = frozenset({errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EILSEQ})
_LONGEST_KEY = 1024
_LONGEST_NAME = 255


@contextmanager
def checkout(job: Job, model: FleetModel) -> Iterator[Path]:
    """The model's own file, with `model.files` around it as they lie in the source."""
    if model.archive:
        with unpacked(job, model.archive) as root:
            yield root / model.key
    elif path := job.source.local_path(model.key):
        _require_readable(job, model.files)
        yield path
    else:
        fill = partial(_download_model, job, model)
        with workspace_of(job.run_id).cached(("model", model.key), fill, job.settings.cache_size) as folder:
            yield folder / model.key.removeprefix(model.folder)


@contextmanager
def unpacked(job: Job, archive: Entry) -> Iterator[Path]:
    fill = partial(_unpack, job, archive)
    with workspace_of(job.run_id).cached(("archive", archive.key), fill, job.settings.cache_size) as folder:
        yield folder / "content"


def require_unchanged(job: Job, model: FleetModel) -> AbstractContextManager[None]:
    """Files that are read in place must be the same afterwards, or a verdict would be on other bytes."""
    return _unchanged(job, model.files if not model.archive and job.source.local_path(model.key) else ())


def entries_beside(job: Job, model: FleetModel, locations: list[str]) -> tuple[Entry, ...]:
    """Those of the files at these paths from the model's folder that the source has."""
    if model.archive:
        return ()
    entries = []
    for key in filter(_can_name_a_file, (model.folder + location for location in locations)):
        with reading_source(job, key):
            entries.append(job.source.stat(key))
    return tuple(filter(None, entries))


def stored_files(job: Job, model: FleetModel, request_file: Path, folder: Path) -> dict[str, Path] | None:
    """Those that the store has, by digest. None when there is no store to ask. Downloads go to `folder`."""
    if (store := job.history) is None or not job.settings.allow_stored:
        return None
    own_work = workspace_of(job.run_id).own_work
    digests = own_work(job.settings.for_model(model.id), _stored_digests, request_file)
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


def is_unverified(job: Job, model: FleetModel) -> bool:
    """Whether this process has downloaded a file of it with nothing to verify it by."""
    entries = (model.archive,) if model.archive else model.files
    return not workspace_of(job.run_id).unverified.isdisjoint(entry.key for entry in entries)


@contextmanager
def reading_source(job: Job, key: str) -> Iterator[None]:
    """A file that the source will not give costs only the models that need it. An outage ends the run."""
    if key in job.unreadable:
        raise OutsideFaultError(job.unreadable[key])
    try:
        yield
    except OutageError as error:
        try:
            job.source.check(write=False)
        except StorageError:
            raise error from None
        outage = FileOutageError(*error.args)
        outage.key = key
        raise outage from None
    except StorageError as error:
        if (cause := system_error_behind(error)) and cause.errno in _BAD_NAME:
            raise RunError(str(error)) from None
        raise OutsideFaultError(str(error)) from None


def _require_readable(job: Job, entries: tuple[Entry, ...]) -> None:
    for entry in entries:
        if (path := job.source.local_path(entry.key)) and not os.access(path, os.R_OK):
            # A file that is not there is the model's own fault, unless it was there in the listing.
            with reading_source(job, entry.key), suppress(NotFoundError):
                open_file(path).close()


@contextmanager
def _unchanged(job: Job, entries: tuple[Entry, ...]) -> Iterator[None]:
    try:
        yield
    finally:
        for entry in entries:
            with reading_source(job, entry.key):
                if job.source.stat(entry.key) != entry:
                    raise ChangedError(
                        f"{entry.key} changed during the run. Run it again once it is at rest."
                    )


def _can_name_a_file(key: str) -> bool:
    """A model may state any location, and a server's refusal of one must not pass for an outside fault."""
    name = key.encode(errors="replace")
    return len(name) <= _LONGEST_KEY and max(map(len, name.split(b"/"))) <= _LONGEST_NAME


def _download_model(job: Job, model: FleetModel, folder: Path) -> bool:
    has_grown = False
    for entry in model.files:
        try:
            target = path_under(folder, entry.key.removeprefix(model.folder))
        except StorageError as error:
            raise RunError(str(error)) from None
        if not os.path.exists(target):  # noqa: PTH110  (`Path.exists` raises for a name that is too long)
            _download(job, entry, target)
            has_grown = True
    return has_grown


def _download(job: Job, entry: Entry, target: Path) -> None:
    with reading_source(job, entry.key):
        if not job.source.download(entry, target):
            workspace_of(job.run_id).unverified.add(entry.key)


def _unpack(job: Job, archive: Entry, folder: Path) -> bool:
    if (folder / "content").exists():
        return False
    work, packed = folder / "work", job.source.local_path(archive.key)
    try:
        _require_readable(job, (archive,))
        with _unchanged(job, (archive,) if packed else ()):
            if packed is None:
                _download(job, archive, packed := work / "packed" / archive.key.rpartition("/")[2])
            unpack(packed, work / "content", is_model_name, is_model_member)
        (work / "content").rename(folder / "content")
    except OSError as error:
        # Any other error comes of the archive itself, such as a name that is too long.
        unusable = InvalidModelError(f"The archive {archive.key} cannot be unpacked: {error.strerror}.")
        raise machine_fault_in(error) or unusable from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return True
