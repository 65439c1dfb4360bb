"""Measure a variant's outputs against its baseline's, and judge that by limits or by its own history."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from assay.fidelity.judge import Judgement, Outputs, judge_example
from assay.fidelity.metrics.tensors import is_float
from assay.fidelity.results import Agreement
from assay.fidelity.verdicts import Measurement
from assay.formats.values import Example, Value, tensors_of
from assay.protocol.tolerances import Limit

_MOST_DB = 300.0
# Twice the error power. A quantized model's agreement moves by less when only the runtime changes.
_MARGIN_DB = 3.0
# Above this, agreement is a matter of rounding, which moves by more than the margin for no reason.
_HIGHEST_LIMIT_DB = 50.0
# Below this the two were never alike, so there is nothing to lose.
_LOWEST_LIMIT_DB = 3.0
_MARGIN_FRACTION = 0.05


@dataclass(frozen=True)
class Compared:
    judgement: Judgement
    agreements: tuple[Agreement, ...]


def compare_outputs(
    example: str,
    inputs: str,
    outputs: Outputs,
    baseline: Outputs,
    limits: str | None,
    *,
    against: str = "baseline",
) -> Compared:
    """Outputs pair by name, or by position when no name is shared. Floats of any width are comparable."""
    if outputs.keys().isdisjoint(baseline):
        baseline = dict(zip([*outputs, *baseline], baseline.values(), strict=False))
    shared = {name: _widened(outputs[name], baseline[name]) for name in baseline if name in outputs}
    references = {name: _widened(value, outputs.get(name)) for name, value in baseline.items()}
    tolerances = dict.fromkeys(references, limits) if limits else {}
    judgement = judge_example(Example(example, {}, references, tolerances), shared, against=against)
    return Compared(judgement, tuple(_agreements(judgement.measurements, inputs, shared)))


def limit_from(accepted: Agreement) -> Limit | None:
    if accepted.metric == "mismatch_fraction":
        bound = accepted.value + _MARGIN_FRACTION
        return Limit(accepted.metric, True, bound) if bound < 1 else None
    bound = min(accepted.value - _MARGIN_DB, _HIGHEST_LIMIT_DB)
    return Limit(accepted.metric, False, bound) if bound >= _LOWEST_LIMIT_DB else None


def history_limits(
    agreements: Iterable[Agreement], accepted: Iterable[Agreement]
) -> Iterator[tuple[Agreement, Agreement, Limit]]:
    """Each agreement that history sets a limit for, with the accepted one and that limit."""
    known = {(old.inputs, old.output, old.metric): old for old in accepted}
    for agreement in agreements:
        old = known.get((agreement.inputs, agreement.output, agreement.metric))
        if old and (limit := limit_from(old)):
            yield agreement, old, limit


def with_history_limits(
    rows: list[Measurement], agreements: Sequence[Agreement], accepted: Sequence[Agreement]
) -> list[Measurement]:
    judged: Mapping[tuple[str, str, str], tuple[float, bool]] = {
        (new.example, new.output, new.metric): (limit.bound, limit.allows(new.value))
        for new, _, limit in history_limits(agreements, accepted)
    }
    found = ((row, judged.get((row.example, row.output, row.metric), (None, None))) for row in rows)
    return [replace(row, limit=limit, passed=passed) for row, (limit, passed) in found]


def decline_of(baseline: str, agreements: Iterable[Agreement], accepted: Iterable[Agreement]) -> str:
    for new, old, limit in history_limits(agreements, accepted):
        if not limit.allows(new.value):
            return (
                f"{new.example}: against {baseline}, the {new.metric} of the output {new.output!r} went from "
                f"{_shown(old.value)} to {_shown(new.value)}."
            )
    return ""


def _shown(value: float) -> str:
    return f"{value * math.inf if abs(value) == _MOST_DB else value:.3g}"


def _widened(value: Value, other: Value) -> Value:
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return [_widened(*pair) for pair in zip(value, other, strict=True)]
    if not (isinstance(value, np.ndarray) and isinstance(other, np.ndarray)) or value.dtype == other.dtype:
        return value
    are_real = all(is_float(side.dtype) and side.dtype.kind != "c" for side in (value, other))
    return (
        value.astype(np.float64 if 8 in (value.itemsize, other.itemsize) else np.float32)
        if are_real
        else value
    )


def _agreements(
    rows: Iterable[Measurement], inputs: str, outputs: Mapping[str, Value]
) -> Iterator[Agreement]:
    measured: dict[tuple[str, str], dict[str, float]] = {}
    for row in rows:
        measured.setdefault((row.example, row.output), {})[row.metric] = row.value
    for (example, output), metrics in measured.items():
        has_floats = any(is_float(tensor.dtype) for tensor in tensors_of(outputs[output]))
        metric: Literal["sqnr_db", "mismatch_fraction"] = "sqnr_db" if has_floats else "mismatch_fraction"
        value = max(-_MOST_DB, min(_MOST_DB, metrics.get(metric, -math.inf)))
        yield Agreement(example=example, inputs=inputs, output=output, metric=metric, value=value)
