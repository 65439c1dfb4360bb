"""The fleets of a store. `history/`, `runs/` and `metrics/` each tell of them, should the others be lost."""

import os
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace

from assay.errors import DamagedError, NotFoundError
from assay.storage.backends.parallel import all_of, each
from assay.storage.ledger import read_pointer
from assay.storage.run_keys import fleet_key_in, history_key, is_run_id, key_for, run_id_in
from assay.storage.runs import read_origin, run_ids
from assay.storage.store import Store
from assay.text import some, suggestion


@dataclass(frozen=True, kw_only=True)
class Fleet:
    key: str
    """Its folder in `history/`, `acceptances/` and `progress/`. It never changes."""
    name: str
    """What `--fleet` calls it: the name that it was given, or else the source that it first had."""
    source: str = ""
    """That of its last run."""
    run_ids: tuple[str, ...] = ()
    """Oldest first. A run that has neither a manifest nor a file in `history/` is known by its metrics."""
    manifests: frozenset[str] = frozenset()
    pointers: frozenset[str] = frozenset()

    @property
    def is_named(self) -> bool:
        return self.key != key_for(self.name) and not self.has_lost_its_name

    @property
    def has_lost_its_name(self) -> bool:
        """When no record tells it any more, the key serves as the name."""
        return self.name == self.key


def new_fleet(name: str | None, source: str) -> Fleet:
    return Fleet(key=key_for(source if name is None else f"fleet {name}"), name=name or source)


def list_fleets(store: Store) -> list[Fleet]:
    """The one that ran last comes first."""
    pointers = defaultdict[str, set[str]](set)
    for entry in store.backend.list("history"):
        key, run_id = fleet_key_in(entry.key), run_id_in(entry.key)
        if is_run_id(run_id) and entry.key == history_key(key, run_id):
            pointers[key].add(run_id)
    manifests = set(filter(is_run_id, run_ids(store)))
    runs = defaultdict(set, {key: set(ids) for key, ids in pointers.items()})
    for run_id in manifests.difference(*pointers.values()):
        with suppress(DamagedError, NotFoundError):
            runs[fleet_key_in(read_origin(store, run_id).history)].add(run_id)

    def fleet_of(key: str) -> Fleet:
        ids = tuple(sorted(runs[key]))
        name, source = _name_and_source(store, key, ids)
        return Fleet(
            key=key,
            name=name,
            source=source,
            run_ids=ids,
            manifests=frozenset(manifests & runs[key]),
            pointers=frozenset(pointers[key]),
        )

    fleets = _with_lost_runs(store, all_of(each(fleet_of, [*runs])))
    return sorted(fleets, key=lambda fleet: fleet.run_ids[-1], reverse=True)


def fleet_called(store: Store, fleets: list[Fleet], name: str) -> Fleet:
    for fleet in fleets:
        if fleet.name == name:
            return fleet
    names = [fleet.name for fleet in fleets]
    advice = suggestion(name, names) or f" It has {some(names) or 'none'}."
    raise NotFoundError(f"{store.location} has no fleet {name!r}.{advice}")


def are_alike(models: Set[str], others: Set[str]) -> bool:
    """Most of the smaller set will do, since a fleet can grow or lose models on the night that it moves."""
    return 2 * len(models & others) > min(len(models), len(others)) > 0


def is_gone(source: str) -> bool:
    """Whether it is a folder that this machine does not have, such as an earlier build's workspace."""
    return source.startswith("/") and not os.path.lexists(source)


def _with_lost_runs(store: Store, fleets: list[Fleet]) -> list[Fleet]:
    known = {run_id for fleet in fleets for run_id in fleet.run_ids}
    keys = [entry.key for entry in store.backend.list("metrics")]
    if not (strays := [key for key in keys if is_run_id(run_id_in(key)) and run_id_in(key) not in known]):
        return fleets
    from assay.storage.metrics_reading import read_fleet_and_source  # Most commands do without pyarrow.

    by_key = {fleet.key: fleet for fleet in fleets}
    for key in strays:
        with suppress(DamagedError):
            name, source = read_fleet_and_source(store, key, run_id_in(key))
            own = (one for one in by_key.values() if one.name == name or one.key == key_for(name))
            fleet = next(own, Fleet(key=key_for(name), name=name, source=source))
            by_key[fleet.key] = replace(fleet, run_ids=tuple(sorted({*fleet.run_ids, run_id_in(key)})))
    return [*by_key.values()]


def _name_and_source(store: Store, key: str, ids: tuple[str, ...]) -> tuple[str, str]:
    """By the last record that tells."""
    for run_id in reversed(ids):
        with suppress(DamagedError):
            pointer = read_pointer(store, history_key(key, run_id))
            if pointer.fleet and pointer.source:
                return pointer.fleet, pointer.source
        with suppress(DamagedError, NotFoundError):
            origin = read_origin(store, run_id)
            return origin.fleet, origin.source
    return key, ""
