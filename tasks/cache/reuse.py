"""Carry over the results that nothing has touched: those of the last run, and of one that was stopped."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import structs

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressions import with_own_status
from assay.fidelity.results import Measurement, ModelResult
from assay.shelf import Derived, Shelf
from assay.storage.backends.base import Entry
from assay.storage.fleets import Fleet
from assay.storage.ledger import Ledger, read_pointer
from assay.storage.metrics_reading import read_measurements, shelved_rows
from assay.storage.run_keys import history_key
from assay.storage.runs import read_in_parts
from assay.storage.store import Store
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.keys import Stamp, result_key, setup_keys, stamp_of
from assay.tasks.cache.published import ABSENT, Published
from assay.tasks.cache.resume import read_progress
from assay.tasks.cache.stamping import Stamping, Stamps
from assay.tasks.ingest.listing import Findings
from assay.tasks.records import FleetModel, Job, Outcome


@dataclass
class _Earlier:
    """By id, what the last run and any that was stopped since have left."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    results: Shelf[str, ModelResult] = field(default_factory=partial(Shelf.of_records, ModelResult))
    rows: Shelf[str, Sequence[Measurement]] = field(default_factory=shelved_rows)

    def keep(self, result: ModelResult) -> None:
        self.results[sys.intern(result.model)] = structs.replace(with_own_status(result), cached=True)


class Sorted(NamedTuple):
    due: list[FleetModel]
    """The models that must run."""
    accepted: Mapping[str, Accepted]
    """What those are held to."""
    carried: Mapping[str, Outcome]
    """The outcomes of the others."""


@dataclass
class Reuse:
    job: Job
    environment: str
    findings: Findings = field(default_factory=Findings)
    """For `ingest` to consult and renew."""
    _earlier: _Earlier = field(default_factory=_Earlier)

    def recall(self, store: Store, fleet: Fleet | None) -> None:
        """What is damaged or gone is only work to do again."""
        if self.job.full or fleet is None:
            return
        self._earlier = _Earlier()
        with suppress(
            DamagedError, NotFoundError, UsageError, msgspec.DecodeError, UnicodeError, RecursionError
        ):
            self._earlier = self._left_by_last_run(store, fleet) if fleet.run_ids else self._earlier
        for stamp, result, rows in read_progress(store, fleet.key, max(fleet.run_ids, default="")):
            self._earlier.keep(result)
            self._earlier.stamps[model := sys.intern(result.model)], self._earlier.rows[model] = stamp, rows

    def applied_to(self, models: list[FleetModel], listing: Mapping[str, Entry], ledger: Ledger) -> Sorted:
        """The `models` get their `cache_key` in place."""
        keys = setup_keys(self.job, self.environment, models)
        for place, model in enumerate(models):
            models[place] = replace(model, cache_key=keys.pop(model.id))
        whole = {model.id: self._with_data_files(model, listing) for model in models}
        untouched = [model for model in whole.values() if self._is_untouched(model, whole, ledger)]
        spoiled = self._spoiled_in_store(untouched)
        due = (whole.keys() - (one.id for one in untouched)) | spoiled | self._without_their_blobs(untouched)
        # Whose samples are whose is settled among all the peers of a folder, so they run together.
        places = {model.place for model in models if model.shares_samples and model.id in due}
        due |= {model.id for model in models if model.shares_samples and model.place in places}
        carried, earlier = {model.id: model for model in untouched if model.id not in due}, self._earlier
        earlier.stamps = {model: earlier.stamps[model] for model in carried}
        stored_files = {model: one.stored_files for model, one in earlier.stamps.items() if one.stored_files}

        def outcome_of(model: str) -> Outcome:
            result, rows = earlier.results[model], tuple(earlier.rows.get(model, ()))
            return Outcome(
                carried[model], result, rows, is_judged=True, stored_files=stored_files.get(model, ())
            )

        accepted = ledger.changed(self._without_lost_tables(due if self.job.full else spoiled, ledger)).models
        return Sorted([model for model in models if model.id in due], accepted, Derived(carried, outcome_of))

    def stamping(self, outcomes: Mapping[str, Outcome]) -> Stamping:
        return Stamping(self.job, self.environment, self.findings, self._earlier.stamps, outcomes)

    def _left_by_last_run(self, store: Store, fleet: Fleet) -> _Earlier:
        run_id, earlier = fleet.run_ids[-1], _Earlier()
        pointer = read_pointer(store, history_key(fleet.key, run_id))
        stamps = msgspec.json.decode(store.read_blob(pointer.stamps or ""), type=Stamps)
        if stamps.environment != self.environment:
            return earlier
        if self.findings == Findings():  # Once `ingest` has run, its own are the newer.
            self.findings = Findings(stamps.contents, stamps.archives)
        if (run := read_in_parts(store, run_id, earlier.keep)).run_id != run_id:
            return _Earlier()
        earlier.rows = read_measurements(store, run.metrics, run_id)
        earlier.stamps = {model: stamps.models[model] for model in earlier.results if model in stamps.models}
        return earlier

    def _with_data_files(self, model: FleetModel, listing: Mapping[str, Entry]) -> FleetModel:
        """With the external data that it had when it last ran, as the source has that now."""
        if not ((old := self._earlier.stamps.get(model.id)) and (data_keys := old.data_keys)):
            return model
        data = (listing[key] for key in data_keys if key in listing and not model.archive)
        return replace(model, files=(*model.files, *data), data_keys=data_keys)

    def _is_untouched(self, model: FleetModel, fleet: Mapping[str, FleetModel], ledger: Ledger) -> bool:
        old, days = self._earlier.stamps.get(model.id), min(self.job.settings.reuse_days, 10**6)
        if old is None or abs(self.job.started_at - old.ran_at) >= timedelta(days=days):
            return False
        baseline = fleet.get(model.baseline or "")
        return old.key == result_key(self.job.source, model, baseline, ledger.models.get(model.id))

    def _without_their_blobs(self, models: Sequence[FleetModel]) -> set[str]:
        """A file that is read from the store can be lost while the listing stays the same."""
        wanted = {digest for model in models for digest in self._blobs_read_by(model)}
        if not wanted:
            return set()
        sizes = self.job.history.blob_sizes(wanted) if self.job.history else {}
        return {model.id for model in models if not self._blobs_read_by(model).items() <= sizes.items()}

    def _blobs_read_by(self, model: FleetModel) -> dict[str, int]:
        entries = (model.archive,) if model.archive else (*model.files, *model.candidates)
        uploaded = entries if isinstance(self.job.source, UploadedTree) else ()
        stored = self._earlier.stamps[model.id].stored_files
        return dict(stored) | {entry.version: entry.size for entry in uploaded}

    def _spoiled_in_store(self, models: Iterable[FleetModel]) -> set[str]:
        """The models whose files in the store were lost or cut. Running them again heals those."""
        published, stamps = Published(), self._earlier.stamps
        for model in models:
            published.add(model.id, self._earlier.results[model.id])
        return {
            model
            for model, sizes in (published.sizes_in(self.job.history) if self.job.history else ())
            if (stamp_of(sizes) != then if (then := stamps[model].published) else ABSENT in sizes)
        }

    def _without_lost_tables(self, models: Iterable[str], ledger: Ledger) -> dict[str, Accepted]:
        """A model's table of digests is made only once, unless the store has lost it."""
        lost = {}
        for model in models:
            if self.job.history and (accepted := ledger.models.get(model)) and accepted.result.digests:
                try:
                    self.job.history.read_blob(accepted.result.digests)
                except (DamagedError, NotFoundError):
                    lost[model] = structs.replace(
                        accepted, result=structs.replace(accepted.result, digests=None)
                    )
        return lost
