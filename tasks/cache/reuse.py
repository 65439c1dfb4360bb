"""Carry over the results that nothing has touched: those of the last run, and of one that was stopped."""

from collections.abc import Callable, Mapping, Sequence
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
from assay.fidelity.verdicts import Measurement, Verdict
from assay.formats.neataptic.recognition import Content
from assay.storage.backends.base import Entry
from assay.storage.fleets import Fleet
from assay.storage.ledger import read_pointer
from assay.storage.metrics_reading import read_measurements
from assay.storage.runs import history_key, read_run
from assay.storage.store import Store
from assay.storage.uploaded_tree import UploadedTree
from assay.tasks.cache.keys import published_stamps, result_stamp, run_stamp, setup_stamps
from assay.tasks.cache.resume import read_progress
from assay.tasks.ingest.baselines import Baselines
from assay.tasks.ingest.listing import Findings
from assay.tasks.records import Case, Claim, Job
from assay.text import is_storable


class _Stamp(Struct, frozen=True, array_like=True):
    stamp: str
    ran_at: datetime
    data_keys: tuple[str, ...]
    stored_files: tuple[tuple[str, int], ...]
    published: str
    """See `published_stamps`."""


class _Stamps(Struct, frozen=True):
    """What a run leaves for the next. Only the same code reads it, so its form is free to change."""

    environment: str
    models: dict[str, _Stamp] = {}
    contents: dict[str, Content] = {}
    archives: dict[str, tuple[list[Case], list[str]]] = {}


@dataclass
class Reuse:
    job: Job
    environment: str
    findings: Findings = field(default_factory=Findings)
    """For `ingest` to consult and renew."""
    _executed: Mapping[str, Sequence[Case]] = field(default_factory=dict)
    _stamps: Mapping[str, _Stamp] = field(default_factory=dict)
    _results: Mapping[str, ModelResult] = field(default_factory=dict)
    _measurements: Mapping[str, Sequence[Measurement]] = field(default_factory=dict)

    def recall(self, store: Store, fleet: Fleet | None) -> None:
        """What is damaged or gone is only work to do again."""
        if self.job.full or fleet is None:
            return
        self._executed = read_progress(store, fleet.key)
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

    def applied_to(self, cases: list[Case], listing: Mapping[str, Entry]) -> list[Case]:
        setups = setup_stamps(self.job, self.environment, (case.found for case in cases))
        cases = [replace(case, setup=setups[case.found.id], ran_at=self.job.started_at) for case in cases]
        known = [
            replace(case, data_keys=old.data_keys) if (old := self._stamps.get(case.found.id)) else case
            for case in cases
        ]
        stamps = self._result_stamps(
            known, lambda case: listing, {case.found.id: case.accepted for case in cases}
        )
        carried = [
            self._reused(case, stamps[case.found.id], listing) or self._resumed(fresh, listing)
            for case, fresh in zip(known, cases, strict=True)
        ]
        carried = self._with_their_blobs(carried)
        spoiled = self._spoiled_in_store([case for case in carried if case and case.reused])
        carried = [None if case and case.found.id in spoiled else case for case in carried]
        cases = [
            self._with_table_checked(one) if self.job.full or one.found.id in spoiled else one
            for one in cases
        ]
        # Whose samples are whose is settled among all the peers of a folder, so they run together.
        unsettled = {
            case.found.place for case, old in zip(cases, carried, strict=True) if _contends(case) and not old
        }
        return [
            old if old and not (_contends(case) and case.found.place in unsettled) else case
            for case, old in zip(cases, carried, strict=True)
        ]

    def left_by(self, cases: list[Case], history: Mapping[str, Accepted]) -> bytes:
        """Stamped with the history as this run leaves it, since that is what the next one starts from."""
        stamps = self._result_stamps(cases, lambda case: case.entries, history)
        kept = {case.found.id: case for case in cases if _may_be_kept(case)}
        published = {model: self._stamps[model].published for model, case in kept.items() if case.reused}
        published |= published_stamps(
            self.job.store, (one.result() for one in kept.values() if not one.reused)
        )
        models = {
            model: _Stamp(stamps[model], case.ran_at, case.data_keys, case.stored_files, published[model])
            for model, case in kept.items()
            if case.ran_at
        }
        archives = {key: found for key, found in self.findings.archives.items() if _encodes(found)}
        return msgspec.json.encode(
            _Stamps(self.environment, models, self.findings.contents, archives), order="deterministic"
        )

    def _with_their_blobs(self, carried: list[Case | None]) -> list[Case | None]:
        """A file that is read from the store can be lost while the listing stays the same."""
        needs = [self._blobs_read_by(case) if case else {} for case in carried]
        wanted = {digest for need in needs for digest in need}
        sizes = self.job.store.blob_sizes(wanted) if self.job.store and wanted else {}
        return [
            case if need.items() <= sizes.items() else None for case, need in zip(carried, needs, strict=True)
        ]

    def _spoiled_in_store(self, reused: list[Case]) -> set[str]:
        """The models whose files in the store were lost or cut. Running them again heals those."""
        now = published_stamps(self.job.store, (case.result() for case in reused))
        return {model for model, stamp in now.items() if stamp != self._stamps[model].published}

    def _with_table_checked(self, case: Case) -> Case:
        """A model's table of digests is made only once, unless the store has lost it."""
        if self.job.store and case.accepted and case.accepted.result.digests:
            try:
                self.job.store.read_blob(case.accepted.result.digests)
            except (DamagedError, NotFoundError):
                result = msgspec.structs.replace(case.accepted.result, digests=None)
                return replace(case, accepted=msgspec.structs.replace(case.accepted, result=result))
        return case

    def _blobs_read_by(self, case: Case) -> dict[str, int]:
        entries = (case.found.archive,) if case.found.archive else case.found.files
        uploaded = entries if isinstance(self.job.source, UploadedTree) else ()
        return dict(case.stored_files) | {entry.version: entry.size for entry in uploaded}

    def _result_stamps(
        self,
        cases: list[Case],
        entries_of: Callable[[Case], Mapping[str, Entry]],
        history: Mapping[str, Accepted | None],
    ) -> dict[str, str]:
        own = {case.found.id: run_stamp(case, self.job.source, entries_of(case)) for case in cases}
        baselines = Baselines(self.job.settings, own)
        return {
            model: result_stamp(stamp, own.get(baselines.of(model) or ""), history.get(model))
            for model, stamp in own.items()
        }

    def _reused(self, case: Case, stamp: str, listing: Mapping[str, Entry]) -> Case | None:
        model = case.found.id
        old, result = self._stamps.get(model), self._results.get(model)
        if not (old and result and old.stamp == stamp and self._is_recent(old.ran_at)):
            return None
        data = tuple(listing[key] for key in case.data_keys if key in listing and not case.found.archive)
        return replace(
            case,
            found=replace(case.found, files=(*case.found.files, *data)),
            verdict=Verdict(result.status, result.message),
            reused=result,
            cached=True,
            accepted=None,
            ran_at=old.ran_at,
            stored_files=old.stored_files,
            contract_digest=result.contract_digest,
            measurements=tuple(self._measurements.get(model, ())),
        )

    def _resumed(self, case: Case, listing: Mapping[str, Entry]) -> Case | None:
        for old in self._executed.get(case.setup, ()):
            is_same = old.found.archive or all(
                old.entries.get(key) == listing.get(key) for key in old.data_keys
            )
            if is_same and old.ran_at and self._is_recent(old.ran_at):
                return replace(old, accepted=case.accepted, cached=True)
        return None

    def _is_recent(self, ran_at: datetime) -> bool:
        return abs(self.job.started_at - ran_at) < timedelta(days=min(self.job.settings.reuse_days, 10**6))


def _may_be_kept(case: Case) -> bool:
    return case.is_lasting and all(map(is_storable, case.data_keys))


def _contends(case: Case) -> bool:
    return case.found.claim is Claim.PEER and bool(case.found.samples)


def _encodes(record: Any) -> bool:
    """A file's name need not be Unicode."""
    try:
        return bool(msgspec.json.encode(record))
    except UnicodeError:
        return False
