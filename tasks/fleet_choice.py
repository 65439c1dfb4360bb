"""Choose the fleet whose accepted results judge a night. No night starts afresh in silence."""

import shlex
from collections.abc import Set
from dataclasses import replace

from assay.errors import DamagedError, UsageError
from assay.storage.fleets import Fleet, new_fleet
from assay.storage.history import START_AFRESH, History, read_history
from assay.storage.metrics_reading import stray_tables
from assay.storage.runs import key_for
from assay.storage.store import Store
from assay.text import some


def known_fleet(fleets: list[Fleet], name: str | None, source: str) -> Fleet | None:
    """The fleet that the name or the source points to, if there is just one. This needs no models."""
    born_here = [fleet for fleet in fleets if fleet.key == key_for(source)]
    # A fleet whose records no longer tell its name is still known by its key.
    born_here = [replace(one, name=source) if one.name == one.key else one for one in born_here]
    if name is None:
        found = {one.key: one for one in (*(one for one in fleets if one.source == source), *born_here)}
        return next(iter(found.values())) if len(found) == 1 else None
    named = [fleet for fleet in fleets if name == fleet.name or fleet.key == new_fleet(name, source).key]
    unnamed = [fleet for fleet in born_here if not fleet.is_named]
    return next((replace(fleet, name=name) for fleet in (*named, *unnamed)), None)


def choose_history(
    store: Store, fleets: list[Fleet], name: str | None, source: str, models: Set[str]
) -> History:
    if fleet := known_fleet(fleets, name, source):
        try:
            return read_history(store, fleet)
        except DamagedError:
            if name is None or any(one.name in (name, one.key) and one.key == fleet.key for one in fleets):
                raise
            # A new name for a source whose history is lost is the way to start afresh on purpose.
    alike, unreadable = _fleets_like(store, fleets, models)
    alike = [one for one in alike if one.fleet.source == source] or alike
    if name is None and alike:
        return _carried_over(alike, source)
    if name is None and unreadable:
        raise DamagedError(f"{source} may be a fleet whose history cannot be read. {unreadable[0]}")
    _require_no_lost_runs(store, fleets, name, source, models)
    history = History(new_fleet(name, source))
    if fleets:
        history.warnings.append(_first_night(history.fleet, [one.fleet for one in alike], fleets))
    return history


def _fleets_like(store: Store, fleets: list[Fleet], models: Set[str]) -> tuple[list[History], list[str]]:
    """Also why the other fleets' models cannot be told, for those where that is so."""
    alike, unreadable = [], []
    for fleet in fleets:
        try:
            history = read_history(store, fleet)
        except DamagedError as error:
            unreadable.append(str(error))
        else:
            alike += [history] if _are_alike(models, history.ledger.models.keys()) else []
    return alike, unreadable


def _are_alike(models: Set[str], known: Set[str]) -> bool:
    """Most of either will do, since a fleet can grow or lose models on the night that it moves."""
    return 2 * len(models & known) > min(len(models), len(known)) > 0


def _carried_over(alike: list[History], source: str) -> History:
    """Format 1 gave each path of one fleet a history of its own. Of those, the last is the one to go on."""
    history, fleets = alike[0], [one.fleet for one in alike]
    if len(fleets) > 1 and any(fleet.is_named for fleet in fleets):
        names = some(fleet.name for fleet in fleets)
        raise UsageError(f"{source} has the models of several fleets: {names}. Choose one with --fleet NAME.")
    if history.fleet.source != source:
        history.warnings.insert(
            0,
            f"{source} has mostly the models of the fleet {history.fleet.name}, so that fleet's accepted "
            f"results judge it. To confirm that, add --fleet {shlex.quote(history.fleet.name)}. "
            "If it is another fleet, give it a new name with --fleet.",
        )
    return history


def _require_no_lost_runs(
    store: Store, fleets: list[Fleet], name: str | None, source: str, models: Set[str]
) -> None:
    """With both `history/` and `runs/` gone, the metrics still show that there was a history."""
    for table in stray_tables(store, {run_id for fleet in fleets for run_id in fleet.run_ids}):
        is_ours = table.source == source or _are_alike(models, table.models)
        if is_ours if name is None else table.fleet == name:
            raise DamagedError(
                f"The accepted results of the fleet {table.fleet} are lost: {store.location}/{table.key} "
                f"is of a run that neither history/ nor runs/ tells of. {START_AFRESH}"
            )


def _first_night(new: Fleet, alike: list[Fleet], fleets: list[Fleet]) -> str:
    advice = (
        f"The fleet {alike[0].name} has mostly the same models: to go on with its history, use "
        f"--fleet {shlex.quote(alike[0].name)}."
        if alike
        else f"If it is one of the others ({some(one.name for one in fleets)}), name that with --fleet."
    )
    return f"The fleet {new.name} is new to this store, so its history starts afresh. {advice}"
