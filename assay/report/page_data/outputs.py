"""How far each output of a model is from what it was compared with."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict

from assay.fidelity.diffs import OF_PRECISION
from assay.fidelity.metrics.profiles import ErrorProfile
from assay.fidelity.results import Measurement
from assay.formats.values import PROBE
from assay.report.page_data.figures import Figure, figure
from assay.report.page_data.layers import OF_EACH_LAYER

Place = tuple[str, str, str]
"""An example, an output and a comparison."""
Outputs = dict[Place, dict[str, Measurement]]

_MOST_OUTPUTS = 12
_SHOWN_METRICS = ("max_abs", "cosine", "mismatch_fraction", "top1_agreement")
_OF_NO_OUTPUT = frozenset((*OF_PRECISION, *OF_EACH_LAYER))


class ErrorPlot(NamedTuple):
    example: str
    output: str
    comparison: str
    profile: ErrorProfile


def worst_outputs(rows: Iterable[Measurement]) -> Outputs:
    """Each compared output's rows by metric. Those that broke a limit come first, and probes last."""
    outputs: Outputs = {}
    for row in rows:
        if row.comparison and row.comparison != "labels" and row.metric not in _OF_NO_OUTPUT:
            comparison = f"{row.comparison} ({row.target})" if row.target else row.comparison
            outputs.setdefault((row.example, row.output, comparison), {})[row.metric] = row

    def rank(place: Place) -> tuple[bool, bool, float]:
        return _passed(outputs[place]) is not False, _is_aside(place), _sqnr_db(outputs[place])

    return {place: outputs[place] for place in sorted(outputs, key=rank)}


def worst_sqnr(outputs: Outputs) -> Figure:
    """On its own examples. Probes give the figure if only they break a limit."""
    own = [one for place, one in outputs.items() if not _is_aside(place)]
    if all(_passed(one) is not False for one in own):
        own += (one for place, one in outputs.items() if _is_aside(place) and _passed(one) is False)
    return figure(min(map(_sqnr_db, own), default=None))


def listed_outputs(outputs: Outputs) -> dict[str, Any]:
    listed = [
        {
            "at": place,
            "passed": _passed(metrics),
            "sqnr": figure(_sqnr_db(metrics)),
            "limits": [
                (name, figure(row.limit, 6)) for name, row in metrics.items() if row.limit is not None
            ],
            "metrics": {
                name: figure(row.value, 6 if name == "cosine" else 4)
                for name, row in metrics.items()
                if name in _SHOWN_METRICS
            },
        }
        for place, metrics in list(outputs.items())[:_MOST_OUTPUTS]
    ]
    return {"outputs": listed, "unlisted": len(outputs) - len(listed) or None}


def plotted(plot: ErrorPlot) -> dict[str, Any]:
    peaks = list(map(figure, plot.profile.peaks))
    return {"at": (plot.example, plot.output, plot.comparison), **asdict(plot.profile), "peaks": peaks}


def _is_aside(place: Place) -> bool:
    return place[0].startswith(PROBE) or place[2] == "invariance"


def _passed(metrics: Mapping[str, Measurement]) -> bool | None:
    judged = [row.passed for row in metrics.values() if row.passed is not None]
    return all(judged) if judged else None


def _sqnr_db(metrics: Mapping[str, Measurement]) -> float:
    if "sqnr_db" in metrics:
        return metrics["sqnr_db"].value
    return (
        math.inf if "mismatch_fraction" in metrics and not metrics["mismatch_fraction"].value else -math.inf
    )
