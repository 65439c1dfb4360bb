"""Carry over the results that nothing has touched: those of the last run, and of one that was stopped."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressions import with_own_statuses
from assay.formats.neataptic.recognition import Content
from assay.storage.backends.base import Entry
from assay.storage.fleets import Fleet
from assay.storage.ledger import read_pointer
from assay.storage.metrics_reading import read_measurements
from assay.storage.runs import history_key, read_run
from assay.storage.store import Store
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.keys import Stamp, published_sizes, result_key, setup_keys, stamp_for, stamp_of
from assay.tasks.cache.resume import Finished, read_progress
from assay.tasks.ingest.listing import Findings
from assay.tasks.records import FleetModel, Job, Outcome
from assay.text import is_storable


class _Stamps(Struct, frozen=True):
    """What a run leaves for the next. Only the same code reads it, so its form is free to change."""

    environment: str
    models: dict[str, Stamp] = {}
    contents: dict[str, Content] = {}
    archives: dict[str, tuple[list[FleetModel], list[str]]] = {}


@dataclass
class Reuse:
    job: Job
    environment: str
    findings: Findings = field(default_factory=Findings)
    """For `ingest` to consult and renew."""
    _earlier: dict[str, Finished] = field(default_factory=dict)
    """By id, what the last run and any that was stopped since have left. Then only what is carried over."""

    def recall(self, store: Store, fleet: Fleet | None) -> None:
        """What is damaged or gone is only work to do again."""
        if self.job.full or fleet is None:
            return
        self._earlier = {}
        with suppress(DamagedError, NotFoundError, UsageError, msgspec.DecodeError, UnicodeDecodeError):
            self._earlier = self._left_by_last_run(store, fleet) if fleet.run_ids else {}
        self._earlier |= read_progress(store, fleet.key, max(fleet.run_ids, default=""))

    def applied_to(
        self, models: list[FleetModel], listing: Mapping[str, Entry]
    ) -> tuple[list[FleetModel], dict[str, Outcome]]:
        """The models that must run, and the outcomes of the others by id."""
        keys = setup_keys(self.job, self.environment, models)
        models = [replace(model, cache_key=keys[model.id]) for model in models]
        whole = {model.id: self._with_data_files(model, listing) for model in models}
        carried = {model.id: outcome for model in whole.values() if (outcome := self._carried(model, whole))}
        spoiled = self._spoiled_in_store(carried)
        due = (whole.keys() - carried.keys()) | spoiled | self._without_their_blobs(carried)
        # Whose samples are whose is settled among all the peers of a folder, so they run together.
        places = {model.place for model in models if model.shares_samples and model.id in due}
        due |= {model.id for model in models if model.shares_samples and model.place in places}
        self._earlier = {model: self._earlier[model] for model in carried.keys() - due}
        doubted = due if self.job.full else spoiled
        models = [
            self._with_table_checked(one) if one.id in doubted else one for one in models if one.id in due
        ]
        return models, {model: carried[model] for model in self._earlier}

    def left_by(self, outcomes: list[Outcome], history: Mapping[str, Accepted]) -> bytes:
        """Stamped with the history as this run leaves it, since that is what the next one starts from."""
        fleet = {outcome.model.id: outcome.model for outcome in outcomes}
        kept = [one for one in outcomes if one.is_lasting and all(map(is_storable, one.model.data_keys))]
        published = {
            model: old.stamp.published for model, old in self._earlier.items() if old.stamp.published
        }
        new = (outcome.result for outcome in kept if outcome.model.id not in published)
        published |= {model: stamp_of(sizes) for model, sizes in published_sizes(self.job.sink, new).items()}
        models = {}
        for outcome in kept:
            model, old = outcome.model, self._earlier.get(outcome.model.id)
            stamp = stamp_for(self.job, outcome, fleet.get(model.baseline or ""), history.get(model.id))
            ran_at = old.stamp.ran_at if old else stamp.ran_at
            models[model.id] = msgspec.structs.replace(stamp, ran_at=ran_at, published=published[model.id])
        archives = {key: found for key, found in self.findings.archives.items() if _encodes(found)}
        return msgspec.json.encode(
            _Stamps(self.environment, models, self.findings.contents, archives), order="deterministic"
        )

    def _left_by_last_run(self, store: Store, fleet: Fleet) -> dict[str, Finished]:
        pointer = read_pointer(store, history_key(fleet.key, fleet.run_ids[-1]))
        stamps = msgspec.json.decode(store.read_blob(pointer.stamps or ""), type=_Stamps)
        if stamps.environment != self.environment:
            return {}
        if self.findings == Findings():  # Once `ingest` has run, its own are the newer.
            self.findings = Findings(stamps.contents, stamps.archives)
        run = with_own_statuses(read_run(store, fleet.run_ids[-1]))
        rows = read_measurements(store, run.metrics, run.run_id)
        results = (result for result in run.models if result.model in stamps.models)
        return {
            one.model: Finished(stamps.models[one.model], one, rows.get(one.model, [])) for one in results
        }

    def _with_data_files(self, model: FleetModel, listing: Mapping[str, Entry]) -> FleetModel:
        """With the external data that it had when it last ran, as the source has that now."""
        if not ((old := self._earlier.get(model.id)) and (data_keys := old.stamp.data_keys)):
            return model
        data = (listing[key] for key in data_keys if key in listing and not model.archive)
        return replace(model, files=(*model.files, *data), data_keys=data_keys)

    def _carried(self, model: FleetModel, fleet: Mapping[str, FleetModel]) -> Outcome | None:
        old, days = self._earlier.get(model.id), min(self.job.settings.reuse_days, 10**6)
        if old is None or abs(self.job.started_at - old.stamp.ran_at) >= timedelta(days=days):
            return None
        baseline = fleet.get(model.baseline or "")
        if old.stamp.key != result_key(self.job.source, model, baseline, model.accepted):
            return None
        result = msgspec.structs.replace(old.result, cached=True)
        return Outcome(model, result, tuple(old.rows), is_judged=True, stored_files=old.stamp.stored_files)

    def _without_their_blobs(self, carried: Mapping[str, Outcome]) -> set[str]:
        """A file that is read from the store can be lost while the listing stays the same."""
        needs = {model: self._blobs_read_by(outcome) for model, outcome in carried.items()}
        wanted = {digest for need in needs.values() for digest in need}
        sizes = self.job.history.blob_sizes(wanted) if self.job.history and wanted else {}
        return {model for model, need in needs.items() if not need.items() <= sizes.items()}

    def _blobs_read_by(self, outcome: Outcome) -> dict[str, int]:
        model = outcome.model
        entries = (model.archive,) if model.archive else (*model.files, *model.candidates)
        uploaded = entries if isinstance(self.job.source, UploadedTree) else ()
        return dict(outcome.stored_files) | {entry.version: entry.size for entry in uploaded}

    def _spoiled_in_store(self, carried: Mapping[str, Outcome]) -> set[str]:
        """The models whose files in the store were lost or cut. Running them again heals those."""
        then = {model: self._earlier[model].stamp.published for model in carried}
        now = published_sizes(self.job.history, (outcome.result for outcome in carried.values()))
        return {one for one in now if (stamp_of(now[one]) != then[one] if then[one] else None in now[one])}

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
