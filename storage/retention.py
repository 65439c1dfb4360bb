"""Which records of a store have had their time."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, UsageError
from assay.storage.backend import Entry
from assay.storage.disk import shown
from assay.storage.fleets import fleets_called, list_fleets
from assay.storage.ledger import Decision, read_ledger
from assay.storage.manifests import TAGS, UPLOADS
from assay.storage.references import PROGRESS, Inventory, folder_of
from assay.storage.revisions import number_in
from assay.storage.runs import fleet_key_in, is_run_id, key_for, manifest_key, run_id_in
from assay.storage.store import Store

Head = TypeVar("Head")

_HOUR_S = 3600
_DAY_S = 24 * _HOUR_S


@dataclass(frozen=True, kw_only=True)
class Retention:
    keep_days: float | None
    keep_runs: int | None
    keep_upload_days: float | None
    keep_revisions: int | None
    grace_hours: float
    drop_fleets: tuple[str, ...]

    def __post_init__(self) -> None:
        for name, number in vars(self).items():
            if isinstance(number, int | float) and not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more, not {number}.")

    def is_past_grace(self, modified: float, now: float) -> bool:
        return not self.grace_hours or now - modified > self.grace_hours * _HOUR_S


class _Head(Struct):
    """What retention needs of a record. A file of `history/`, a revision and a tag each have one part."""

    ledger: str | None = None
    workload: str | None = None
    upload: str | None = None


class _Run(Struct):
    source: str
    started_at: datetime
    history: str = ""
    ledger: str | None = None


class _Written(Struct):
    written_at: datetime


def dropped_fleets(store: Store, retention: Retention) -> dict[str, set[str]]:
    """The ids of their runs, by key."""
    fleets = list_fleets(store) if retention.drop_fleets else []
    called = (fleets_called(store, fleets, name) for name in retention.drop_fleets)
    return {fleet.key: set(fleet.run_ids) for some in called for fleet in some}


@dataclass(frozen=True)
class Expiry:
    store: Store
    inventory: Inventory
    retention: Retention
    dropped: dict[str, set[str]]
    now: float
    read: Callable[[str], bytes]

    def files(self) -> list[Entry]:
        """The records and the metrics to remove."""
        dropped = self.dropped
        pointers = [entry for entry in self._of_runs("history") if fleet_key_in(entry.key) not in dropped]
        gone = set[str]().union(*dropped.values())
        runs = {run_id_in(entry.key): entry for entry in self._of_runs("runs")}
        by_fleet = self._runs_by_fleet({key: run for key, run in runs.items() if key not in gone}, pointers)
        kept = {run_id for ids in by_fleet.values() for run_id in self._kept_runs(ids, runs)}
        kept |= self._last_ledgers(pointers, by_fleet)
        expired = [entry for run_id, entry in runs.items() if run_id not in kept]
        for entry in (*self._of_runs("history"), *self.inventory.metrics.values()):
            run_id = run_id_in(entry.key)
            is_orphan = is_run_id(run_id) and self.retention.is_past_grace(entry.modified, self.now)
            if run_id not in kept and (run_id in runs or run_id in gone or is_orphan):
                expired.append(entry)
        expired += (entry for entry in self._under("acceptances") if fleet_key_in(entry.key) in dropped)
        last_runs = {key: ids[-1] for key, ids in by_fleet.items()}
        expired += (entry for entry in self._under(PROGRESS) if self._is_spent(entry, last_runs))
        return expired + self._uploads()

    def revisions(self) -> list[Entry]:
        """Those that are to let go of their files. The newest of each name never does."""
        if self.retention.keep_revisions is None:
            return []
        by_name = defaultdict[str, list[Entry]](list)
        for entry in self._under("revisions"):
            by_name[entry.key.rpartition("/")[0]].append(entry)
        most, expired = max(1, self.retention.keep_revisions), []
        for entries in (entries for entries in by_name.values() if len(entries) > most):
            holding = [entry for entry in entries if self._decoded(entry.key, _Head).workload]
            expired += sorted(holding, key=lambda entry: (number_in(entry.key), entry.modified))[:-most]
        return expired

    def acceptances(self, expired: Collection[str]) -> list[Entry]:
        """Those that are to let go of their results: their run is gone, and the ledger has taken them in."""
        if self.retention.keep_revisions is None:
            return []
        runs = {entry.key for entry in self._of_runs("runs") if entry.key not in expired}
        last = {fleet_key_in(one.key): one.key for one in self._of_runs("history") if one.key not in expired}
        ledgers = (read_ledger(self.store, self._decoded(key, _Head).ledger, key) for key in last.values())
        taken = {key for ledger in ledgers for key in ledger.acceptances}
        return [
            entry
            for entry in self._under("acceptances")
            if entry.key in taken
            and (decision := self._decoded(entry.key, Decision)).accepted
            and manifest_key(decision.acceptance.run_id) not in runs
        ]

    def _runs_by_fleet(self, runs: dict[str, Entry], pointers: list[Entry]) -> dict[str, list[str]]:
        """Oldest first."""
        fleet_of = {run_id_in(entry.key): fleet_key_in(entry.key) for entry in pointers}
        by_fleet, without_ledger = defaultdict[str, list[str]](list), set()
        for run_id in sorted(runs):
            if run_id not in fleet_of:
                run = self._decoded(runs[run_id].key, _Run)
                fleet_of[run_id] = fleet_key_in(run.history) or key_for(run.source)
                without_ledger |= set() if run.ledger else {run_id}
            by_fleet[fleet_of[run_id]].append(run_id)
        for run_id in without_ledger.intersection(ids[-1] for ids in by_fleet.values()):
            raise DamagedError(f"history/ has lost the run {run_id}. Run its nightly, which rebuilds it.")
        return by_fleet

    def _kept_runs(self, run_ids: list[str], runs: dict[str, Entry]) -> list[str]:
        days, most = self.retention.keep_days, self.retention.keep_runs
        if days is None and most is None:
            return run_ids

        def is_recent(entry: Entry) -> bool:
            # No run began after its manifest was written, whatever its machine's clock said.
            started = min(self._decoded(entry.key, _Run).started_at.timestamp(), entry.modified)
            return not self._is_older(started, days)

        recent = [] if days is None else [run_id for run_id in run_ids if is_recent(runs[run_id])]
        return recent + run_ids[-max(1, most or 0) :]

    def _last_ledgers(self, pointers: list[Entry], by_fleet: dict[str, list[str]]) -> set[str]:
        """The runs whose manifest is gone, and that left their fleet's accepted results as they are now."""
        last = {}
        for entry in pointers:
            key, run_id = fleet_key_in(entry.key), run_id_in(entry.key)
            if run_id > max(by_fleet.get(key, [""])) and self._decoded(entry.key, _Head).ledger:
                last[key] = run_id
        return set(last.values())

    def _is_spent(self, progress: Entry, last_runs: dict[str, str]) -> bool:
        _, key, run_id, *_ = [*progress.key.split("/"), "", ""]
        is_overtaken = "0" <= run_id <= last_runs.get(key, "") or key in self.dropped
        is_spent = is_overtaken or self._is_older(progress.modified, self.retention.keep_days)
        return is_spent and self.retention.is_past_grace(progress.modified, self.now)

    def _uploads(self) -> list[Entry]:
        """What each tag means now stays, with the record of the upload that moved it there."""
        if (days := self.retention.keep_upload_days) is None:
            return []
        kept: set[str | None] = {*self.inventory.current_tags()}
        kept |= {self._decoded(key, _Head).upload for key in self.inventory.current_tags()}
        return [
            entry
            for entry in (*self._under(UPLOADS), *self._under(TAGS))
            if entry.key not in kept
            and self._is_older(self._decoded(entry.key, _Written).written_at.timestamp(), days)
        ]

    def _decoded(self, key: str, form: type[Head]) -> Head:
        try:
            return msgspec.json.decode(self.read(key), type=form)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DamagedError(f"{shown(self.store.location)}/{shown(key)} is damaged: {error}.") from None

    def _is_older(self, moment: float, days: float | None) -> bool:
        return days is not None and (not days or self.now - moment > days * _DAY_S)

    def _under(self, folder: str) -> list[Entry]:
        return [entry for entry in self.inventory.records if folder_of(entry.key) == folder]

    def _of_runs(self, folder: str) -> list[Entry]:
        """A file that is not named for a run is someone else's, and stays."""
        return [entry for entry in self._under(folder) if is_run_id(run_id_in(entry.key))]
