"""The record of a run. Its manifest is written last, so a run exists once `runs/<run id>.json` does."""

import os
from datetime import UTC, datetime

import msgspec

from assay.errors import DamagedError, NotFoundError, StorageError
from assay.fidelity.results import Run
from assay.storage.store import Store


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
        raise DamagedError(f"{store.location}/{_key(run_id)} is damaged: {error}.") from None


def has_run(store: Store, run_id: str) -> bool:
    return store.backend.stat(_key(run_id)) is not None


def run_ids(store: Store) -> list[str]:
    """Oldest first."""
    keys = (entry.key for entry in store.backend.list("runs"))
    return sorted(key.removeprefix("runs/").removesuffix(".json") for key in keys if key.endswith(".json"))


def _key(run_id: str) -> str:
    return f"runs/{run_id}.json"
