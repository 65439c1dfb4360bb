"""Confidence intervals by the jackknife, and what they say of the rule of 99%."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from assay.formats.values import Array

KEPT_SHARE = 0.99
"""MLPerf accepts a model that keeps this much of its baseline's metric."""

COUNTED = ("accuracy", "top5_accuracy", "macro_f1", "flips", "flips_to_wrong", "flips_to_right", "same_top")
"""The metrics that count rows. A few rows with no flip do not prove that there are none."""

_Z = NormalDist().inv_cdf(0.975)
_STUDENT = {1: 12.706, 2: 4.303}
_MOST_ROWS_ASKED = 10**9


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interval_of(replicates: Array, metric: str, rows: int) -> Interval:
    """At 95%. `replicates` has the figure on all rows, and then without each group of them."""
    value, others = float(replicates[0]), replicates[1:]
    if len(others) < 2:
        return Interval(value, -math.inf, math.inf)
    variance = (len(others) - 1) * float(others.var()) + _unseen(metric, rows)
    half = _student(len(others) - 1) * math.sqrt(variance)
    return Interval(value, value - half, value + half)


def allowed_loss(baseline: float, *, lower_is_better: bool) -> float:
    return abs(baseline) * (1 / KEPT_SHARE - 1 if lower_is_better else 1 - KEPT_SHARE)


def rows_to_tell(loss: Interval, allowed: float, metric: str, rows: int) -> int | None:
    """How many would put the interval on one side of what is allowed, if the loss stays as it is."""
    margin, unseen = ((loss.value - allowed) / _Z) ** 2, _unseen(metric, rows)
    spread = max(0.0, ((loss.high - loss.value) / _Z) ** 2 - unseen) * rows
    needed = (
        (spread + math.sqrt(spread**2 + 4 * margin * unseen * rows**2)) / (2 * margin) if margin else math.inf
    )
    return (
        int(float(f"{max(needed, rows) * 1.05:.2g}")) + (needed < 10) if needed < _MOST_ROWS_ASKED else None
    )


def replicates_of(sums: Array, is_used: Array) -> Array:
    """From a sum for each group, along the last axis: the total, and that without each group."""
    total = sums.sum(axis=-1, keepdims=True)
    return np.concatenate([total, total - sums[..., is_used]], axis=-1).astype(np.float64)


def _unseen(metric: str, rows: int) -> float:
    """The variance of one more flip each way, as Bonett and Price add."""
    return 2 / rows**2 if metric in COUNTED else 0.0


def _student(freedom: int) -> float:
    """Its 97.5% point, by the Cornish-Fisher expansion."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3) / 384,
    )
    return _STUDENT.get(freedom) or _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
