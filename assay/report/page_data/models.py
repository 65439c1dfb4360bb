"""A row of the table for each model, and all that its panel shows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.trends import Night
from assay.fidelity.results import Measurement, ModelResult, Status, TargetResult
from assay.report import groups, wording
from assay.report.baseline_figures import figures_against_baseline
from assay.report.commands import Commands
from assay.report.page_data.checks import checks_of
from assay.report.page_data.data_sets import evaluated
from assay.report.page_data.figures import figure, present
from assay.report.page_data.layers import layers_of
from assay.report.page_data.outputs import ErrorPlot, listed_outputs, plotted, worst_outputs, worst_sqnr
from assay.report.page_data.trends import Trends
from assay.report.records import Report

Fields = dict[str, Any]


class PageData:
    def __init__(
        self,
        report: Report,
        nights: Sequence[Night],
        rows: Mapping[str, Sequence[Measurement]],
        plots: Mapping[str, ErrorPlot],
        history: Mapping[str, Accepted],
    ) -> None:
        self._report, self._rows, self._plots, self._history = report, rows, plots, history
        self.groups, self.commands = groups.groups_of(report), Commands(report, rows, history)
        self._trends, self._already_bad = Trends(report, nights), report.already_bad
        self._results = {one.model: one for one in report.models}
        self._accepted = {one.regression.model: one for one in report.accepted}
        self._regressions = {
            **{one.model: one.regression for one in self._already_bad.values() if one.regression},
            **{model: one.regression for model, one in self._accepted.items()},
            **{one.model: one for one in report.regressions},
        }
        self._events = {model: at for at, event in enumerate(report.events) for model in event.models}
        self._changes = {row[0]: row[2:] for row in wording.change_rows(report, with_unmoved=True)}
        self._notes, self._variants = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for note in report.unjudged:
            self._notes[note.model].append(note.message)
        for one in report.models:
            if one.baseline and not one.baseline.is_earlier_version:
                self._variants[one.baseline.model].append(one.model)

    def documents(self) -> Iterator[Fields]:
        """The first has the table. One for each of its rows follows, which the page parses when it opens."""
        models = list(map(self._of_model, self.groups))
        yield {
            "run": self._report.run_id,
            "against": self._report.against,
            "isGate": self._report.gate is not None,
            "statuses": list(Status),
            "groups": list(groups.tally(self.groups)),
            **self._trends.of_fleet(),
            "models": [row for row, _ in models],
        }
        yield from (panel for _, panel in models)

    def _of_model(self, model: str) -> tuple[Fields, Fields]:
        result, regression = self._results.get(model), self._regressions.get(model)
        decision, plot = self._accepted.get(model), self._plots.get(model)
        why = wording.why(result) if result else wording.GONE
        row = {
            "id": model,
            "group": self.groups[model],
            "status": result.status if result else "missing",
            "kind": regression and wording.KINDS[regression.kind],
            "event": self._events.get(model),
            "ran": model in self._changes or None,
            "accepted": decision and wording.signature(decision),
            "reason": regression.message if regression and not decision else why,
            **self._trends.statuses(model),
        }
        is_told = regression and (
            not result or regression.kind == "status" or result.status is Status.REGRESSED
        )
        panel = {
            "regression": regression,
            "why": None if is_told and not decision else why,
            "unjudged": self._notes.get(model),
            "change": self._changes.get(model),
            "commands": self.commands.of_model(model),
            "plot": plot and plotted(plot),
            "variants": self._variants.get(model),
            "trend": self._trends.figures(model, result),
        }
        if result:
            rows = self._rows.get(model, ())
            outputs, checks = worst_outputs(rows), checks_of(result, rows, self._history.get(model))
            row |= {
                "held": {check: one.outcome for check, one in checks.items()},
                "sqnr": worst_sqnr(outputs),
                "latency": figure(result.cost.warm_seconds if result.cost else result.latency_seconds),
                "memory": result.peak_memory_bytes,
            }
            panel |= {
                "extents": {check: one.extent for check, one in checks.items()},
                "baseline": self._baseline_of(result, rows),
                "layers": layers_of(rows),
                **listed_outputs(outputs),
                **_facts_of(result),
            }
        return present(row), present(panel)

    def _baseline_of(self, result: ModelResult, rows: Sequence[Measurement]) -> Fields | None:
        if (baseline := result.baseline) is None:
            return None
        figures = figures_against_baseline(result, self._history.get(result.model), rows)
        return present(
            {
                "model": baseline.model,
                "isEarlierVersion": baseline.is_earlier_version,
                "layers": baseline.layers,
                "limits": result.provenance.settings.get("fidelity"),
                **(figures._asdict() if figures else {}),
            }
        )


def _facts_of(result: ModelResult) -> Fields:
    return {
        "warnings": result.warnings,
        "evaluations": list(map(evaluated, result.evaluations)),
        "targets": [_target(one, result.provenance.device) for one in result.targets],
        "firstCall": figure(result.latency_seconds),
        "load": result.cost and figure(result.cost.load_seconds),
        "size": result.cost and result.cost.file_bytes,
        "digest": result.model_digest,
        "version": result.version,
        "runtime": result.provenance.runtime,
        "device": result.provenance.device,
        "placement": wording.fallbacks(result.placement),
        "settings": ", ".join(f"{key} = {value}" for key, value in result.provenance.settings.items()),
    }


def _target(target: TargetResult, own_device: str | None) -> Fields:
    return present(
        {
            "name": target.name,
            "status": Status.REGRESSED if target.decline and not target.status.is_bad else target.status,
            "engine": target.runtime or target.settings.get("provider"),
            "device": None if own_device and target.device.startswith(own_device) else target.device,
            "precision": target.precision,
            "figure": wording.figure_of(target) if target.agreements else None,
            "limits": target.limits,
            "why": " ".join(
                filter(None, [target.decline or target.message, wording.fallbacks(target.placement)])
            ),
        }
    )
