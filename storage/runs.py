"""The record of a run. Its manifest is written last, so a run exists once `runs/<run id>.json` does."""

import os
from datetime import UTC, datetime
from typing import Any

import msgspec

from assay.errors import NotFoundError, StorageError
from assay.fidelity.verdicts import Status
from assay.storage.store import Store


class StoredValue(msgspec.Struct, frozen=True, kw_only=True):
    """A sample or an output, by the digest of its encoding. A private one has no blob."""

    digest: str
    format: str
    private: bool = False


class ExampleResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    status: Status
    message: str = ""
    made_up: bool = False
    inputs: dict[str, StoredValue] = {}
    references: dict[str, StoredValue] = {}
    tolerances: dict[str, str] = {}
    outputs: dict[str, StoredValue] = {}


class ModelResult(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    status: Status
    message: str = ""
    compared: bool = False
    """Whether any output was measured against a reference."""
    cached: bool = False
    warnings: tuple[str, ...] = ()
    model_digest: str | None = None
    contract_digest: str | None = None
    revision_digest: str | None = None
    name: str | None = None
    version: str | None = None
    """With `name`, what the store calls that revision."""
    workload: str | None = None
    """The digest of the blob that holds the workload request."""
    files: dict[str, str] = {}
    """The digests of the workload's files that have a blob, by name."""
    examples: tuple[ExampleResult, ...] = ()


class Run(msgspec.Struct, frozen=True, kw_only=True):
    run_id: str
    started_at: datetime
    finished_at: datetime
    source: str
    assay_version: str
    runtime_version: str
    device: str
    metrics: str
    """The key of the run's Parquet file."""
    warnings: tuple[str, ...] = ()
    models: tuple[ModelResult, ...]
    """Worst first."""
    regressions: tuple[dict[str, Any], ...] = ()

    @property
    def is_bad(self) -> bool:
        return bool(self.regressions) or any(model.status.is_bad for model in self.models)


def new_run_id(started_at: datetime) -> str:
    """An id that sorts by time, and that two runs which start together do not share."""
    moment = started_at.astimezone(UTC)
    return f"{moment:%Y%m%dT%H%M%S}{moment.microsecond // 1000:03}Z-{os.urandom(3).hex()}"


def write_run(store: Store, run: Run) -> None:
    if not store.backend.create(_key(run.run_id), msgspec.json.encode(run)):
        raise StorageError(f"{store.location} already has a run {run.run_id}.")


def load_run(store: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """The run with that id, or the latest, from the store at a folder or an s3:// URL."""
    return read_run(Store.open(os.fspath(store), create=False), run_id)


def read_run(store: Store, run_id: str | None = None) -> Run:
    if run_id is None:
        run_id = max(run_ids(store), default=None)
    if run_id is None:
        raise NotFoundError(f"{store.location} holds no run yet. Make one with `assay nightly`.")
    try:
        return msgspec.json.decode(store.backend.read(_key(run_id)), type=Run)
    except NotFoundError:
        raise NotFoundError(f"{store.location} has no run {run_id!r}.") from None
    except msgspec.DecodeError as error:
        raise StorageError(f"{store.location}/{_key(run_id)} is damaged: {error}.") from None


def run_ids(store: Store) -> list[str]:
    """Oldest first."""
    keys = (entry.key for entry in store.backend.list("runs"))
    return sorted(key.removeprefix("runs/").removesuffix(".json") for key in keys if key.endswith(".json"))


def _key(run_id: str) -> str:
    return f"runs/{run_id}.json"
