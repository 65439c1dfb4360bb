"""Each model, and the whole fleet, night by night."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from assay.fidelity.history.trends import RECENT_RUNS, THINNED_RUNS, ModelPoint, Night
from assay.fidelity.results import Evaluation, ModelResult, Status
from assay.report.page_data.figures import present, series
from assay.report.records import Report

_COMPARISONS = ("reference", "history", "baseline", "device", "source")
_RANKS = {status: str(status.rank) for status in Status}
_OF_COST = ("warm_seconds", "memory_bytes", "load_seconds", "file_bytes")
_WITHOUT_COST = ("latency_seconds", "peak_memory_bytes")


class Trends:
    """The report's own night is as the report judges it, so that the charts agree with its headline."""

    def __init__(self, report: Report, nights: Sequence[Night]) -> None:
        self._nights = [_as_reported(one, report) if one.run_id == report.run_id else one for one in nights]
        self._compared = {key for night in nights for key in night.sqnr_db}

    def of_fleet(self) -> dict[str, Any]:
        is_thinned = len(self._nights) == RECENT_RUNS + THINNED_RUNS
        # The runs before the seam are only some of those that there were.
        return {"nights": list(map(_counted, self._nights)), "seam": THINNED_RUNS if is_thinned else 0}

    def statuses(self, model: str) -> dict[str, Any]:
        """`ranks` has a character for each night: a status's rank, or a space where the model was absent."""
        points = (night.models.get(model) for night in self._nights)
        regressed = [index for index, night in enumerate(self._nights) if model in night.regressed]
        return present(
            {
                "ranks": "".join(_RANKS[point.status] if point else " " for point in points),
                "regressedOn": regressed,
                "acceptedOn": [index for index in regressed if model in self._nights[index].accepted],
            }
        )

    def figures(self, model: str, result: ModelResult | None) -> dict[str, Any]:
        points = [night.models.get(model) for night in self._nights]
        costs = [point and point.cost for point in points]
        names, records = (_OF_COST, costs) if any(costs) else (_WITHOUT_COST, points)
        sqnr = {
            one: series((night.sqnr_db.get((model, one)) for night in self._nights), 4)
            for one in _COMPARISONS
            if (model, one) in self._compared
        }
        return present(
            {
                "cost": {
                    name: series((getattr(one, name) if one else None for one in records), 3)
                    for name in names
                },
                "sqnr": sqnr,
                "data": [
                    series(map(_metric_on(one), points), 4) for one in (result.evaluations if result else ())
                ],
            }
        )


def _metric_on(evaluation: Evaluation) -> Callable[[ModelPoint | None], float | None]:
    """A night with another version of the data set has no figure, since the two would not compare."""

    def of_point(point: ModelPoint | None) -> float | None:
        same = (one for one in (point.evaluations if point else ()) if one.digest == evaluation.digest)
        return next((one.metrics.get(evaluation.metric or "") for one in same), None)

    return of_point


def _as_reported(night: Night, report: Report) -> Night:
    accepted = frozenset(one.regression.model for one in report.accepted)
    models: Mapping[str, ModelPoint] = {
        one.model: structs.replace(
            night.models.get(one.model) or ModelPoint(one.model, one.status), status=one.status
        )
        for one in report.models
    }
    regressed = accepted | {one.model for one in report.regressions}
    return replace(night, models=models, regressed=regressed, accepted=accepted)


def _counted(night: Night) -> dict[str, Any]:
    """By the rule of `groups.py`: an accepted regression leaves a bad status standing."""
    still_open = night.regressed - night.accepted
    bad = {
        model
        for model, one in night.models.items()
        if one.status.is_bad and one.status is not Status.REGRESSED
    }
    return {
        "id": night.run_id,
        "at": night.started_at,
        "regressed": len(still_open),
        "bad": len(bad - still_open),
        "accepted": len(night.accepted - bad),
    }
