"""Put a model's files where this machine can open them: in place, downloaded, or unpacked."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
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
from assay.machine_faults import machine_fault_in, system_error_behind
from assay.storage.backends.base import Entry, Source, path_under
from assay.storage.backends.disk import open_file
from assay.tasks.ingest.discovery import is_model_name
from assay.tasks.ingest.json_contents import is_model_member
from assay.tasks.records import Case, Found, Job
from assay.tasks.worker.workspace import workspace_of

# S3 allows names that no disk does, and one name for both a file and a folder.
_BAD_NAME = frozenset({errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EILSEQ})
_LONGEST_KEY = 1024
_LONGEST_NAME = 255


@contextmanager
def checkout(job: Job, found: Found) -> Iterator[Path]:
    """The model's own file, with `found.files` around it as they lie in the source."""
    if found.archive:
        with unpacked(job, found.archive) as root:
            yield root / found.key
    elif path := job.source.local_path(found.key):
        with _in_place(job, found.files):
            yield path
    else:
        fill = partial(_download_model, job, found)
        with workspace_of(job.run_id).folder(("model", found.key), fill, job.settings.cache_size) as folder:
            yield folder / found.file_name


@contextmanager
def unpacked(job: Job, archive: Entry) -> Iterator[Path]:
    fill = partial(_unpack, job, archive)
    with workspace_of(job.run_id).folder(("archive", archive.key), fill, job.settings.cache_size) as folder:
        yield folder / "content"


def entries_beside(job: Job, found: Found, locations: list[str]) -> tuple[Entry, ...]:
    """Those of the files at these paths from the model's folder that the source has."""
    if found.archive:
        return ()
    entries = []
    for key in filter(_can_name_a_file, (found.folder + location for location in locations)):
        with reading_source(job.source, key):
            entries.append(job.source.stat(key))
    return tuple(filter(None, entries))


def is_unverified(job: Job, entries: Iterable[Entry]) -> bool:
    """Whether this process has downloaded one of them with nothing to verify it by."""
    return not workspace_of(job.run_id).unverified.isdisjoint(entry.key for entry in entries)


def with_verification(job: Job, case: Case) -> Case:
    """For a case whose files this process has fetched."""
    entries = (case.found.archive,) if case.found.archive else case.found.files
    return replace(case, unverified=True) if is_unverified(job, entries) else case


@contextmanager
def reading_source(source: Source, key: str) -> Iterator[None]:
    """A file that the source will not give costs only the models that need it. An outage ends the run."""
    try:
        yield
    except OutageError as error:
        try:
            source.check(write=False)
        except StorageError:
            raise error from None
        outage = FileOutageError(*error.args)
        outage.key = key
        raise outage from None
    except StorageError as error:
        if (cause := system_error_behind(error)) and cause.errno in _BAD_NAME:
            raise RunError(str(error)) from None
        raise OutsideFaultError(str(error)) from None


@contextmanager
def _in_place(job: Job, entries: tuple[Entry, ...]) -> Iterator[None]:
    """Files on disk must be readable, and the same afterwards, or a verdict would be on other bytes."""
    for entry in entries:
        if (path := job.source.local_path(entry.key)) and not os.access(path, os.R_OK):
            # A file that is not there is the model's own fault, unless it was there in the listing.
            with reading_source(job.source, entry.key), suppress(NotFoundError):
                open_file(path).close()
    try:
        yield
    finally:
        for entry in entries:
            with reading_source(job.source, entry.key):
                if job.source.stat(entry.key) != entry:
                    raise ChangedError(
                        f"{entry.key} changed during the run. Run it again once it is at rest."
                    )


def _can_name_a_file(key: str) -> bool:
    """A model may state any location, and a server's refusal of one must not pass for an outside fault."""
    name = key.encode(errors="replace")
    return len(name) <= _LONGEST_KEY and max(map(len, name.split(b"/"))) <= _LONGEST_NAME


def _download_model(job: Job, found: Found, folder: Path) -> None:
    for entry in found.files:
        try:
            target = path_under(folder, entry.key.removeprefix(found.folder))
        except StorageError as error:
            raise RunError(str(error)) from None
        if not os.path.exists(target):  # noqa: PTH110  (`Path.exists` raises for a name that is too long)
            _download(job, entry, target)


def _download(job: Job, entry: Entry, target: Path) -> None:
    with reading_source(job.source, entry.key):
        if not job.source.download(entry, target):
            workspace_of(job.run_id).unverified.add(entry.key)


def _unpack(job: Job, archive: Entry, folder: Path) -> None:
    if (folder / "content").exists():
        return
    work, packed = folder / "work", job.source.local_path(archive.key)
    try:
        with _in_place(job, (archive,) if packed else ()):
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
