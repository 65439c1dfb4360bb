"""A variant with fewer bits against what those bits predict: its layers, its float16, and any collapse."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from assay.fidelity import variant_messages as say
from assay.fidelity.checks.halves import Reference, half_diffs
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import EXCESS_DB, Policy, judge
from assay.fidelity.metrics.collapse import Collapse, Pool
from assay.fidelity.results import Status, Verdict
from assay.fidelity.rounding.calibration import IN_RANGE
from assay.fidelity.rounding.findings import Finding
from assay.fidelity.rounding.measure import Rounding, Trial, measure_rounding
from assay.fidelity.side_by_side import Call, Run
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.values import Example, tensors_of
from assay.onnx_walk import all_nodes
from assay.protocol.tolerances import Limit, Tolerance
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.traits import chosen_outputs
from assay.scratch import ScratchFolder

_MOST_BYTES_KEPT = 128 * 2**20
_MOST_SAMPLES_IN_HALVES, _MOST_BRANCHES, _MOST_FINDINGS = 8, 3, 20
# An example that agrees so much less than the first may reach a fault that the first does not.
_SUSPICIOUS_FALL_DB, _LOUD_DB = 10.0, 30.0
_WORKING_DB = 6.0
_ERASED_DB = 10.0
_RUINED_DB, _MOST_UNEQUAL = 15.0, 0.2

Measured = tuple[OutputDiff, str]
"""With what to say if the judge fails it."""


class Realism(IntEnum):
    """Only the best inputs at hand speak for a variant, since others may leave its calibrated range."""

    MADE_UP = 0
    IN_RANGE = 1
    SAMPLE = 2


@dataclass
class Seen:
    """What the side-by-side run showed, beyond its figures."""

    trials: dict[str, Trial] = field(default_factory=dict)
    references: list[Reference] = field(default_factory=list)
    pools: defaultdict[tuple[Realism, str], Pool] = field(default_factory=lambda: defaultdict(Pool))
    """The name is the variant's for an output."""
    keeps_references: bool = False
    _bytes: int = 0

    def watch(self, call: Call, theirs: Run, ours: Run, names: Mapping[str, str]) -> None:
        example = replace(ours.example, name=call.label)
        self.trials[call.label] = Trial(theirs.example, example, names)
        expected = {own: theirs.outputs[name] for name, own in names.items()}
        for name, value in expected.items():
            sides = [example.visible(name, one, -math.inf) for one in (ours.outputs[name], value)]
            if isinstance(sides[0], np.ndarray) and isinstance(sides[1], np.ndarray):
                self.pools[realism_of(example), name].add(sides[0], sides[1])
        size = sum(tensor.nbytes for value in expected.values() for tensor in tensors_of(value))
        samples = sum(not one.example.probe for one in self.references)
        has_room = not self.references or self._bytes + size <= _MOST_BYTES_KEPT
        if self.keeps_references and has_room and (example.probe or samples < _MOST_SAMPLES_IN_HALVES):
            self.references.append(Reference(example, expected))
            self._bytes += size


def realism_of(example: Example) -> Realism:
    if example.name == IN_RANGE:
        return Realism.IN_RANGE
    return Realism.MADE_UP if example.made_up or example.probe else Realism.SAMPLE


def verdicts_on(measured: Sequence[Measured]) -> list[Verdict]:
    rulings = ((judge(diff, Policy()), text) for diff, text in measured)
    return [Verdict(Status.FAIL, text) for ruling, text in rulings if ruling.status is Status.FAIL]


class PrecisionCheck:
    def __init__(
        self, baseline: Model | None, variant: Model, seen: Seen, diffs: Sequence[OutputDiff]
    ) -> None:
        self._baseline, self._variant, self._seen, self._diffs = baseline, variant, seen, diffs

    @cached_property
    def unsteady(self) -> set[str]:
        """The variant's outputs that honest rounding can change beyond recognition."""
        names = next((trial.outputs for trial in self._seen.trials.values()), {})
        first = next((trial.ours for trial in self._seen.trials.values()), None)
        if self._variant.random_operators:
            return set(names.values())
        ordered = set(first.order.outputs if first and first.order else ())
        if isinstance(self._baseline, OnnxFile):
            chosen = chosen_outputs(self._baseline.structure.proto)
            return {own for name, own in names.items() if name in chosen or name in ordered or own in ordered}
        return ordered

    def misfits(self, diff: OutputDiff) -> bool:
        """Whether an output is missing, or has a type or a shape that rounding does not explain."""
        return bool(diff.mismatch) and not (diff.mismatch == "extent" and diff.output in self.unsteady)

    @property
    def sqnr_db(self) -> float | None:
        """That of its worst float output, on real inputs if there are any."""
        figures = self._figures()
        return min((figures[label] for label in self._own_labels() if label in figures), default=None)

    @property
    def unequal(self) -> float:
        """The greatest share that differs in an output that has no floats."""
        labels = self._own_labels()
        own = (one for one in self._diffs if one.example in labels and not (one.has_floats or one.mismatch))
        return max((one.metrics.get("mismatch_fraction", 0.0) for one in own), default=0.0)

    def findings_of(self, rounding: Rounding) -> list[Measured]:
        """Each fault, or else the layer that came nearest to being one."""
        findings = rounding.findings or list(filter(self._reaches_an_output, rounding.ruinous))
        return list(map(_measured, findings[:_MOST_FINDINGS] or filter(None, [rounding.worst])))

    def _reaches_an_output(self, finding: Finding) -> bool:
        """An outlier that calibration cuts off on purpose costs an output less than it does its own value."""
        least = _RUINED_DB if finding.cause == "erased" else finding.sqnr_db + 1
        return self._is_below(least) and not self._variant.random_operators

    @property
    def is_far_off(self) -> bool:
        """Whether an output is as far from its baseline's as a ruined activation would leave it."""
        return self._is_below(_RUINED_DB)

    def _is_below(self, least_db: float) -> bool:
        return self.unequal > _MOST_UNEQUAL or (self.sqnr_db is not None and self.sqnr_db < least_db)

    def rounding(self) -> Rounding:
        """It raises an `AssayError` if a side has no ONNX graph, or cannot be run node by node."""
        assert self._baseline is not None
        for model in (self._baseline, self._variant):
            model.release()
        with ScratchFolder("graphs") as scratch:
            trials, graphs = [], []
            for trial in self._trials():
                sides = [
                    _graph_of(self._baseline, trial.theirs, scratch / "baseline"),
                    _graph_of(self._variant, trial.ours, scratch / "variant"),
                ]
                graphs = [graph for graph, _ in sides]
                outputs = {
                    self._baseline.graph_name(name, trial.theirs): self._variant.graph_name(own, trial.ours)
                    for name, own in trial.outputs.items()
                }
                trials.append(Trial(sides[0][1], sides[1][1], outputs))
                if not (isinstance(self._baseline, OnnxFile) and isinstance(self._variant, OnnxFile)):
                    break  # Each example of a bundle may have another graph.
            return measure_rounding(graphs[0], graphs[1], trials, self._variant.target)

    @property
    def has_samples(self) -> bool:
        return self._realism is Realism.SAMPLE

    def collapses(self, erased: Sequence[str]) -> Iterator[Measured]:
        tolerance = Tolerance((Limit("collapsed_fraction", True, 0.0),))
        for output, collapse in self._collapses.items():
            metrics = {"collapsed_fraction": collapse.count / collapse.total}
            diff = OutputDiff("baseline", "outputs", output, metrics, tolerance)
            yield diff, say.of_collapse(output, collapse, erased)
        if erased and not self._collapses and (sqnr_db := self.sqnr_db) is not None and sqnr_db < _ERASED_DB:
            diff = OutputDiff("baseline", "layers", erased[0], {"collapsed_fraction": 1.0}, tolerance)
            yield diff, say.of_erasure(erased, sqnr_db)

    def halves(self) -> Iterator[Measured]:
        if not (
            isinstance(self._variant, OnnxFile)
            and self._seen.references
            and self._variant.structure.proto.graph.node
        ):
            return
        self._variant.release()
        graph, target = self._variant.structure, self._variant.target
        for diff, loss in half_diffs(graph, target, self._seen.references, self.unsteady):
            yield diff, say.of_half_loss(diff.example.removesuffix(" in float16"), diff, loss)

    @cached_property
    def _realism(self) -> Realism:
        """An input's range is believed only if the rest of the variant works in it."""
        found = {realism_of(one.ours) for one in self._seen.trials.values()}
        if self._figures().get(IN_RANGE, -math.inf) < _WORKING_DB:
            found.discard(Realism.IN_RANGE)
        return max(found, default=Realism.MADE_UP)

    @cached_property
    def _collapses(self) -> dict[str, Collapse]:
        found = {
            output: pool.collapse(may_differ=output in self.unsteady, made_up=not self.has_samples)
            for (realism, output), pool in self._seen.pools.items()
            if realism is self._realism
        }
        return {output: one for output, one in found.items() if one}

    def _own_labels(self) -> list[str]:
        best = {
            label: one for label, one in self._seen.trials.items() if realism_of(one.ours) is self._realism
        }
        return [label for label, one in best.items() if not one.ours.probe] or list(best)[:1]

    def _figures(self) -> dict[str, float]:
        """By example. An output of another length has none."""
        figures: dict[str, float] = {}
        for diff in (one for one in self._diffs if one.has_floats and not one.mismatch):
            figures[diff.example] = min(figures.get(diff.example, math.inf), diff.sqnr_db)
        return figures

    def _trials(self) -> list[Trial]:
        """The first example, a padded one, those of other branches, and those that agree far less."""
        trials, figures = self._seen.trials, self._figures()
        first, *_ = labels = self._own_labels()[:1]
        padded = [label for label, one in trials.items() if one.ours.padded_side == "right"][:1]
        if padded and not trials[first].ours.padded_side:
            labels = padded if self._realism is Realism.MADE_UP else labels + padded
        if isinstance(self._variant, OnnxFile) and any(
            one.op_type == "If" for one in all_nodes(self._variant.operators)
        ):
            labels += [label for label, one in trials.items() if one.ours.probe == "branch"][:_MOST_BRANCHES]
        least = min(figures.get(first, -math.inf) - _SUSPICIOUS_FALL_DB, _LOUD_DB)
        worse = [label for label, figure in figures.items() if figure < least and not self.unsteady]
        worst_by_kind = {trials[one].ours.probe: one for one in sorted(worse, key=lambda one: -figures[one])}
        return [trials[label] for label in dict.fromkeys([*labels, *worst_by_kind.values()])]


def _measured(finding: Finding) -> Measured:
    part = "weight" if finding.is_by_weight else "layer"
    metric = f"{part}_excess_db"
    tolerance = Tolerance((Limit(metric, True, EXCESS_DB),))
    diff = OutputDiff("baseline", f"{part}s", finding.node, {metric: finding.excess_db}, tolerance)
    return diff, say.of_finding(finding)


def _graph_of(model: Model, example: Example, scratch: Path) -> tuple[OnnxModel, Example]:
    path, by_graph = model.as_onnx(example, scratch)
    return model.structure if isinstance(model, OnnxFile) else open_model(path), by_graph
