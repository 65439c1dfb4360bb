"""A run's measurements as one Parquet file, which any reader of Parquet can query in place."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from assay.fidelity.results import Measurement, ModelResult, Regression, Run, Status
from assay.storage.store import Store

_OF_RUN = {
    "run_id": pa.string(),
    "started_at": pa.timestamp("us", tz="UTC"),
    "source": pa.string(),
    "fleet": pa.string(),
    "device": pa.string(),
    "runtime_version": pa.string(),
}
_OF_MODEL = {
    "model": pa.string(),
    "status": pa.string(),
    "compared": pa.bool_(),
    "cached": pa.bool_(),
    "model_digest": pa.string(),
    "contract_digest": pa.string(),
    "latency_seconds": pa.float64(),
    "peak_memory_bytes": pa.int64(),
}
_OF_COST = {
    **dict.fromkeys(("load_seconds", "warm_seconds", "spread_seconds", "busy_seconds"), pa.float64()),
    **dict.fromkeys(("memory_bytes", "file_bytes"), pa.int64()),
}
_OF_REGRESSION = ("kind", "cause", "event", "since")
OF_MEASUREMENT = {
    "example": pa.string(),
    "output": pa.string(),
    "comparison": pa.string(),
    "metric": pa.string(),
    "value": pa.float64(),
    "limit": pa.float64(),
    "passed": pa.bool_(),
    "target": pa.string(),
}
_MODELS_IN_A_ROW_GROUP = 1000
_NO_MEASUREMENT: Sequence[Measurement | None] = [None]


def metrics_key(run_id: str, started_at: datetime) -> str:
    return f"metrics/date={started_at.astimezone(UTC):%Y-%m-%d}/{run_id}.parquet"


def write_metrics(
    store: Store,
    run: Run,
    measurements: Mapping[str, Sequence[Measurement]],
    models: Iterable[ModelResult] | None = None,
) -> None:
    """One row a measurement. A model with none gets one row, so that every model is in the table.

    `models` take the place of the run's own.
    """
    regressions = {regression.model: regression for regression in run.regressions}
    missing = (one.model for one in run.regressions if one.kind == "missing")
    gone = (ModelResult(model=model, status=Status.REGRESSED) for model in missing)
    waiting, sink = chain(run.models if models is None else models, gone), pa.BufferOutputStream()
    table = partial(_table, run, regressions, measurements)
    with pq.ParquetWriter(sink, table([]).schema, compression="zstd", write_page_checksum=True) as writer:
        while some := list(islice(waiting, _MODELS_IN_A_ROW_GROUP)):
            writer.write_table(table(some))
    store.backend.create(run.metrics, sink.getvalue().to_pybytes())


def _table(
    run: Run,
    regressions: Mapping[str, Regression],
    measurements: Mapping[str, Sequence[Measurement]],
    models: list[ModelResult],
) -> Any:
    by_model = [regressions.get(model.model) for model in models]
    rows = [
        (index, measurement)
        for index, model in enumerate(models)
        for measurement in measurements.get(model.model) or _NO_MEASUREMENT
    ]
    costs = [model.cost for model in models]
    digests = {
        (index, one.data): one.digest for index, model in enumerate(models) for one in model.evaluations
    }
    indices = pa.array([index for index, _ in rows], pa.int64())
    columns = {
        **{name: pa.repeat(pa.scalar(getattr(run, name), kind), len(rows)) for name, kind in _OF_RUN.items()},
        **{name: _column(models, name, kind).take(indices) for name, kind in _OF_MODEL.items()},
        **{name: _column((row for _, row in rows), name, kind) for name, kind in OF_MEASUREMENT.items()},
        **{f"regression_{key}": _column(by_model, key, pa.string()).take(indices) for key in _OF_REGRESSION},
        **{name: _column(costs, name, kind).take(indices) for name, kind in _OF_COST.items()},
        "data_digest": pa.array(
            [digests.get((index, one.example)) if one else None for index, one in rows], pa.string()
        ),
    }
    return pa.table(columns)


def _column(records: Iterable[Any], name: str, kind: Any) -> Any:
    read = attrgetter(name)
    return pa.array([None if record is None else read(record) for record in records], kind)
