"""Statuses, and what a run found. Its records are public and stored: add fields, and change none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from assay.errors import AssayError, InvalidModelError, MissingValueError, UnsupportedModelError
from assay.formats.padding import Padding
from assay.formats.values import LeftOut, Order, ProbeKind
from assay.outside_faults import raise_if_outside_fault
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes

RegressionKind = Literal["missing", "status", "drift", "fidelity", "cost"]
Cause = Literal["model", "samples", "runtime", "device", "settings", "unknown"]
Against = Literal["baseline", "accepted", "unoptimized", "cpu"]
Reason = Literal["new", "model", "samples", "baseline", "settings", "runtime", "full"]
"""Why the gate runs a model: what has changed, or that all were to run."""


class Status(StrEnum):
    """Worst first."""

    INVALID = "invalid"
    ERROR = "error"
    FAIL = "fail"
    REGRESSED = "regressed"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    MEASURED = "measured"
    PASS = "pass"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return _RANKS[self]

    @property
    def is_bad(self) -> bool:
        return self.rank <= Status.REGRESSED.rank


_RANKS = {status: rank for rank, status in enumerate(Status)}
_OF_ERRORS = {
    InvalidModelError: Status.INVALID,
    UnsupportedModelError: Status.UNSUPPORTED,
    MissingValueError: Status.SKIPPED,
}


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""


@dataclass(frozen=True)
class Measurement:
    """One metric of one output. `limit` and `passed` are None when no limit applies to the metric."""

    example: str
    output: str
    comparison: str | None
    metric: str
    value: float
    limit: float | None = None
    passed: bool | None = None
    target: str | None = None
    """Of a `device` comparison, the name that the settings give its target."""


def verdict_for(error: AssayError) -> Verdict:
    """An outside fault is no verdict, and is raised."""
    raise_if_outside_fault(error)
    status = next((status for kind, status in _OF_ERRORS.items() if isinstance(error, kind)), Status.ERROR)
    return Verdict(status, str(error))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first of the worst verdicts, with a count of the others that are as bad."""
    first, *others = ranked = sorted(verdicts, key=lambda verdict: verdict.status.rank)
    if first.status is Status.PASS:
        return next((verdict for verdict in ranked if verdict.message), first)
    alike = sum(other.status is first.status and other.message != first.message for other in others)
    return Verdict(first.status, f"{first.message} ({alike} more like it.)") if alike else first


class StoredValue(Struct, frozen=True, kw_only=True):
    """A sample or an output, by the digest of its encoding. A private one has no blob."""

    digest: str
    format: str
    private: bool = False
    sketch: str | None = None
    """Of a private output, enough to measure its drift. Only the example's inputs unlock it."""
    masked: bool = False
    """The sketch leaves out the positions that the example's padding hides."""


class ExampleResult(Struct, frozen=True, kw_only=True):
    name: str
    status: Status
    message: str = ""
    made_up: bool = False
    inputs: dict[str, StoredValue] = {}
    references: dict[str, StoredValue] = {}
    tolerances: dict[str, str] = {}
    outputs: dict[str, StoredValue] = {}
    probe: ProbeKind | None = None
    """What it varies, if it is a probe."""
    padding: Padding | None = None
    order: Order | None = None


class Provenance(Struct, frozen=True, kw_only=True):
    """All that a result can owe a change to. What is None was not reached."""

    model: str | None = None
    samples: str | None = None
    runtime: str | None = None
    device: str | None = None
    settings: dict[str, str] = {}


class Agreement(Struct, frozen=True, kw_only=True):
    """How close one output is to its baseline's, on the inputs that have the key `inputs`."""

    example: str
    inputs: str
    output: str
    metric: Literal["sqnr_db", "mismatch_fraction"]
    value: float
    """Finite: decibels stop at 300 either way."""
    masked: bool = False
    """It leaves out hidden positions, so it says nothing of a figure that counted them."""


class BaselineResult(Struct, frozen=True, kw_only=True):
    model: str
    model_digest: str | None = None
    contract_digest: str | None = None
    agreements: tuple[Agreement, ...] = ()
    decline: str = ""
    """How it has moved further from its baseline since it was accepted, if it has."""
    evidence: str | None = None
    """The blob of a revision of its workload that holds this comparison as `baseline_fidelity` evidence."""
    is_earlier_version: bool = False
    """The baseline is the version before it, from which it may differ."""
    layers: int = 0
    """How many were held to the error that their rounding predicts."""
    fault: Verdict | None = None
    """What was found wrong with it, whatever its `fidelity` limits are."""
    without_limits: Verdict | None = None
    """The verdict, short of a pass, that `fidelity` limits would replace."""


class WorstRow(Struct, frozen=True, kw_only=True):
    """With each side's class, or else its figure for that row."""

    row: int
    """From 0."""
    id: int | float | str | None = None
    label: int | float | str | None = None
    baseline: int | float | str | None = None
    candidate: int | float | str | None = None


class Subset(Struct, frozen=True, kw_only=True):
    """The rows that have one value in a column, with each side's mean figure for them."""

    column: str
    value: str
    rows: int
    baseline: float | None = None
    candidate: float


class Evaluation(Struct, frozen=True, kw_only=True):
    """A model on one data set."""

    data: str
    digest: str
    rows: int
    task: str
    """Or the name of the user's function."""
    outputs: tuple[str, ...]
    """Those that were measured."""
    labels: str | None = None
    metric: str | None = None
    """The one that judges it when no limit is set."""
    lower_is_better: bool = False
    baseline: str | None = None
    metrics: dict[str, float] = {}
    replicates: tuple[float, ...] = ()
    """That metric on all rows, and then without each group of them, for a later night to pair with."""
    form: str = ""
    """Whether its scores are `bounded` by 0 and 1, and `consistent` with its own label."""
    baseline_form: str = ""
    is_telling: bool = True
    """False if the baseline, or a model with none, does worse than a constant answer."""
    nonfinite_row: int | None = None
    worst_rows: tuple[WorstRow, ...] = ()
    worst_classes: tuple[Subset, ...] = ()
    worst_slices: tuple[Subset, ...] = ()
    verdict: Verdict | None = None


class Cost(Struct, frozen=True, kw_only=True):
    """Of a model on its first example."""

    load_seconds: float
    warm_seconds: float
    """The median of the calls after the first."""
    spread_seconds: float
    """Their interquartile range."""
    busy_seconds: float
    """The least CPU time of such a call; on CUDA, the least time."""
    calibration_seconds: float | None = None
    memory_bytes: int
    """What loading it and one call add to the peak of its process."""
    file_bytes: int
    threads: int = 0
    work: str = ""
    """Equal for two models with as many of each operator, and as many weights."""
    inputs: str = ""
    provenance: Provenance = Provenance()
    increase: str = ""
    """How it has grown since it was accepted, if that was confirmed."""
    slowdown: float | None = None
    """The work of a call over the accepted one's, where the model or the runtime has changed."""


class Placement(Struct, frozen=True, kw_only=True):
    """Where ONNX Runtime put a model's nodes, when it was asked for another provider than the CPU's."""

    provider: str
    nodes: int
    cpu_operators: dict[str, int] = {}
    """How many nodes of each operator fell back to the CPU."""
    cpu_nodes: tuple[str, ...] = ()
    """The first 50 of those that have a name."""


class TargetResult(Struct, frozen=True, kw_only=True):
    """A model on one named target, against the same model on the CPU."""

    name: str
    status: Status
    message: str = ""
    device: str
    runtime: str = ""
    """The engine or the release that ran it. Empty for the run's own ONNX Runtime."""
    precision: str = ""
    """The floats in which an engine other than ONNX Runtime computed."""
    settings: dict[str, str] = {}
    limits: str | None = None
    placement: Placement | None = None
    agreements: tuple[Agreement, ...] = ()
    unexplained: tuple[Agreement, ...] = ()
    """Those beyond both the default tolerance and the model's noise, where there are no limits."""
    decline: str = ""
    """How it has moved further from the CPU since it was accepted, if it has."""


class ErrorPoint(Struct, frozen=True, kw_only=True):
    """The greatest errors at one depth of a graph, or around it in a deep one."""

    depth: int
    error: float
    added: float


class NodeCost(Struct, frozen=True, kw_only=True):
    node: str
    op_type: str
    added: float
    cost: float
    """As much of the added error as can be followed to an output."""
    baseline_node: str | None = None


class Located(Struct, frozen=True, kw_only=True):
    """The node to look at. An error is relative: its norm over that of the other side's value.

    1000 is the most, and also stands for another shape, a new NaN, or a node that does not run.
    """

    node: str
    op_type: str
    kind: Literal["fault", "cost", "amplifier", "changed"]
    against: Against
    message: str
    output: str
    """The value at which the error was measured."""
    baseline_node: str | None = None
    depth: int
    added: float | None = None
    """The error of its result when its inputs are the other side's. None when nothing was run."""
    inherited: float | None = None
    aligned: float
    """The share of the other side's values that have a counterpart; by digests, of unchanged nodes."""
    changed_weights: tuple[str, ...] = ()
    changed_nodes: tuple[str, ...] = ()
    costliest: tuple[NodeCost, ...] = ()
    points: tuple[ErrorPoint, ...] = ()


class ModelResult(Struct, frozen=True, kw_only=True):
    model: str
    status: Status
    message: str = ""
    compared: bool = False
    """Whether any output was measured against a reference."""
    cached: bool = False
    warnings: tuple[str, ...] = ()
    model_digest: str | None = None
    contract_digest: str | None = None
    revision_digest: str | None = None
    name: str | None = None
    version: str | None = None
    """With `name`, what the store calls that revision."""
    workload: str | None = None
    """The digest of the blob that holds the workload request."""
    files: dict[str, str] = {}
    """The digests of the workload's files that have a blob, by name."""
    examples: tuple[ExampleResult, ...] = ()
    replays: tuple[ExampleResult, ...] = ()
    """The accepted inputs that are no longer among its examples, run again."""
    probes_left_out: dict[str, LeftOut] = {}
    properties: dict[str, str] | None = None
    """What may be wrong with it and may be meant, each with its warning. None if it was not probed."""
    drift: str = ""
    """How its outputs have left the accepted ones, if they have."""
    baseline: BaselineResult | None = None
    provenance: Provenance = Provenance()
    latency_seconds: float | None = None
    peak_memory_bytes: int | None = None
    cost: Cost | None = None
    evaluations: tuple[Evaluation, ...] = ()
    is_retrained: bool = False
    """Its outputs have left the accepted ones, and its labels prove it no worse, so they replace those."""
    digests: str | None = None
    """The blob that holds the digests of its weights and nodes."""
    located: Located | None = None
    placement: Placement | None = None
    targets: tuple[TargetResult, ...] = ()
    outside_fault: bool = False
    """The machine, the source or the store kept it from being judged. Its history is as it was."""
    if_accepted: Verdict | None = None
    """Of a `regressed` model, the status and the message that its checks gave it."""


class Regression(Struct, frozen=True, kw_only=True):
    model: str
    kind: RegressionKind
    cause: Cause
    message: str
    event: str = ""
    """The change behind `cause`, in words that are the same for every model that it moved."""
    accepted_run: str
    since: str
    """The first run that had this regression."""
    located: Located | None = None


class Run(Struct, frozen=True, kw_only=True):
    run_id: str
    started_at: datetime
    finished_at: datetime
    source: str
    fleet: str = ""
    """The name of the fleet whose accepted results judged it."""
    previous_run: str | None = None
    """That fleet's run before this one. None on its first night, and for a run of format 1."""
    upload_manifest: str | None = None
    """For a source that is an upload, the digest of the manifest that it stood for."""
    assay_version: str
    runtime_version: str
    device: str
    device_reason: str = ""
    """Why `auto` took that device."""
    metrics: str
    """The key of the run's Parquet file."""
    history: str = ""
    """The key of the run's file in `history/`."""
    ledger: str | None = None
    """The blob of the fleet's accepted results after the run. None for a run of format 1."""
    warnings: tuple[str, ...] = ()
    models: tuple[ModelResult, ...]
    """Worst first."""
    regressions: tuple[Regression, ...] = ()

    @property
    def is_bad(self) -> bool:
        """Whether anything keeps the exit code from being 0."""
        return self.exit_code != 0

    @property
    def exit_code(self) -> int:
        """1 for a bad status or a regression; otherwise 2 if a model was left unjudged, or none ran."""
        if self.regressions or any(model.status.is_bad for model in self.models):
            return 1
        has_run = (
            model.status not in (Status.UNSUPPORTED, Status.SKIPPED)
            or any(one.outputs for one in model.examples)
            for model in self.models
        )
        return 0 if any(has_run) and not any(model.outside_fault for model in self.models) else 2


def inputs_key(inputs: Mapping[str, StoredValue]) -> str:
    """Equal for two examples when their inputs are."""
    return _key_of(*((name, value.digest) for name, value in inputs.items()))


@lru_cache(maxsize=256)  # Judging a result asks for each of its keys several times.
def _key_of(*digests: tuple[str, str]) -> str:
    return digest_bytes(canonical_json(dict(digests)))
