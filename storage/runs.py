"""The record of a run. Its manifest is written last, so a run exists once `runs/<run id>.json` does."""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import chain
from typing import Protocol, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from assay.errors import DamagedError, NotFoundError, StorageError
from assay.fidelity.history.regressions import with_regressed_statuses
from assay.fidelity.results import ModelResult, Run
from assay.storage.line_by_line import document_of, parts_of
from assay.storage.run_keys import history_key, is_run_id, key_for, manifest_key, next_id
from assay.storage.store import Store


class Origin(msgspec.Struct, frozen=True):
    """The part of a manifest that says whose run it is."""

    run_id: str
    source: str
    fleet: str = ""
    history: str = ""


class _Identified(Protocol):
    @property
    def run_id(self) -> str: ...


Manifest = TypeVar("Manifest", bound=_Identified)
_OfFleet = TypeVar("_OfFleet", Run, Origin)


def next_run_id(store: Store, started_at: datetime) -> str:
    entries = (entry for folder in ("runs", "history") for entry in store.backend.list(folder))
    return next_id(started_at, (entry.key for entry in entries))


def write_run(store: Store, run: Run, models: Iterable[ModelResult] | None = None) -> None:
    """`models` take the place of the run's own."""
    lines = map(msgspec.json.encode, run.models if models is None else models)
    fields = {name: value for name, value in asdict(run).items() if name != "models"}
    with document_of(fields, b"[]", lines) as document:
        if not store.backend.create(manifest_key(run.run_id), document):
            raise StorageError(f"{store.location} already has a run {run.run_id}.")


def read_in_parts(store: Store, run_id: str, take: Callable[[ModelResult], None]) -> Run:
    """The run without its models, each of which goes to `take`. Raises msgspec's errors for a damaged one."""
    with store.open_file(manifest_key(run_id)) as file:
        head, lines = parts_of(file, b"[]")
        run = msgspec.json.decode(head, type=Run)
        for result in chain(run.models, map(msgspec.json.Decoder(ModelResult).decode, lines)):
            take(result)
    return replace(run, models=())


def load_run(store: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """The run with that id, or the latest, from the store at a folder or an s3:// URL."""
    return read_run(Store.open(os.fspath(store), create=False), run_id)


def read_run(store: Store, run_id: str | None = None) -> Run:
    """A stray file is no run. A damaged latest run is an error: an earlier one cannot speak for it."""
    if run_id is not None:
        run = _with_fleet(decode_manifest(store, run_id, Run))
        return with_regressed_statuses(run) if run.regressions else run  # Format 1 lacks that status.
    for name in reversed(names := run_ids(store)):
        try:
            return read_run(store, name)
        except DamagedError as error:
            if is_run_id(name):
                earlier = [other for other in names if other < name and is_run_id(other)]
                advice = f"name an earlier run, such as {earlier[-1]}" if earlier else "run the nightly again"
                raise DamagedError(f"{error} Restore it, or {advice}.") from None
    raise NotFoundError(f"{store.location} holds no run yet. Make one with `assay nightly`.")


def read_origin(store: Store, run_id: str) -> Origin:
    return _with_fleet(decode_manifest(store, run_id, Origin))


def _with_fleet(run: _OfFleet) -> _OfFleet:
    """In format 1, each source was a fleet."""
    if run.history:
        return run
    return replace(run, fleet=run.source, history=history_key(key_for(run.source), run.run_id))


def decode_manifest(store: Store, run_id: str, form: type[Manifest]) -> Manifest:
    """`form` is `Run`, or a record with only some of its fields."""
    try:
        manifest = store.read_record(manifest_key(run_id), form)
    except NotFoundError:
        latest = [name for name in run_ids(store) if is_run_id(name)][-3:]
        advice = f" Its latest are {', '.join(latest)}." if latest else ""
        raise NotFoundError(f"{store.location} has no run {run_id!r}.{advice}") from None
    if manifest.run_id != run_id:
        raise DamagedError(
            f"{store.location}/{manifest_key(run_id)} is damaged: it holds the run {manifest.run_id}."
        )
    return manifest


def has_run(store: Store, run_id: str) -> bool:
    return store.backend.stat(manifest_key(run_id)) is not None


def run_ids(store: Store) -> list[str]:
    """Oldest first."""
    keys = (entry.key for entry in store.backend.list("runs"))
    return sorted(key.removeprefix("runs/").removesuffix(".json") for key in keys if key.endswith(".json"))
