"""Read a run's Parquet file back: its measurements, one figure for each model, or only whose run it is."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.results import Measurement
from assay.formats.values import PROBE
from assay.shelf import Shelf
from assay.storage.metrics_table import OF_MEASUREMENT
from assay.storage.store import Store

Rows = Mapping[str, Sequence[Measurement]]
"""By model."""

_OUTPUT = ["model", "comparison", "example", "output"]
_NOT_IN_EVERY_FORMAT = ("fleet", "target")


def shelved_rows() -> Shelf[str, Sequence[Measurement]]:
    return Shelf.of_records(tuple[Measurement, ...])


def read_measurements(store: Store, key: str, run_id: str) -> Shelf[str, Sequence[Measurement]]:
    rows, names = shelved_rows(), ["model", *OF_MEASUREMENT]
    for part in _parts(store, key, run_id, names):
        part = part.filter(part["metric"].is_valid())
        for model, own in groupby(
            zip(*(part[name].to_pylist() for name in names), strict=True), itemgetter(0)
        ):
            rows[sys.intern(model)] = (*rows.get(model, ()), *(Measurement(*fields[1:]) for fields in own))
    return rows


def read_worst_sqnr(store: Store, key: str, run_id: str) -> dict[tuple[str, str], float]:
    """By model and comparison. An output with no SQNR counts as infinitely good if equal, and bad if not."""
    table = pa.concat_tables(_parts(store, key, run_id, [*_OUTPUT, "metric", "value"]))
    table = table.filter(pc.field("metric").isin(["sqnr_db", "mismatch_fraction"]))
    table = table.filter(~pc.starts_with(pc.field("example"), PROBE))  # So that a trend follows one input.
    is_sqnr = pc.equal(table["metric"], "sqnr_db")
    by_equality = pc.if_else(pc.equal(table["value"], 0.0), math.inf, -math.inf)
    figures = table.select(_OUTPUT).append_column("stated", pc.if_else(is_sqnr, table["value"], None))
    figures = figures.append_column("implied", pc.if_else(is_sqnr, None, by_equality))
    outputs = figures.group_by(_OUTPUT, use_threads=False).aggregate([("stated", "min"), ("implied", "min")])
    outputs = outputs.append_column("db", pc.coalesce(outputs["stated_min"], outputs["implied_min"]))
    worst = outputs.group_by(_OUTPUT[:2], use_threads=False).aggregate([("db", "min")]).to_pydict()
    return dict(zip(zip(worst["model"], worst["comparison"], strict=True), worst["db_min"], strict=True))


def read_fleet_and_source(store: Store, key: str, run_id: str) -> tuple[str, str]:
    (row,) = pa.concat_tables(_parts(store, key, run_id, ["fleet", "source"])).slice(0, 1).to_pylist()
    return row["fleet"] or row["source"], row["source"]


def require_whole(store: Store, key: str, run_id: str) -> None:
    """Raises `DamagedError` unless every page of every column has its checksum."""
    for _ in _parts(store, key, run_id, [], whole=True):
        continue


def _parts(store: Store, key: str, run_id: str, columns: list[str], *, whole: bool = False) -> Iterator[Any]:
    """A table for each row group."""
    place = f"{store.location}/{key}"
    try:
        data = store.backend.read(key)
    except NotFoundError:
        raise DamagedError(f"{place} is missing, and with it the run's metrics.") from None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        schema = pa.schema({name: OF_MEASUREMENT.get(name, pa.string()) for name in ["run_id", *columns]})
        runs: set[str] = set()
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, None if whole else schema.names, use_threads=False)
            for name in set(_NOT_IN_EVERY_FORMAT).difference(table.column_names):
                table = table.append_column(name, pa.nulls(len(table)))
            # The footer has no checksum, so it can give a column another type.
            table = table.select(schema.names).cast(schema)
            table.validate(full=True)
            runs.update(pc.unique(table["run_id"]).to_pylist())
            yield table
        if runs == {run_id}:
            return
    except (pa.ArrowException, OSError, KeyError, ValueError):
        pass
    raise DamagedError(f"{place} is damaged: it is not the Parquet file that its run wrote.")
