"""Carry over the results that nothing has touched: those of the last run, and of one that was stopped."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressed import with_own_statuses
from assay.fidelity.results import ModelResult
from assay.fidelity.verdicts import Measurement
from assay.formats.neataptic.recognition import Content
from assay.storage.backends.base import Entry
from assay.storage.fleets import Fleet
from assay.storage.ledger import read_pointer
from assay.storage.metrics_reading import read_measurements
from assay.storage.runs import history_key, read_run
from assay.storage.store import Store
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.keys import published_stamps, result_stamp, setup_keys
from assay.tasks.cache.resume import Finished, read_progress
from assay.tasks.ingest.listing import Findings
from assay.tasks.records import FleetModel, Job, Outcome
from assay.text import is_storable


class _Stamp(Struct, frozen=True, array_like=True):
    stamp: str
    ran_at: datetime
    data_keys: tuple[str, ...]
    stored_files: tuple[tuple[str, int], ...]
    published: str
    """See `published_stamps`. Empty for an outcome of a run that was killed."""


class _Stamps(Struct, frozen=True):
    """What a run leaves for the next. Only the same code reads it, so its form is free to change."""

    environment: str
    models: dict[str, _Stamp] = {}
    contents: dict[str, Content] = {}
    archives: dict[str, tuple[list[FleetModel], list[str]]] = {}


@dataclass
class Reuse:
    job: Job
    environment: str
    findings: Findings = field(default_factory=Findings)
    """For `ingest` to consult and renew."""
    _finished: Mapping[str, Finished] = field(default_factory=dict)
    _stamps: Mapping[str, _Stamp] = field(default_factory=dict)
    _results: Mapping[str, ModelResult] = field(default_factory=dict)
    _measurements: Mapping[str, Sequence[Measurement]] = field(default_factory=dict)
    _kept: dict[str, _Stamp] = field(default_factory=dict)
    """Of the models that are carried over."""

    def recall(self, store: Store, fleet: Fleet | None) -> None:
        """What is damaged or gone is only work to do again."""
        if self.job.full or fleet is None:
            return
        self._finished = read_progress(store, fleet.key)
        if not fleet.run_ids:
            return
        with suppress(DamagedError, NotFoundError, UsageError, msgspec.DecodeError, UnicodeDecodeError):
            pointer = read_pointer(store, history_key(fleet.key, fleet.run_ids[-1]))
            stamps = msgspec.json.decode(store.read_blob(pointer.stamps or ""), type=_Stamps)
            if stamps.environment == self.environment:
                if self.findings == Findings():  # Once `ingest` has run, its own are the newer.
                    self.findings = Findings(stamps.contents, stamps.archives)
                run = with_own_statuses(read_run(store, fleet.run_ids[-1]))
                self._measurements = read_measurements(store, run.metrics, run.run_id)
                self._stamps, self._results = stamps.models, {one.model: one for one in run.models}

    def applied_to(
        self, models: list[FleetModel], listing: Mapping[str, Entry]
    ) -> tuple[list[FleetModel], dict[str, Outcome]]:
        """The models that must run, and the outcomes of the others by id."""
        keys = setup_keys(self.job, self.environment, models)
        models = [replace(model, cache_key=keys[model.id]) for model in models]
        whole = {model.id: self._with_data_files(model, listing) for model in models}
        carried = {}
        for model in whole.values():
            stamp = result_stamp(self.job.source, model, whole.get(model.baseline or ""), model.accepted)
            if outcome := self._reused(model, stamp) or self._resumed(model, stamp):
                carried[model.id] = outcome.noting(cached=True)
        spoiled = self._spoiled_in_store(carried)
        due = (whole.keys() - carried.keys()) | spoiled | self._without_their_blobs(carried)
        # Whose samples are whose is settled among all the peers of a folder, so they run together.
        places = {model.place for model in models if model.samples.are_shared and model.id in due}
        due |= {model.id for model in models if model.samples.are_shared and model.place in places}
        self._kept = {model: old for model, old in self._kept.items() if model not in due}
        checked = (
            self._with_table_checked(one) if self.job.full or one.id in spoiled else one for one in models
        )
        return [one for one in checked if one.id in due], {one: carried[one] for one in carried.keys() - due}

    def left_by(self, outcomes: list[Outcome], history: Mapping[str, Accepted]) -> bytes:
        """Stamped with the history as this run leaves it, since that is what the next one starts from."""
        fleet = {outcome.model.id: outcome.model for outcome in outcomes}
        kept = [one for one in outcomes if one.is_lasting and all(map(is_storable, one.model.data_keys))]
        published = {model: old.published for model, old in self._kept.items() if old.published}
        published |= published_stamps(
            self.job.sink, (one.result for one in kept if one.model.id not in published)
        )
        models = {}
        for outcome in kept:
            model = outcome.model
            stamp = result_stamp(
                self.job.source, model, fleet.get(model.baseline or ""), history.get(model.id)
            )
            ran_at = self._kept[model.id].ran_at if model.id in self._kept else self.job.started_at
            models[model.id] = _Stamp(
                stamp, ran_at, model.data_keys, outcome.stored_files, published[model.id]
            )
        archives = {key: found for key, found in self.findings.archives.items() if _encodes(found)}
        return msgspec.json.encode(
            _Stamps(self.environment, models, self.findings.contents, archives), order="deterministic"
        )

    def _with_data_files(self, model: FleetModel, listing: Mapping[str, Entry]) -> FleetModel:
        """With the external data that it had when it last ran, as the source has that now."""
        finished, last = self._finished.get(model.cache_key), self._stamps.get(model.id)
        if not (
            data_keys := finished.outcome.model.data_keys if finished else last.data_keys if last else ()
        ):
            return model
        data = (listing[key] for key in data_keys if key in listing and not model.archive)
        return replace(model, files=(*model.files, *data), data_keys=data_keys)

    def _reused(self, model: FleetModel, stamp: str) -> Outcome | None:
        old, result = self._stamps.get(model.id), self._results.get(model.id)
        if not (old and result and old.stamp == stamp and self._is_recent(old.ran_at)):
            return None
        self._kept[model.id] = old
        rows = tuple(self._measurements.get(model.id, ()))
        return Outcome(model, result, rows, is_judged=True, stored_files=old.stored_files)

    def _resumed(self, model: FleetModel, stamp: str) -> Outcome | None:
        old = self._finished.get(model.cache_key)
        if not (old and old.stamp == stamp and self._is_recent(old.ran_at)):
            return None
        self._kept[model.id] = _Stamp(stamp, old.ran_at, model.data_keys, old.outcome.stored_files, "")
        return old.outcome

    def _is_recent(self, ran_at: datetime) -> bool:
        return abs(self.job.started_at - ran_at) < timedelta(days=min(self.job.settings.reuse_days, 10**6))

    def _without_their_blobs(self, carried: Mapping[str, Outcome]) -> set[str]:
        """A file that is read from the store can be lost while the listing stays the same."""
        needs = {model: self._blobs_read_by(outcome) for model, outcome in carried.items()}
        wanted = {digest for need in needs.values() for digest in need}
        sizes = self.job.history.blob_sizes(wanted) if self.job.history and wanted else {}
        return {model for model, need in needs.items() if not need.items() <= sizes.items()}

    def _blobs_read_by(self, outcome: Outcome) -> dict[str, int]:
        entries = (outcome.model.archive,) if outcome.model.archive else outcome.model.files
        uploaded = entries if isinstance(self.job.source, UploadedTree) else ()
        return dict(outcome.stored_files) | {entry.version: entry.size for entry in uploaded}

    def _spoiled_in_store(self, carried: Mapping[str, Outcome]) -> set[str]:
        """The models whose files in the store were lost or cut. Running them again heals those."""
        reused = (outcome.result for model, outcome in carried.items() if self._kept[model].published)
        now = published_stamps(self.job.history, reused)
        return {model for model, stamp in now.items() if stamp != self._kept[model].published}

    def _with_table_checked(self, model: FleetModel) -> FleetModel:
        """A model's table of digests is made only once, unless the store has lost it."""
        if self.job.history and model.accepted and model.accepted.result.digests:
            try:
                self.job.history.read_blob(model.accepted.result.digests)
            except (DamagedError, NotFoundError):
                result = msgspec.structs.replace(model.accepted.result, digests=None)
                return replace(model, accepted=msgspec.structs.replace(model.accepted, result=result))
        return model


def _encodes(record: Any) -> bool:
    """A file's name need not be Unicode."""
    try:
        return bool(msgspec.json.encode(record))
    except UnicodeError:
        return False
