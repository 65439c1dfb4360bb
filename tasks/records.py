"""The small frozen records that pass from stage to stage, and between machines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from itertools import compress
from typing import Any, Literal, Protocol, Self, TypeVar

import msgspec

from assay.errors import (
    AssayError,
    InvalidModelError,
    MissingValueError,
    UnsupportedModelError,
)
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import (
    BaselineResult,
    ExampleResult,
    Located,
    ModelResult,
    Placement,
    Provenance,
    TargetResult,
)
from assay.fidelity.verdicts import Measurement, Status, Verdict
from assay.formats.samples import SampleSet
from assay.runtime.target import Target
from assay.settings import Settings
from assay.storage.backends.base import Entry, Source
from assay.storage.revisions import Revision
from assay.storage.store import Store
from assay.tasks.outside_faults import outside_fault_in, raise_if_outside_fault
from assay.text import storable


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every stage knows about the run."""

    run_id: str
    started_at: datetime
    source: Source
    store: Store | None
    """None when the outcome is only reported."""
    settings: Settings
    target: Target
    runtime_version: str
    files_store: Store | None = None
    """Where `stored` files are, for a job that has no store to write to."""
    device_reason: str = ""
    fleet: str = ""
    """The key of the fleet whose history judges the run."""
    full: bool = False
    """Take nothing on trust: reuse no result, and read back the blobs that the store already has."""


class Claim(Enum):
    """A model's claim on the samples in its folder."""

    OWNER = auto()
    """The only model there, or `model.onnx`. Every sample must fit it."""
    BORROWER = auto()
    """Beside `model.onnx`. It takes the inputs that fit, and no reference."""
    PEER = auto()
    """One of several, none of them `model.onnx`. What fits decides."""


@dataclass(frozen=True, kw_only=True)
class Found:
    """A model, and the files beside it."""

    id: str
    kind: Literal["onnx", "neataptic", "bundle", "archive"]
    key: str
    """Its path in the source, or in its archive."""
    archive: Entry | None = None
    files: tuple[Entry, ...] = ()
    """The model's own file first, then those that it needs."""
    samples: tuple[SampleSet, ...] = ()
    tolerance_file: str | None = None
    claim: Claim = Claim.OWNER

    @property
    def folder(self) -> str:
        """The part of its key up to and with the last slash."""
        return self.key[: self.key.rfind("/") + 1]

    @property
    def place(self) -> str:
        """The folder of its id. Unlike `folder`, it tells one archive from another."""
        return self.id.rpartition("/")[0]

    @property
    def file_name(self) -> str:
        return self.key.removeprefix(self.folder)


@dataclass(frozen=True)
class SampleUse:
    """How a model uses one set of samples."""

    samples: SampleSet
    inputs: bool = True
    references: bool = True
    contested: bool = False
    """The references fit other models in the folder just as well."""
    misfit: str = ""
    """Why it does not use all of them."""


@dataclass(frozen=True)
class Case:
    """One model on its way through the stages."""

    found: Found
    verdict: Verdict | None = None
    warnings: tuple[str, ...] = ()
    uses: tuple[SampleUse, ...] = ()
    converted: bool = False
    """Whether there is a workload for it."""
    model_digest: str | None = None
    contract_digest: str | None = None
    revision_digest: str | None = None
    name: str | None = None
    version: str | None = None
    workload: str | None = None
    files: tuple[tuple[str, str], ...] = ()
    examples: tuple[ExampleResult, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    accepted: Accepted | None = None
    replays: tuple[ExampleResult, ...] = ()
    drift: str = ""
    baseline_link: tuple[str, str | None] | None = None
    """The contract and the revision that a bundle names as its baseline."""
    baseline: BaselineResult | None = None
    provenance: Provenance = field(default_factory=Provenance)
    latency_seconds: float | None = None
    peak_memory_bytes: int | None = None
    digests: str | None = None
    located: Located | None = None
    placement: Placement | None = None
    targets: tuple[TargetResult, ...] = ()
    claim: Revision | None = None
    """The version that `publish` is about to claim for it."""
    data_keys: tuple[str, ...] = ()
    """The external data that the model names, whether or not the source has it."""
    stored_files: tuple[tuple[str, int], ...] = ()
    """The digest and size of each file that a bundle takes from the store."""
    setup: str = ""
    """See `stamps.setup_stamps`."""
    ran_at: datetime | None = None
    cached: bool = False
    reused: ModelResult | None = None
    """The whole result, from an earlier run."""
    unsettled: bool = False
    """Something that may not happen again shaped its result, such as a time limit."""
    outside_fault: bool = False
    unverified: bool = False
    """Some file of it was downloaded with nothing to verify it by."""

    @property
    def is_lasting(self) -> bool:
        """Whether its result stands for as long as its files do. A linked baseline is not among those."""
        has_erred = self.verdict is None or self.verdict.status is Status.ERROR
        is_clean = self.verdict and self.verdict.status is Status.PASS and not self.has_bad_finding
        return not (has_erred or self.unsettled or self.baseline_link or (self.unverified and not is_clean))

    @property
    def has_bad_finding(self) -> bool:
        is_bad = self.verdict is not None and self.verdict.status.is_bad
        return is_bad or bool(self.drift or (self.baseline and self.baseline.decline))

    @property
    def known_digests(self) -> str | None:
        """The accepted result's table of digests, if it is of this very file."""
        accepted = self.accepted.result if self.accepted else None
        return accepted.digests if accepted and accepted.model_digest == self.model_digest else None

    @property
    def entries(self) -> dict[str, Entry]:
        return {entry.key: entry for entry in self.found.files}

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.found.files)

    def warned(self, *warnings: str) -> Self:
        return replace(self, warnings=(*self.warnings, *warnings))

    def shaken(self, *warnings: str) -> Self:
        return replace(self.warned(*warnings), unsettled=True)

    def traced(self, **provenance: Any) -> Self:
        return replace(self, provenance=msgspec.structs.replace(self.provenance, **provenance))

    def ended_by(self, error: AssayError) -> Self:
        """An outside fault leaves the model unjudged, unless it has been found bad already."""
        if (fault := outside_fault_in(error)) is None:
            return replace(self, verdict=verdict_for(error))
        if self.has_bad_finding:
            return self.shaken(f"Not all the work on it could be done. {fault}")
        # With no outputs and no workload, no later stage has anything to judge or to publish.
        bare = replace(self, converted=False, examples=(), replays=(), measurements=(), targets=())
        return replace(bare, verdict=Verdict(Status.SKIPPED, str(fault)), outside_fault=True, unsettled=True)

    def result(self) -> ModelResult:
        if self.reused:
            return msgspec.structs.replace(self.reused, cached=True)
        verdict = self.verdict or Verdict(Status.ERROR, "No stage reached a verdict. Please report this.")
        return ModelResult(
            model=self.found.id,
            status=verdict.status,
            message=storable(verdict.message),
            compared=any(row.comparison == "reference" for row in self.measurements),
            cached=self.cached,
            warnings=tuple(map(storable, self.warnings)),
            model_digest=self.model_digest,
            contract_digest=self.contract_digest,
            revision_digest=self.revision_digest,
            name=self.name,
            version=self.version,
            workload=self.workload,
            files=dict(self.files),
            examples=self.examples,
            replays=self.replays,
            drift=storable(self.drift),
            baseline=self.baseline,
            provenance=self.provenance,
            latency_seconds=self.latency_seconds,
            peak_memory_bytes=self.peak_memory_bytes,
            digests=self.digests,
            located=self.located,
            placement=self.placement,
            targets=self.targets,
            outside_fault=self.outside_fault,
        )


_STATUSES = {
    InvalidModelError: Status.INVALID,
    UnsupportedModelError: Status.UNSUPPORTED,
    MissingValueError: Status.SKIPPED,
}


def verdict_for(error: AssayError) -> Verdict:
    """An outside fault is no verdict, and is raised."""
    raise_if_outside_fault(error)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), Status.ERROR)
    return Verdict(status, str(error))


class Weighed(Protocol):
    @property
    def size(self) -> int: ...


Item = TypeVar("Item", bound=Weighed)
Outcome = TypeVar("Outcome")


class Spread(Protocol):
    """Applies a step to each item, wherever there is a free worker, and keeps their order."""

    def __call__(
        self, step: Callable[[Job, Item], Outcome], job: Job, items: Sequence[Item]
    ) -> list[Outcome]: ...


def advance(
    spread: Spread,
    step: Callable[[Job, Case], Case],
    job: Job,
    cases: list[Case],
    due: Callable[[Case], bool],
) -> list[Case]:
    """The cases, with `step` applied to those that are `due` and have met no outside fault."""
    chosen = [not case.outside_fault and due(case) for case in cases]
    done = iter(spread(step, job, list(compress(cases, chosen))))
    return [next(done) if is_chosen else case for case, is_chosen in zip(cases, chosen, strict=True)]
