"""Which records of a store have had their time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, UsageError
from assay.storage.backend import Entry
from assay.storage.disk import shown
from assay.storage.manifests import TAGS, UPLOADS
from assay.storage.references import PROGRESS, Inventory, folder_of, stem_of
from assay.storage.runs import is_run_id
from assay.storage.store import Store

Head = TypeVar("Head")

_HOUR_S = 3600
_DAY_S = 24 * _HOUR_S


@dataclass(frozen=True, kw_only=True)
class Retention:
    keep_days: float | None
    keep_runs: int | None
    keep_upload_days: float | None
    grace_hours: float

    def __post_init__(self) -> None:
        for name, number in vars(self).items():
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more, not {number}.")

    def is_past_grace(self, modified: float, now: float) -> bool:
        return not self.grace_hours or now - modified > self.grace_hours * _HOUR_S


class _Run(Struct):
    source: str
    started_at: datetime


class _Written(Struct):
    written_at: datetime


def expired_files(
    store: Store, inventory: Inventory, retention: Retention, now: float, read: Callable[[str], bytes]
) -> list[Entry]:
    """Runs come first, so that no run is ever left without its history or its metrics."""

    def decoded(key: str, form: type[Head]) -> Head:
        try:
            return msgspec.json.decode(read(key), type=form)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DamagedError(f"{shown(store.location)}/{shown(key)} is damaged: {error}.") from None

    def is_older(moment: float, days: float | None) -> bool:
        return days is not None and (not days or now - moment > days * _DAY_S)

    def under(folder: str) -> list[Entry]:
        return [entry for entry in inventory.records if folder_of(entry.key) == folder]

    # A file that is not named for a run is someone else's, and stays.
    runs = {stem_of(entry.key): entry for entry in under("runs") if is_run_id(stem_of(entry.key))}
    # A source's newest history counts only while its run exists.
    newest = _last_of_each_folder([entry for entry in under("history") if stem_of(entry.key) in runs])
    last_runs = {key.split("/")[1]: stem_of(key) for key in newest}
    kept = {stem_of(key) for key in newest}
    if retention.keep_days is None and retention.keep_runs is None:
        kept |= runs.keys()
    else:
        newer: dict[str, int] = {}
        for run_id in sorted(runs, reverse=True):
            run = decoded(runs[run_id].key, _Run)
            newer[run.source] = rank = newer.get(run.source, -1) + 1
            is_recent = retention.keep_days is not None and not is_older(
                run.started_at.timestamp(), retention.keep_days
            )
            kept |= {run_id} if is_recent or rank < max(1, retention.keep_runs or 0) else set()

    expired = [entry for run_id, entry in runs.items() if run_id not in kept]
    for entry in (*under("history"), *inventory.metrics.values()):
        run_id = stem_of(entry.key)
        is_orphan = is_run_id(run_id) and retention.is_past_grace(entry.modified, now)
        if run_id not in kept and (run_id in runs or is_orphan):
            expired.append(entry)
    for entry in under(PROGRESS):
        _, source, run_id, *_ = [*entry.key.split("/"), "", ""]
        is_overtaken = "0" <= run_id <= last_runs.get(source, "")
        is_spent = is_overtaken or is_older(entry.modified, retention.keep_days)
        expired += [entry] if is_spent and retention.is_past_grace(entry.modified, now) else []
    if retention.keep_upload_days is not None:
        current = _last_of_each_folder(under(TAGS))
        for entry in (*under(UPLOADS), *(tag for tag in under(TAGS) if tag.key not in current)):
            if is_older(decoded(entry.key, _Written).written_at.timestamp(), retention.keep_upload_days):
                expired.append(entry)
    return expired


def _last_of_each_folder(entries: list[Entry]) -> set[str]:
    """Of those named by a run id or a number. A stray `notes.json` must not take the last place."""
    named = (entry for entry in entries if stem_of(entry.key)[:1].isdecimal())
    return set({entry.key.rpartition("/")[0]: entry.key for entry in named}.values())
