"""How close a variant is to its baseline, or a target to the CPU, and whether that has declined."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from assay.fidelity.diffs import OutputDiff
from assay.fidelity.messages import on_example
from assay.fidelity.results import Agreement, Measurement
from assay.protocol.tolerances import Limit

MOST_DB = 300.0
# Twice the error power. A quantized model's agreement moves by less when only the runtime changes.
_MARGIN_DB = 3.0
# Above this, agreement is a matter of rounding, which moves by more than the margin for no reason.
_HIGHEST_LIMIT_DB = 50.0
# Below this the two were never alike, so there is nothing to lose.
_LOWEST_LIMIT_DB = 3.0
_MARGIN_FRACTION = 0.05


def agreement_of(diff: OutputDiff, inputs: str) -> Agreement:
    """`inputs` is the key of the example's inputs."""
    metric: Literal["sqnr_db", "mismatch_fraction"] = "sqnr_db" if diff.has_floats else "mismatch_fraction"
    value = max(-MOST_DB, min(MOST_DB, diff.metrics.get(metric, -math.inf)))
    return Agreement(
        example=diff.example,
        inputs=inputs,
        output=diff.output,
        metric=metric,
        value=value,
        masked=diff.masked,
    )


def key_of(agreement: Agreement) -> tuple[str, str, str, bool]:
    """Equal for two figures that measure the same."""
    return agreement.inputs, agreement.output, agreement.metric, agreement.masked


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
    known = {key_of(old): old for old in accepted}
    for agreement in agreements:
        old = known.get(key_of(agreement))
        if old and (limit := limit_from(old)):
            yield agreement, old, limit


def with_history_limits(
    rows: Iterable[Measurement], agreements: Sequence[Agreement], accepted: Sequence[Agreement]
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
                f"{on_example(new.example)} against {baseline}, the {new.metric} of the output "
                f"{new.output!r} went from {_shown(old.value)} to {_shown(new.value)}."
            )
    return ""


def _shown(value: float) -> str:
    return f"{value * math.inf if abs(value) == MOST_DB else value:.3g}"
