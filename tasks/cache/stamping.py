"""What a run leaves for the next, by which that one tells which results it can reuse."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from assay.fidelity.history.accepted import Accepted
from assay.formats.neataptic.recognition import Content
from assay.storage.store import Store
from assay.tasks.cache.keys import Stamp, stamp_for, stamp_of
from assay.tasks.cache.published import Published
from assay.tasks.ingest.listing import Findings
from assay.tasks.records import FleetModel, Job, Outcome
from assay.text import is_storable


class Stamps(msgspec.Struct, frozen=True):
    """Only the same code reads it, so its form is free to change."""

    environment: str
    models: dict[str, Stamp] = {}
    contents: dict[str, Content] = {}
    archives: dict[str, tuple[list[FleetModel], list[str]]] = {}


@dataclass
class Stamping:
    job: Job
    environment: str
    findings: Findings
    carried: dict[str, Stamp]
    """Of the results that this run reused. Each goes once its successor is made."""
    outcomes: Mapping[str, Outcome]
    _stamps: dict[str, Stamp] = field(default_factory=dict)
    _new: Published = field(default_factory=Published)

    def add(self, model: str, outcome: Outcome, accepted: Accepted | None) -> None:
        """`accepted` is as this run leaves it, since that is what the next one starts from."""
        if not (outcome.is_lasting and all(map(is_storable, outcome.model.data_keys))):
            return
        baseline = self.outcomes.get(outcome.model.baseline or "")
        stamp = stamp_for(self.job, outcome, baseline.model if baseline else None, accepted)
        if old := self.carried.pop(model, None):
            stamp = replace(stamp, ran_at=old.ran_at, published=old.published)
        if not stamp.published:
            self._new.add(model, outcome.result)
        self._stamps[model] = stamp

    def finish(self, store: Store) -> bytes:
        for model, sizes in self._new.sizes_in(store):
            self._stamps[model] = replace(self._stamps[model], published=stamp_of(sizes))
        archives = {key: found for key, found in self.findings.archives.items() if _encodes(found)}
        stamps = Stamps(self.environment, self._stamps, self.findings.contents, archives)
        return msgspec.json.encode(stamps, order="deterministic")


def _encodes(record: Any) -> bool:
    """A file's name need not be Unicode."""
    try:
        return bool(msgspec.json.encode(record))
    except UnicodeError:
        return False
