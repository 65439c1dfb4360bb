"""Bring stored samples and outputs to the sandbox, which has no credentials for the store."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from assay.errors import DamagedError
from assay.fidelity.results import StoredValue
from assay.formats.tensor_files import Encoded, decode_value
from assay.formats.values import Value
from assay.storage.store import Store
from assay.tasks.worker.workspace import workspace_of


@dataclass(frozen=True)
class Blobs:
    paths: Mapping[str, Path]

    def has(self, values: Iterable[StoredValue]) -> bool:
        return all(value.digest in self.paths for value in values)

    def read(self, value: StoredValue) -> Value:
        return decode_value(Encoded(value.format, self.paths[value.digest].read_bytes()))

    def read_all(self, values: Mapping[str, StoredValue]) -> dict[str, Value]:
        return {name: self.read(value) for name, value in values.items()}


@contextmanager
def fetched(store: Store | None, run_id: str, values: Iterable[StoredValue]) -> Iterator[Blobs]:
    """Those of the values that the store holds whole."""
    folder, paths = workspace_of(run_id).new_path(), {}
    try:
        for digest in {value.digest for value in values if not value.private}:
            with suppress(DamagedError):
                if store and (path := store.blob_file(digest, folder)):
                    paths[digest] = path
        yield Blobs(paths)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
