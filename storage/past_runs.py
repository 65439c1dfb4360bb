"""What a report reads beside one manifest. Each function names what is damaged in `damaged`, and goes on."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.history.trends import ModelPoint, Night, sampled
from assay.fidelity.results import Run, Status
from assay.storage.fleets import Fleet
from assay.storage.ledger import read_decisions
from assay.storage.metrics_reading import read_worst_sqnr
from assay.storage.run_keys import fleet_key_in, is_run_id, manifest_key
from assay.storage.runs import decode_manifest, read_run, run_ids
from assay.storage.store import Store

_READERS = 4


class _Regressed(Struct, frozen=True):
    model: str


class _Outline(Struct, frozen=True):
    """The part of a manifest that trends need. Skipping the rest is most of the saving."""

    run_id: str
    started_at: datetime
    runtime_version: str
    metrics: str
    models: list[ModelPoint]
    regressions: list[_Regressed] = []


def latest_readable(store: Store, candidates: Iterable[str], damaged: list[str]) -> tuple[Run, list[str]]:
    """The newest of those runs that can be read, and the ids of those that are newer."""
    unread, faults = [], []
    for run_id in sorted(set(candidates), reverse=True):
        try:
            run = read_run(store, run_id)
        except (DamagedError, NotFoundError) as error:
            is_gone = isinstance(error, NotFoundError)
            faults.append(f"{store.location}/{manifest_key(run_id)} is missing." if is_gone else str(error))
            unread += [run_id] if is_run_id(run_id) else []
        else:
            damaged += faults
            return run, unread
    if faults:
        raise DamagedError(f"{faults[0]} No other run can be read. Restore it, or run the nightly again.")
    return read_run(store), []


def read_nights(store: Store, run: Run, fleets: Iterable[Fleet], damaged: list[str]) -> list[Night]:
    """A sample of the runs of this run's fleet, oldest first, up to and with this one."""
    own = (run_id for fleet in fleets if run.run_id in fleet.run_ids for run_id in fleet.manifests)
    earlier = sorted(run_id for run_id in own if run_id < run.run_id)
    strays = [run_id for run_id in run_ids(store) if not is_run_id(run_id) and run_id != run.run_id]
    with ThreadPoolExecutor(_READERS) as pool:
        read = list(pool.map(partial(_night, store), [*strays, *sampled([*earlier, run.run_id])]))
    damaged += [fault for _, fault in read if fault]
    nights = [night for night, _ in read[len(strays) :] if night]
    accepted = defaultdict[str, set[str]](set)
    if any(night.regressed for night in nights):
        for _, decision in read_decisions(store, fleet_key_in(run.history), damaged):
            accepted[decision.acceptance.run_id].update(decision.acceptance.models)
    return [dataclasses.replace(one, accepted=one.regressed & accepted[one.run_id]) for one in nights]


def _night(store: Store, run_id: str) -> tuple[Night | None, str]:
    try:
        outline = decode_manifest(store, run_id, _Outline)
    except (DamagedError, NotFoundError) as error:
        return None, str(error)
    try:
        sqnr_db, fault = read_worst_sqnr(store, outline.metrics, run_id), ""
    except DamagedError as error:
        sqnr_db, fault = {}, str(error)
    regressed = frozenset(regression.model for regression in outline.regressions)
    night = Night(
        run_id,
        outline.started_at,
        outline.runtime_version,
        {point.model: _with_status(point, regressed) for point in outline.models},
        regressed,
        sqnr_db,
    )
    return night, fault


def _with_status(point: ModelPoint, regressed: frozenset[str]) -> ModelPoint:
    """Format 1 lacks the status `regressed`."""
    is_due = point.model in regressed and not point.status.is_bad
    return replace(point, status=Status.REGRESSED) if is_due else point
