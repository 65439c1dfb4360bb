"""Where a data set is, and how a worker gets it. It is never copied into the store."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from assay.errors import InvalidModelError
from assay.formats.data_sets.files import DataFile
from assay.storage.backends.locations import open_backend
from assay.tasks.records import DataSource, FleetModel, Job
from assay.tasks.worker.checkout import checkout, require_unchanged


def stated_data(job: Job, model: FleetModel) -> DataSource | None:
    """The one that the settings name: from the model's folder, or by an absolute path or a URL."""
    if not (stated := job.settings.for_model(model.id).data):
        return None
    key = posixpath.normpath(posixpath.join(model.place, stated))
    if "://" in stated or key.startswith("/"):
        return data_at(stated)
    if key.startswith("../"):
        scheme, mark, path = job.source.location.rpartition("://")
        return data_at(scheme + mark + posixpath.normpath(f"{path}/{key}"))
    if entry := job.source.stat(key):
        return DataSource(entry)
    raise InvalidModelError(f"The data set {key} does not exist. Check the setting `data`.")


def data_at(place: str) -> DataSource:
    folder, _, name = (place if "://" in place else str(Path(place).absolute())).rpartition("/")
    if entry := name and open_backend(folder or "/").stat(name):
        return DataSource(entry, location=folder or "/")
    raise InvalidModelError(f"The data set {place} does not exist, or is a folder. Check the path.")


@contextmanager
def opened(job: Job, source: DataSource) -> Iterator[DataFile]:
    job = replace(job, source=open_backend(source.location)) if source.location else job
    # A model of one file is fetched, cached and watched for changes just as a data set has to be.
    alone = FleetModel(
        id=source.name, kind="onnx", key=source.entry.key, archive=source.archive, files=(source.entry,)
    )
    with checkout(job, alone) as path, require_unchanged(job, alone):
        yield DataFile(source.name, path)
