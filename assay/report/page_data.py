"""What the page's script knows of a report. `assets/main.js` reads it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from assay.fidelity.diffs import OF_PRECISION
from assay.fidelity.history.trends import RECENT_RUNS, THINNED_RUNS, Night
from assay.fidelity.metrics.profiles import ErrorProfile
from assay.fidelity.results import Measurement, ModelResult, Status
from assay.formats.values import PROBE
from assay.report import wording
from assay.report.records import Report

Place = tuple[str, str, str]
"""An example, an output and a comparison."""

_COMPARISONS = ("reference", "history", "baseline", "device", "source")
_MOST_OUTPUTS = 12


class ErrorPlot(NamedTuple):
    example: str
    output: str
    comparison: str
    profile: ErrorProfile


def page_data(
    report: Report,
    nights: Sequence[Night],
    rows: Mapping[str, Sequence[Measurement]],
    plots: Mapping[str, ErrorPlot],
) -> dict[str, Any]:
    results = {result.model: result for result in report.models}
    regressions = {one.model: one for one in report.regressions}
    accepted = {one.regression.model: one for one in report.accepted}
    notes: dict[str, list[str]] = {}
    for note in report.unjudged:
        notes.setdefault(note.model, []).append(note.message)
    comparisons = {key for night in nights for key in night.sqnr_db}
    models = []
    for model in dict.fromkeys([*regressions, *results, *accepted]):
        decision, plot = accepted.get(model), plots.get(model)
        entry = {
            "id": model,
            **(_result(results[model]) if model in results else {"status": "missing", "why": "It is gone."}),
            "regression": decision.regression if decision else regressions.get(model),
            "accepted": decision and wording.signature(decision),
            "unjudged": notes.get(model),
            **_outputs(rows.get(model, ())),
            "plot": plot and _plot(plot),
            "trend": _trend(model, nights, [one for one in _COMPARISONS if (model, one) in comparisons]),
        }
        models.append({key: value for key, value in entry.items() if value not in (None, (), [])})
    return {
        "against": report.against,
        "statuses": list(Status),
        "nights": [_night(night) for night in nights],
        # With a full sample, the runs before this index are only some of those that there were.
        "seam": len(nights) - RECENT_RUNS if len(nights) == RECENT_RUNS + THINNED_RUNS else 0,
        "models": models,
    }


def worst_outputs(rows: Iterable[Measurement]) -> dict[Place, dict[str, Measurement]]:
    """Each compared output's rows by metric. Those that broke a limit come first, and probes last."""
    outputs: dict[Place, dict[str, Measurement]] = {}
    for row in rows:
        if row.comparison and row.comparison != "labels" and row.metric not in OF_PRECISION:
            comparison = f"{row.comparison} ({row.target})" if row.target else row.comparison
            outputs.setdefault((row.example, row.output, comparison), {})[row.metric] = row

    def rank(place: Place) -> tuple[bool, bool, float]:
        return _passed(outputs[place]) is not False, _is_aside(place), _sqnr_db(outputs[place])

    return {place: outputs[place] for place in sorted(outputs, key=rank)}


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


def _result(result: ModelResult) -> dict[str, Any]:
    return {
        "status": result.status,
        "compared": result.compared,
        "why": wording.why(result),
        "warnings": result.warnings,
        "latency": _figure(result.latency_seconds),
        "memory": result.peak_memory_bytes,
        "digest": result.model_digest,
        "version": result.version,
        "baseline": result.baseline and f"{result.baseline.model}: {wording.figure_of(result.baseline)}",
        "runtime": result.provenance.runtime,
        "device": result.provenance.device,
        "placement": wording.fallbacks(result.placement) or None,
        "targets": [wording.target_line(target) for target in result.targets],
        "settings": ", ".join(f"{key} = {value}" for key, value in result.provenance.settings.items())
        or None,
    }


def _outputs(rows: Iterable[Measurement]) -> dict[str, Any]:
    outputs = worst_outputs(rows)
    listed = [
        {
            "at": place,
            "passed": _passed(metrics),
            "sqnr": _figure(_sqnr_db(metrics)),
            "least": _figure(metrics["sqnr_db"].limit) if "sqnr_db" in metrics else None,
            "metrics": {
                name: _figure(row.value, 6 if name == "cosine" else 4) for name, row in metrics.items()
            },
        }
        for place, metrics in list(outputs.items())[:_MOST_OUTPUTS]
    ]
    telling = (one for place, one in outputs.items() if not _is_aside(place) or _passed(one) is False)
    worst = min(map(_sqnr_db, telling), default=None)
    return {"outputs": listed, "unlisted": len(outputs) - len(listed) or None, "sqnr": _figure(worst)}


def _plot(plot: ErrorPlot) -> dict[str, Any]:
    peaks = list(map(_figure, plot.profile.peaks))
    return {"at": (plot.example, plot.output, plot.comparison), **asdict(plot.profile), "peaks": peaks}


def _trend(model: str, nights: Sequence[Night], comparisons: list[str]) -> dict[str, Any]:
    """`status` has a character for each night: a rank, or a space where the model was absent."""
    points = [night.models.get(model) for night in nights]
    return {
        "status": "".join(str(point.status.rank) if point else " " for point in points),
        "regressed": [index for index, night in enumerate(nights) if model in night.regressed],
        "latency": [_figure(point.latency_seconds, 3) if point else None for point in points],
        "mebibytes": [
            _figure(point.peak_memory_bytes / 2**20) if point and point.peak_memory_bytes else None
            for point in points
        ],
        "sqnr": {one: [_figure(night.sqnr_db.get((model, one))) for night in nights] for one in comparisons},
    }


def _night(night: Night) -> dict[str, Any]:
    bad = {model for model, point in night.models.items() if point.status.is_bad}
    return {
        "id": night.run_id,
        "at": night.started_at,
        "runtime": night.runtime_version,
        "models": len(night.models),
        "regressions": len(night.regressed),
        "bad": len(bad - night.regressed),
    }


def _figure(value: float | None, digits: int = 4) -> float | str | None:
    """Short, since a page can hold a million. JSON has no infinity, so those are "+", "-" and "nan"."""
    if value is None or math.isfinite(value):
        return value and float(f"{value:.{digits}g}")
    return "nan" if math.isnan(value) else "+" if value > 0 else "-"
