"""Which records of a store have had their time."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TypeVar

from msgspec import Struct

from assay.errors import DamagedError, UsageError
from assay.storage.backends.base import Entry
from assay.storage.fleets import Fleet, fleet_called
from assay.storage.ledger import Decision, read_ledger
from assay.storage.manifests import TAGS, UPLOADS
from assay.storage.references import PROGRESS, Inventory, folder_of
from assay.storage.revisions import number_in
from assay.storage.run_keys import fleet_key_in, history_key, is_run_id, manifest_key, run_id_in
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
    """What retention needs of a record. Each kind of record has one of these."""

    ledger: str | None = None
    workload: str | None = None
    upload: str | None = None


class _Run(Struct):
    started_at: datetime


class _Written(Struct):
    written_at: datetime


def dropped_fleets(store: Store, fleets: list[Fleet], patterns: Iterable[str]) -> list[Fleet]:
    """A glob that matches several spares the one that ran last, which is where a moving fleet lives on."""
    dropped = []
    for pattern in patterns:
        matched = [fleet for fleet in fleets if fnmatchcase(fleet.name, pattern)]
        if not matched or any(fleet.name == pattern for fleet in fleets):
            matched = [fleet_called(store, fleets, pattern)]
        dropped += matched[1:] or matched
    return dropped


@dataclass(frozen=True)
class Expiry:
    store: Store
    inventory: Inventory
    retention: Retention
    fleets: list[Fleet]
    dropped: list[Fleet]
    now: float
    give_way: Callable[[], None]

    def files(self) -> list[Entry]:
        """The records and the metrics to remove."""
        runs = {run_id_in(entry.key): entry for entry in self._of_runs("runs")}
        gone = {run_id for fleet in self.dropped for run_id in fleet.run_ids}
        kept = runs.keys() - {run_id for fleet in self.fleets for run_id in fleet.run_ids}
        for fleet in self.fleets:
            if fleet not in self.dropped:
                kept.update(self._kept_runs(sorted(fleet.manifests & runs.keys()), runs))
                kept.update(self._run_of_last_ledger(fleet))
        expired = [entry for run_id, entry in runs.items() if run_id not in kept]
        for entry in (*self._of_runs("history"), *self.inventory.metrics.values()):
            run_id = run_id_in(entry.key)
            is_orphan = is_run_id(run_id) and self.retention.is_past_grace(entry.modified, self.now)
            if run_id not in kept and (run_id in runs or run_id in gone or is_orphan):
                expired.append(entry)
        keys = {fleet.key for fleet in self.dropped}
        expired += (entry for entry in self._under("acceptances") if fleet_key_in(entry.key) in keys)
        expired += filter(self._is_spent, self._under(PROGRESS))
        return expired + self._uploads()

    def revisions(self) -> list[Entry]:
        """Those that are to let go of their files."""
        if self.retention.keep_revisions is None:
            return []
        by_name = defaultdict[str, list[Entry]](list)
        for entry in self._under("revisions"):
            by_name[entry.key.rpartition("/")[0]].append(entry)
        most, expired = self.retention.keep_revisions, []
        for entries in (entries for entries in by_name.values() if len(entries) > most):
            holding = [entry for entry in entries if self._decoded(entry.key, _Head).workload]
            holding.sort(key=lambda one: (number_in(one.key), one.modified), reverse=True)
            expired += holding[most:]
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

    def _run_of_last_ledger(self, fleet: Fleet) -> list[str]:
        """The run that left the fleet's accepted results as they are now. Its manifest may be gone."""
        for run_id in reversed(fleet.run_ids):
            key = history_key(fleet.key, run_id) if run_id in fleet.pointers else manifest_key(run_id)
            if run_id in fleet.pointers | fleet.manifests and self._decoded(key, _Head).ledger:
                return [run_id]
            if run_id not in fleet.pointers:
                raise DamagedError(
                    f"history/ has lost the run {run_id} of the fleet {fleet.name}. Run its nightly, which "
                    "rebuilds what it can; or give the fleet up, with --drop-fleet."
                )
        return []

    def _is_spent(self, progress: Entry) -> bool:
        _, key, run_id, *_ = [*progress.key.split("/"), "", ""]
        own = [fleet for fleet in self.fleets if fleet.key == key and run_id]
        is_overtaken = any(
            fleet in self.dropped or run_id <= max(fleet.manifests, default="") for fleet in own
        )
        is_spent = is_overtaken or self._is_older(progress.modified, self.retention.keep_days)
        return is_spent and self.retention.is_past_grace(progress.modified, self.now)

    def _uploads(self) -> list[Entry]:
        """What each tag means now stays, with the record of the upload that moved it there."""
        if (days := self.retention.keep_upload_days) is None:
            return []
        tags = self.inventory.current_tags()
        kept = {*tags, *(self._decoded(key, _Head).upload for key in tags)}
        return [
            entry
            for entry in (*self._under(UPLOADS), *self._under(TAGS))
            if entry.key not in kept
            and self._is_older(self._decoded(entry.key, _Written).written_at.timestamp(), days)
        ]

    def _decoded(self, key: str, form: type[Head]) -> Head:
        self.give_way()
        return self.store.read_record(key, form)

    def _is_older(self, moment: float, days: float | None) -> bool:
        return days is not None and (not days or self.now - moment > days * _DAY_S)

    def _under(self, folder: str) -> list[Entry]:
        return [entry for entry in self.inventory.records if folder_of(entry.key) == folder]

    def _of_runs(self, folder: str) -> list[Entry]:
        """A file that is not named for a run is someone else's, and stays."""
        return [entry for entry in self._under(folder) if is_run_id(run_id_in(entry.key))]
