"""The one figure that stands for a variant against its baseline, with the accepted one and the limit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.agreements import key_of
from assay.fidelity.results import Agreement, Measurement, ModelResult
from assay.formats.values import MADE_UP, PROBE


class Figures(NamedTuple):
    """Of one output on one example."""

    example: str
    output: str
    metric: str
    value: float
    accepted: float | None
    limit: float | None


def worst_agreement(agreements: Iterable[Agreement]) -> Agreement | None:
    """That of the worst output, on samples if there are any. Floats come first."""
    own = [one for one in agreements if not one.example.startswith(PROBE)]
    own = [one for one in own if not one.example.startswith(MADE_UP)] or own
    return min(own, key=_worst_first, default=None)


def figures_against_baseline(
    result: ModelResult, accepted: Accepted | None, rows: Sequence[Measurement]
) -> Figures | None:
    """Of an output that breaks its limit, or else of the worst."""
    if result.baseline is None:
        return None
    judged = {(row.example, row.output, row.metric): row for row in rows if row.comparison == "baseline"}
    row_of = {one: judged.get((one.example, one.output, one.metric)) for one in result.baseline.agreements}
    broken = [one for one, row in row_of.items() if row and row.passed is False]
    now = worst_agreement(broken) or min(broken, key=_worst_first, default=None) or worst_agreement(row_of)
    if now is None:
        return None
    past = accepted.result.baseline if accepted else None
    known = past.agreements if past and past.model == result.baseline.model else ()
    before = next((one.value for one in known if key_of(one) == key_of(now)), None)
    # With no accepted figure, a run takes the limit from tonight's own, which then says nothing.
    row = row_of[now]
    is_telling = row and (
        before is not None or row.passed is False or "fidelity" in result.provenance.settings
    )
    limit = row.limit if row and is_telling else None
    return Figures(now.example, now.output, now.metric, now.value, before, limit)


def _worst_first(one: Agreement) -> tuple[bool, float]:
    is_decibels = one.metric == "sqnr_db"
    return not is_decibels, one.value if is_decibels else -one.value
