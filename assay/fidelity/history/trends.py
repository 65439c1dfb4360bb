"""What is kept of an earlier run to draw trends, and which runs those are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from assay.fidelity.results import Status

RECENT_RUNS = 24
THINNED_RUNS = 12


class CostPoint(Struct, frozen=True, gc=False):
    warm_seconds: float
    load_seconds: float
    memory_bytes: int
    file_bytes: int


class DataPoint(Struct, frozen=True, gc=False):
    digest: str
    metrics: dict[str, float] = {}


class ModelPoint(Struct, frozen=True, gc=False):
    model: str
    status: Status
    latency_seconds: float | None = None
    peak_memory_bytes: int | None = None
    cost: CostPoint | None = None
    evaluations: tuple[DataPoint, ...] = ()


@dataclass(frozen=True)
class Night:
    run_id: str
    started_at: datetime
    runtime_version: str
    models: Mapping[str, ModelPoint]
    regressed: frozenset[str]
    sqnr_db: Mapping[tuple[str, str], float]
    """The worst of a model's outputs, by model and comparison."""
    accepted: frozenset[str] = frozenset()
    """Those of `regressed` that someone has accepted as of this run."""


def sampled(run_ids: Sequence[str]) -> list[str]:
    """Of runs that are oldest first: all the recent ones, and some evenly spaced from the very first on."""
    past, recent = run_ids[:-RECENT_RUNS], run_ids[-RECENT_RUNS:]
    count = min(len(past), THINNED_RUNS)
    return [*(past[index * len(past) // count] for index in range(count)), *recent]
