"""A comparison as the rows that the Parquet file stores, and back."""

import math
from collections.abc import Iterable, Iterator

from assay.fidelity.diffs import Check, OutputDiff
from assay.fidelity.metrics.tensors import ERROR_SIZES
from assay.fidelity.verdicts import Measurement


def rows_of(diff: OutputDiff, *, excused: bool = False, target: str | None = None) -> Iterator[Measurement]:
    """One row a metric. With `excused`, a broken limit counts as met."""
    for metric, value in diff.metrics.items():
        limits = [limit for limit in diff.tolerance.limits if limit.metric == metric]
        deciding = min(limits, key=lambda limit: limit.allows(value), default=None)
        bound, passed = (deciding.bound, excused or deciding.allows(value)) if deciding else (None, None)
        # Where one side is zero, an error is the other side's element, so a private one keeps three digits.
        if diff.private and metric in ERROR_SIZES and math.isfinite(value):
            value = float(f"{value:.3g}")
        yield Measurement(diff.example, diff.output, diff.check, metric, value, bound, passed, target)


def stored_diffs(rows: Iterable[Measurement], check: Check, example: str) -> dict[str, OutputDiff]:
    """What those rows say of each output of one example. The caller knows which tolerance to apply."""
    metrics: dict[str, dict[str, float]] = {}
    for row in rows:
        if (row.comparison, row.example) == (check, example):
            metrics.setdefault(row.output, {})[row.metric] = row.value
    return {output: OutputDiff(check, example, output, found) for output, found in metrics.items()}
