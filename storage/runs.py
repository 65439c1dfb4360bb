"""The record of a run. Its manifest is written last, so a run exists once `runs/<run id>.json` does."""

import os
import re
from datetime import UTC, datetime
from typing import Protocol, TypeVar

import msgspec

from assay.errors import DamagedError, NotFoundError, StorageError
from assay.fidelity.results import Run
from assay.storage.store import Store

_RUN_ID = re.compile(r"\d{8}T\d{9}Z-[0-9a-f]{6}")


class _Identified(Protocol):
    @property
    def run_id(self) -> str: ...


Manifest = TypeVar("Manifest", bound=_Identified)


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
    """A stray file is no run. A damaged latest run is an error: an earlier one cannot speak for it."""
    if run_id is not None:
        return decode_manifest(store, run_id, Run)
    for name in reversed(names := run_ids(store)):
        try:
            return decode_manifest(store, name, Run)
        except DamagedError as error:
            if is_run_id(name):
                earlier = [other for other in names if other < name and is_run_id(other)]
                advice = f"name an earlier run, such as {earlier[-1]}" if earlier else "run the nightly again"
                raise DamagedError(f"{error} Restore it, or {advice}.") from None
    raise NotFoundError(f"{store.location} holds no run yet. Make one with `assay nightly`.")


def decode_manifest(store: Store, run_id: str, form: type[Manifest]) -> Manifest:
    """`form` is `Run`, or a record with only some of its fields."""
    try:
        manifest = msgspec.json.decode(store.backend.read(_key(run_id)), type=form)
    except NotFoundError:
        latest = [name for name in run_ids(store) if is_run_id(name)][-3:]
        advice = f" Its latest are {', '.join(latest)}." if latest else ""
        raise NotFoundError(f"{store.location} has no run {run_id!r}.{advice}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(f"{store.location}/{_key(run_id)} is damaged: {error}.") from None
    if manifest.run_id != run_id:
        raise DamagedError(f"{store.location}/{_key(run_id)} is damaged: it holds the run {manifest.run_id}.")
    return manifest


def is_run_id(name: str) -> bool:
    return _RUN_ID.fullmatch(name) is not None


def has_run(store: Store, run_id: str) -> bool:
    return store.backend.stat(_key(run_id)) is not None


def run_ids(store: Store) -> list[str]:
    """Oldest first."""
    keys = (entry.key for entry in store.backend.list("runs"))
    return sorted(key.removeprefix("runs/").removesuffix(".json") for key in keys if key.endswith(".json"))


def _key(run_id: str) -> str:
    return f"runs/{run_id}.json"
