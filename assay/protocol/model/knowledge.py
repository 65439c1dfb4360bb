"""Open questions, and evidence with its outcome."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from assay.protocol.model.base import Mark, Record
from assay.protocol.model.scalars import (
    Digest,
    EntrypointName,
    FileName,
    Fraction,
    Id,
    KnowledgeName,
    Nat,
    Pointer,
    TensorType,
    Text,
)

Purpose = Literal["fact", "source_equivalence", "replacement_equivalence", "baseline_fidelity", "other"]


class _Entry(Record, frozen=True):
    purpose: Purpose
    subjects: Annotated[list[Pointer], Meta(min_length=1), Mark.SET]
    depends_on: Annotated[list[KnowledgeName], Mark.SET] = []
    note: str | UnsetType = UNSET


class Unknown(_Entry, frozen=True, kw_only=True):
    kind: Literal["unknown"]
    question: Text
    why: Literal["not_checked", "not_seen", "private", "cannot_tell"]


class Tool(Record, frozen=True):
    name: str
    version: str


class Confidence(Record, frozen=True):
    value: Fraction
    reason: str


class FidelityRuntime(Record, frozen=True):
    name: Text
    version: Text
    device: Text


class FidelityInterface(Record, frozen=True):
    current_entrypoint: EntrypointName
    baseline_entrypoint: Id
    inputs: dict[Id, TensorType]
    outputs: dict[Id, TensorType]


class FidelityMetric(Record, frozen=True):
    name: Text
    value: float
    comparison: Literal["at_least", "at_most"]
    limit: float
    unit: str


class Fidelity(Record, frozen=True):
    """A comparison with the baseline request."""

    current_contract: Digest
    baseline_contract: Digest
    current_checkpoint: Text
    baseline_checkpoint: Text
    evaluation_data: Text
    runtime: FidelityRuntime
    interfaces: Annotated[list[FidelityInterface], Meta(min_length=1)]
    metrics: Annotated[list[FidelityMetric], Meta(min_length=1)]


class Evidence(_Entry, frozen=True, kw_only=True):
    kind: Literal["claimed", "observed", "tested", "proved"]
    outcome: Literal["supports", "refutes", "inconclusive"]
    tool: Tool
    claim: str
    procedure: str
    contract_digest: Digest | None = None
    cases: Nat | None = None
    passed: Nat | None = None
    tolerance: str | None = None
    artifacts: Annotated[list[FileName], Mark.SET] = []
    confidence: Confidence | None = None
    assumptions: list[str] = []
    fidelity: Fidelity | None = None


KnowledgeEntry = Unknown | Evidence
