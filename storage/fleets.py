"""The fleets that a store knows. Both `history/` and `runs/` tell of them, so that either can be lost."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from assay.errors import DamagedError, NotFoundError
from assay.storage.ledger import read_pointer
from assay.storage.parallel import all_of, each
from assay.storage.runs import (
    fleet_key_in,
    history_key,
    is_run_id,
    key_for,
    read_origin,
    run_id_in,
    run_ids,
)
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
    """Oldest first. Each has a manifest, a file in `history/`, or both."""
    manifests: frozenset[str] = frozenset()
    pointers: frozenset[str] = frozenset()

    @property
    def is_named(self) -> bool:
        return self.key != key_for(self.name)


def new_fleet(name: str | None, source: str) -> Fleet:
    return Fleet(key=key_for(source if name is None else f"fleet {name}"), name=name or source)


def list_fleets(store: Store) -> list[Fleet]:
    """The one that ran last comes first."""
    pointers = defaultdict[str, set[str]](set)
    for entry in store.backend.list("history"):
        if entry.key == history_key(fleet_key_in(entry.key), run_id := run_id_in(entry.key)):
            pointers[fleet_key_in(entry.key)].update([run_id] if is_run_id(run_id) else [])
    manifests = set(filter(is_run_id, run_ids(store)))
    runs = defaultdict(set, {key: set(ids) for key, ids in pointers.items() if ids})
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

    return sorted(all_of(each(fleet_of, [*runs])), key=lambda fleet: fleet.run_ids[-1], reverse=True)


def fleets_called(store: Store, fleets: list[Fleet], pattern: str) -> list[Fleet]:
    """The one of that name, or else those that it matches as a glob. There is at least one."""
    exact = [fleet for fleet in fleets if fleet.name == pattern]
    if found := exact or [fleet for fleet in fleets if fnmatchcase(fleet.name, pattern)]:
        return found
    names = [fleet.name for fleet in fleets]
    advice = suggestion(pattern, names) or f" It has {some(names) or 'none'}."
    raise NotFoundError(f"{store.location} has no fleet {pattern!r}.{advice}")


def chosen_run_id(store: Store, fleets: list[Fleet], run_id: str | None, name: str | None) -> str | None:
    """That run, or else the named fleet's latest. None stands for the store's latest."""
    if run_id is not None or name is None:
        return run_id
    fleet = fleets_called(store, fleets, name)[0]
    return max(fleet.manifests, default=fleet.run_ids[-1])


def _name_and_source(store: Store, key: str, ids: tuple[str, ...]) -> tuple[str, str]:
    """By the last record that tells. With none, the key serves as the name."""
    for run_id in reversed(ids):
        with suppress(DamagedError):
            pointer = read_pointer(store, history_key(key, run_id))
            if pointer.fleet and pointer.source:
                return pointer.fleet, pointer.source
        with suppress(DamagedError, NotFoundError):
            origin = read_origin(store, run_id)
            return origin.fleet, origin.source
    return key, ""
