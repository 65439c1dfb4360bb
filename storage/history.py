"""Read a fleet's accepted results, or rebuild them from what is left of the store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.history.regressions import judge_history, with_own_statuses
from assay.fidelity.history.twins import identity_of
from assay.fidelity.results import Run
from assay.storage.fleets import Fleet, list_fleets
from assay.storage.ledger import (
    Decision,
    Ledger,
    ledger_left_by,
    read_decisions,
    read_ledger,
    read_pointer,
    with_decision,
    write_pointer,
)
from assay.storage.run_keys import history_key
from assay.storage.runs import read_run
from assay.storage.store import Store
from assay.text import some

_START_AFRESH = "Restore the store from a backup. To start afresh on purpose, give a new name with --fleet."


@dataclass
class History:
    fleet: Fleet
    ledger: Ledger = field(default_factory=Ledger)
    """As the fleet's last run left it, with later acceptances."""
    warnings: list[str] = field(default_factory=list)
    unpointed: set[str] = field(default_factory=set)
    """The runs whose file in `history/` is damaged or missing."""


def read_history(store: Store, fleet: Fleet) -> History:
    """Raises `DamagedError` rather than give an old or partial ledger, which could pass a broken model."""
    history = History(fleet, unpointed=set(fleet.manifests - fleet.pointers))
    to_replay, faults = list[str](), list[str]()
    for run_id in reversed(fleet.run_ids):
        if ledger := _ledger_after(store, history, run_id, faults):
            history.ledger = ledger
            break
        to_replay.insert(0, run_id)
    decisions = [*read_decisions(store, fleet.key, history.warnings, skip=history.ledger.acceptances)]
    if lost := _replay(store, history, to_replay, decisions):
        raise DamagedError(
            f"The accepted results of the fleet {fleet.name} are lost. {faults[0]} "
            f"The runs that are left cannot rebuild them for {lost}. {_START_AFRESH}"
        )
    if faults:
        history.warnings.append(f"{faults[0]} The accepted results were rebuilt from the runs' manifests.")
    for key, decision in decisions:
        if key not in history.ledger.acceptances:
            history.ledger = with_decision(history.ledger, key, decision)
    return history


def every_ledger(store: Store) -> Iterator[Ledger]:
    """Of the fleets whose accepted results can be read."""
    for fleet in list_fleets(store):
        with suppress(DamagedError):
            yield read_history(store, fleet).ledger


def restore_pointers(store: Store, history: History, *, reread: bool) -> None:
    """Write again the files of `history/` that a manifest can stand in for. `reread` checks old ones too."""
    for run_id in history.fleet.pointers if reread else ():
        try:
            read_pointer(store, history_key(history.fleet.key, run_id))
        except DamagedError:
            history.unpointed.add(run_id)
    for run_id in sorted(history.unpointed):
        with suppress(DamagedError, NotFoundError):
            write_pointer(store, read_run(store, run_id))


def _ledger_after(store: Store, history: History, run_id: str, faults: list[str]) -> Ledger | None:
    """By the run's file in `history/`, or else by its manifest."""
    key = history_key(history.fleet.key, run_id)
    try:
        pointer = read_pointer(store, key)
    except DamagedError as error:
        faults.append(str(error))
        history.unpointed.add(run_id)
        with suppress(DamagedError, NotFoundError):
            return ledger_left_by(store, read_run(store, run_id))
        return None
    try:
        ledger = read_ledger(store, pointer.ledger, key)
    except DamagedError as error:
        faults.append(str(error))
        return None
    if pointer.fleet is None:
        ledger = _completed(store, run_id, ledger)
    was_stopped = run_id not in history.fleet.manifests and history.fleet.manifests
    return _without_news_of(run_id, ledger) if was_stopped else ledger


def _completed(store: Store, run_id: str, ledger: Ledger) -> Ledger:
    """A ledger of format 1 lacks failures, later samples and outputs with NaN. Its manifest has them."""
    try:
        run = with_own_statuses(read_run(store, run_id))
    except (DamagedError, NotFoundError):
        return ledger
    again, models = judge_history(ledger.models, run_id, run.models)[0], {}
    for result in (one for one in run.models if one.model in ledger.models):
        old, new = ledger.models[result.model], again[result.model]
        # Format 1 only warned of a model that changed along with its private inputs.
        is_vouched_for = result.provenance.model in (old.result.provenance.model, old.last_good.model)
        models[result.model] = new if is_vouched_for else replace(old, failures=new.failures)
    return ledger.changed(models)


def _without_news_of(run_id: str, ledger: Ledger) -> Ledger:
    """A run that never got its manifest told nobody of its new regressions, so they are still new."""
    news = (pair for pair in ledger.models.items() if pair[1].regressed and pair[1].regressed[1] == run_id)
    return ledger.changed({model: replace(one, regressed=None) for model, one in news})


def _replay(store: Store, history: History, run_ids: list[str], decisions: list[tuple[str, Decision]]) -> str:
    """Judge those runs again, from their manifests. Returns the models that this cannot restore, if any."""
    lost: set[str] = set()
    for run_id in run_ids:
        try:
            run = with_own_statuses(read_run(store, run_id))
        except (DamagedError, NotFoundError):
            if run_id == run_ids[-1]:  # Only the last run can tell of every model.
                return "any model"
            continue
        for key, decision in decisions:
            if decision.acceptance.run_id < run_id and key not in history.ledger.acceptances:
                history.ledger = with_decision(history.ledger, key, decision)
        history.ledger, lost = _after(history.ledger, run)
    for key, decision in decisions:
        if key not in history.ledger.acceptances:
            lost -= decision.accepted.keys()
    return some(sorted(lost))


def _after(ledger: Ledger, run: Run) -> tuple[Ledger, set[str]]:
    """Also the models that the run held to an accepted result which this ledger lacks."""
    models, found = judge_history(ledger.models, run.run_id, run.models)
    lost = {one.model for one in run.regressions} - {one.model for one in found}
    for result in run.models:
        known = ledger.models[result.model].result.examples if result.model in ledger.models else ()
        replayed = {identity_of(one, result) for one in result.replays}
        is_unknown = result.outside_fault and run.previous_run and result.model not in ledger.models
        if is_unknown or replayed - {identity_of(one, result) for one in known}:
            lost.add(result.model)
    return ledger.changed(models | dict.fromkeys(lost)), lost
