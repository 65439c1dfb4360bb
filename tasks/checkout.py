"""Put a model's files where this machine can open them: in place, downloaded, or unpacked."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from assay.errors import ChangedError, FileOutageError, OutageError, RunError, StorageError
from assay.formats.archives import unpack
from assay.storage.backend import Entry, path_under
from assay.tasks.discovery import is_model_name
from assay.tasks.json_contents import is_model_member
from assay.tasks.records import Found, Job
from assay.tasks.workspace import workspace_of


@contextmanager
def checkout(job: Job, found: Found) -> Iterator[Path]:
    """The model's own file, with `found.files` around it as they lie in the source."""
    if found.archive:
        with unpacked(job, found.archive) as root:
            yield root / found.key
    elif path := job.source.local_path(found.key):
        try:
            yield path
        finally:
            _require_unchanged(job, found.files)
    else:
        fill = partial(_download, job, found)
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
    with _reading_source(job):
        return tuple(filter(None, (job.source.stat(found.folder + location) for location in locations)))


def is_denied(job: Job, entries: Iterable[Entry]) -> bool:
    """Whether this user may not read some file on disk. A right can be granted without touching the file."""
    paths = filter(None, (job.source.local_path(entry.key) for entry in entries))
    return any(os.path.exists(path) and not os.access(path, os.R_OK) for path in paths)  # noqa: PTH110


def _download(job: Job, found: Found, folder: Path) -> None:
    with _reading_source(job):
        for entry in found.files:
            target = path_under(folder, entry.key.removeprefix(found.folder))
            if not target.exists():
                job.source.download(entry, target)


def _unpack(job: Job, archive: Entry, folder: Path) -> None:
    if (folder / "content").exists():
        return
    work = folder / "work"
    try:
        packed = job.source.local_path(archive.key)
        if packed is None:
            packed = work / "packed" / archive.key.rpartition("/")[2]
            with _reading_source(job):
                job.source.download(archive, packed)
        unpack(packed, work / "content", is_model_name, is_model_member)
        if job.source.local_path(archive.key):
            _require_unchanged(job, (archive,))
        (work / "content").rename(folder / "content")
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _require_unchanged(job: Job, entries: tuple[Entry, ...]) -> None:
    """Otherwise a verdict could be filed under the digest of other bytes."""
    with _reading_source(job):
        for entry in entries:
            if job.source.stat(entry.key) != entry:
                raise ChangedError(f"{entry.key} changed during the run. Run it again once it is at rest.")


@contextmanager
def _reading_source(job: Job) -> Iterator[None]:
    """A file that the source will not give costs its model. Only an outage ends the run."""
    try:
        yield
    except OutageError as error:
        try:
            job.source.check(write=False)
        except StorageError:
            raise error from None
        raise FileOutageError(*error.args) from None
    except StorageError as error:
        raise RunError(str(error)) from error
