"""The frozen records that travel between the coordinator and its workers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from msgspec import structs

from assay.errors import AssayError, UnsupportedHereError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import Measurement, ModelResult, Status, Verdict, verdict_for, worst
from assay.outside_faults import outside_fault_in
from assay.protocol.tolerances import Limit
from assay.runtime.inputs.examples import Claim, Samples
from assay.runtime.target import Target
from assay.settings import Settings
from assay.storage.backends.base import Entry, Source
from assay.storage.store import Store
from assay.text import storable

if TYPE_CHECKING:
    from assay.fidelity.evaluation.plans import Plan
    from assay.fidelity.side_by_side import Role


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every stage knows about the run."""

    run_id: str
    started_at: datetime
    source: Source
    settings: Settings
    history: Store | None = None
    """Where accepted values and `stored` files are read. Nothing is written there."""
    sink: Store | None = None
    """Where results are written. None when they are only reported."""
    target: Target = field(default_factory=Target)
    runtime_version: str = ""
    device_reason: str = ""
    fleet: str = ""
    """The key of the fleet whose history judges the run."""
    full: bool = False
    """Take nothing on trust: reuse no result, and read back the blobs that the store already has."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The source's files that the run has given up on, each with the cause."""


@dataclass(frozen=True)
class Problem:
    """An error that ended the work on a model."""

    verdict: Verdict
    is_outside_fault: bool = False
    is_transient: bool = False

    @classmethod
    def of(cls, error: AssayError) -> Self:
        if fault := outside_fault_in(error):
            return cls(Verdict(Status.SKIPPED, str(fault)), is_outside_fault=True, is_transient=True)
        verdict = verdict_for(error)
        is_transient = verdict.status is Status.ERROR or isinstance(error, UnsupportedHereError)
        return cls(verdict, is_transient=is_transient)


@dataclass(frozen=True)
class DataSource:
    """The file of a data set."""

    entry: Entry
    archive: Entry | None = None
    location: str | None = None
    """The folder that it is in, if that is outside the run's source."""
    is_meant: bool = True
    """Someone named it, or it has labels."""

    @property
    def name(self) -> str:
        above = self.archive.key if self.archive else self.location
        return storable(f"{above.rstrip('/')}/{self.entry.key}" if above else self.entry.key)


@dataclass(frozen=True, kw_only=True, slots=True)
class FleetModel:
    """A worker's input: a model, the files beside it, and what it is held against."""

    id: str
    kind: Literal["onnx", "ort", "neataptic", "bundle", "archive"]
    key: str
    """Its path in the source, or in its archive."""
    archive: Entry | None = None
    files: tuple[Entry, ...] = ()
    """The model's own file first, then those that it needs."""
    samples: Samples = field(default_factory=Samples)
    candidates: tuple[Entry, ...] = ()
    """The files beside it that are samples if they fit its ports. Empty once they have been tried."""
    data_sets: tuple[DataSource, ...] = ()
    """Those beside it. They too are known once the candidates have been tried."""
    data_keys: tuple[str, ...] = ()
    """The external data that it names, whether or not the source has it. Only reading the model tells."""
    problem: Problem | None = None
    """Why ingest could not open it."""
    baseline: str | None = None
    """The id of the model that its name or the settings make its baseline."""
    is_baseline: bool = False
    """Another model is held against it, so a `fidelity` limit for both is meant for that one."""
    accepted: Accepted | None = None
    """It is added as the model leaves for its worker, since the coordinator has no room for all."""
    peak_memory_bytes: int = 0
    """That of its accepted result."""
    rivalled_samples: frozenset[str] = frozenset()
    """The names of its samples whose references fit another model in its folder."""
    contested_samples: frozenset[str] = frozenset()
    """Those of them that such a model agrees with, or cannot be run on here."""
    taken_files: frozenset[str] = frozenset()
    """Those of its candidates that another model in its folder takes as its samples."""
    unread_peer: str = ""
    """Why some such model could not be read."""
    cache_key: str = ""
    """See `cache.keys.setup_keys`."""

    @property
    def folder(self) -> str:
        """The part of its key up to and with the last slash."""
        return self.key[: self.key.rfind("/") + 1]

    @property
    def place(self) -> str:
        """The folder of its id. Unlike `folder`, it tells one archive from another."""
        return self.id.rpartition("/")[0]

    @property
    def shares_samples(self) -> bool:
        """Whether only the folder's models together can tell whose the samples are."""
        return self.samples.claim is Claim.PEER and bool(self.samples.sets or self.candidates)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files)


@dataclass(frozen=True)
class Trial:
    """A model, with its baseline if it has one, on a data set whose rows have yet to run."""

    source: DataSource
    plan: "Plan"
    models: Mapping["Role", FleetModel]
    owner: "Role" = "candidate"
    """The one whose names the plan has."""
    jobs: Mapping["Role", Job] = field(default_factory=dict)
    """Where the two come from other sources than the run's."""

    @property
    def has_errors(self) -> bool:
        return self.plan.metric == "rmse"


@dataclass(frozen=True)
class Outcome:
    """A worker's output: a model's result, its measurements, and whether a later night may reuse them."""

    model: FleetModel
    result: ModelResult
    measurements: tuple[Measurement, ...] = ()
    is_judged: bool = False
    """Until then, the result's status only says that no stage reached a verdict."""
    verdicts: tuple[Verdict, ...] = ()
    """Those that have its status. Its message is the first, with a count of the others."""
    has_workload: bool = False
    is_transient: bool = False
    """Something that may not happen again shaped it, such as a time limit."""
    is_unverified: bool = False
    """Some file of it was downloaded with nothing to verify it by."""
    stored_files: tuple[tuple[str, int], ...] = ()
    """The digest and size of each file that a bundle takes from the store."""
    baseline_link: tuple[str, str | None] | None = None
    """The contract and the revision that a bundle names as its baseline."""
    trials: tuple[Trial, ...] = ()
    data_limits: tuple[Limit, ...] = ()
    held_back: Verdict | None = None
    """That on its distance from its baseline, which stands unless a data set judges it instead."""
    moved: frozenset[str] = frozenset()
    """The outputs that it is about."""
    may_be_retrained: bool = False
    """Its file has changed, and its drift is only in the values of outputs that labels judge."""

    @property
    def awaits_data(self) -> bool:
        return bool(self.trials or self.data_limits) and not self.result.outside_fault

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.result.status, self.result.message)

    @property
    def has_outputs(self) -> bool:
        return any(example.outputs for example in self.result.examples)

    @property
    def has_bad_finding(self) -> bool:
        result = self.result
        has_moved = result.drift or (result.baseline and result.baseline.decline)
        return self.is_judged and bool(result.status.is_bad or has_moved)

    @property
    def is_lasting(self) -> bool:
        """Whether its result stands for as long as its files do. A linked baseline is not among those."""
        is_clean = self.result.status is Status.PASS and not self.has_bad_finding
        is_doubtful = self.is_transient or self.baseline_link or (self.is_unverified and not is_clean)
        is_doubtful = is_doubtful or self.awaits_data or self._may_be_a_gpus_fault
        return self.result.status is not Status.ERROR and not is_doubtful

    @property
    def _may_be_a_gpus_fault(self) -> bool:
        """A failing GPU can give wrong numbers with no error, and its sound replacement has the same name."""
        result = self.result
        findings = [(result.provenance.device or "", result.status, self.has_bad_finding)]
        findings += [
            (one.device, one.status, bool(one.status.is_bad or one.decline)) for one in result.targets
        ]
        return any(
            device.startswith("cuda") and (is_bad or status is Status.INCONCLUSIVE)
            for device, status, is_bad in findings
        )

    def noting(self, **fields: Any) -> Self:
        """With these fields of its result set."""
        return replace(self, result=structs.replace(self.result, **fields))

    def with_provenance(self, **fields: Any) -> Self:
        return self.noting(provenance=structs.replace(self.result.provenance, **fields))

    def measured(self, rows: Iterable[Measurement]) -> Self:
        return replace(self, measurements=(*self.measurements, *rows))

    def warned(self, *warnings: str) -> Self:
        return self.noting(warnings=(*self.result.warnings, *map(storable, warnings))) if warnings else self

    def transient(self, *warnings: str) -> Self:
        return replace(self.warned(*warnings), is_transient=True)

    def judged(self, *verdicts: Verdict) -> Self:
        """Its status is the worst of these and of all before them."""
        earlier = self.verdicts or ((self.verdict,) if self.is_judged else ())
        return self._with(*earlier, *verdicts) if verdicts else self

    def ended_by(self, cause: AssayError | Problem) -> Self:
        """An outside fault leaves the model unjudged, unless it has been found bad already."""
        problem = cause if isinstance(cause, Problem) else Problem.of(cause)
        outcome = self.transient() if problem.is_transient else self
        if not problem.is_outside_fault:
            return outcome.judged(problem.verdict)
        if self.has_bad_finding:
            return outcome.warned(f"Not all the work on it could be done. {problem.verdict.message}")
        bare = outcome.noting(
            examples=(), replays=(), targets=(), evaluations=(), cost=None, compared=False, outside_fault=True
        )
        return replace(bare, measurements=(), has_workload=False)._with(problem.verdict)

    def _with(self, *verdicts: Verdict) -> Self:
        verdict = worst(verdicts)
        alike = tuple(dict.fromkeys(one for one in verdicts if one.status is verdict.status))
        result = structs.replace(self.result, status=verdict.status, message=storable(verdict.message))
        return replace(self, result=result, is_judged=True, verdicts=alike)


@dataclass(frozen=True)
class Baseline:
    """What a variant's baseline turned out to be."""

    name: str
    """An id, or a contract digest."""
    result: ModelResult | None = None
    """None when no model has that name."""
    outcome: Outcome | None = None
    """None for a model that only the store knows."""


class Due(NamedTuple):
    model: FleetModel
    baseline: Baseline | None = None
    """If the coordinator has it already."""
