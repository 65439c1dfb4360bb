"""The ids of runs and the keys of fleets, and the names of the files that are called after them."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_RUN_ID = re.compile(r"\d{8}T\d{9}Z-[0-9a-f]{6}")


def new_run_id(started_at: datetime) -> str:
    """An id that sorts by time, and that two runs which start together do not share."""
    moment = started_at.astimezone(UTC)
    return f"{moment:%Y%m%dT%H%M%S}{moment.microsecond // 1000:03}Z-{os.urandom(3).hex()}"


def next_id(now: datetime, keys: Iterable[str]) -> str:
    """An id that sorts after those of the files at `keys`, whatever the clocks that named them said."""
    for last in sorted(filter(is_run_id, map(run_id_in, keys)), reverse=True):
        with suppress(ValueError, OverflowError):  # A stray file can have the form of an id, and no date.
            moment = datetime.strptime(last.partition("-")[0], "%Y%m%dT%H%M%S%f%z")
            return new_run_id(max(now, moment + timedelta(milliseconds=1)))
    return new_run_id(now)


def is_run_id(name: str) -> bool:
    return _RUN_ID.fullmatch(name) is not None


def manifest_key(run_id: str) -> str:
    return f"runs/{run_id}.json"


def history_key(fleet_key: str, run_id: str) -> str:
    return f"history/{fleet_key}/{run_id}.json"


def key_for(text: str) -> str:
    """The key of the fleet that began under this source or name."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fleet_key_in(key: str) -> str:
    """Of a file in `history/`, `acceptances/` or `progress/`."""
    return key.partition("/")[2].partition("/")[0]


def run_id_in(key: str) -> str:
    """Of a run's manifest, its metrics or its file in `history/`."""
    return key.rpartition("/")[2].rpartition(".")[0]
