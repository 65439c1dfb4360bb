"""Measure a variant against its baseline, layer by layer and weight by weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay.errors import AssayError
from assay.fidelity.rounding.clipping import Clipping, clipped
from assay.fidelity.rounding.findings import Finding, findings_in, weight_gaps
from assay.fidelity.rounding.folding import folded_like
from assay.fidelity.rounding.gaps import Gap
from assay.fidelity.rounding.layers import Tracing
from assay.fidelity.rounding.lowering import stated_name
from assay.fidelity.rounding.records import Known, Recording
from assay.fidelity.rounding.traced import Layer
from assay.fidelity.rounding.weights import WeightGap, Weights
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Example, Value
from assay.onnx_walk import label
from assay.runtime.target import Target
from assay.scratch import ScratchFolder


class Trial(NamedTuple):
    """One example, by each side's names."""

    theirs: Example
    ours: Example
    outputs: Mapping[str, str]
    """The variant's name for each of the baseline's."""


@dataclass(frozen=True)
class Rounding:
    findings: Sequence[Finding]
    worst: Finding | None
    """Of the layers that agree, the one with the greatest excess."""
    layers: int
    """How many with weights were measured."""
    shared: float
    """The share of the baseline's weights, among those that the examples reach, whose layers agree."""
    has_other_weights: bool
    """Most of its layers differ, as after more training."""
    erased: Sequence[str]
    """The quantizers that give every element the same code."""
    ruinous: Sequence[Finding]
    """The quantizers that leave little of what a sample brings them."""
    has_ranges: bool
    """Some activation has a calibrated range."""
    is_out_of_range: bool
    """The first quantizer that the first example meets clips much of it."""
    unjudged: Sequence[str]
    """The operators whose rounding could not be predicted."""
    gaps: Mapping[str, Gap]
    """By node, in the order of the run: each layer that has weights or is wrong, on its worst example."""


def measure_rounding(
    baseline: OnnxModel, variant: OnnxModel, trials: Sequence[Trial], target: Target
) -> Rounding:
    layers, clips, unjudged, reached = list[Layer](), list[Clipping](), set[str](), dict[str, int]()
    erased, firsts, ruinous = list[set[str]](), list[Clipping](), list[Clipping]()
    with np.errstate(all="ignore"):
        baseline = folded_like(variant, baseline)
        for trial in trials:
            tracing = _traced(baseline, variant, trial, target, reached)
            layers += tracing.settling.layers
            made_up = trial.ours.made_up or bool(trial.ours.probe)
            clips += clipped(tracing.clippings, made_up=made_up)
            ruinous += (one for one in tracing.clippings if one.is_ruinous and not made_up)
            erased.append({label(one.quantizer.node) for one in tracing.clippings if one.is_erased})
            firsts += tracing.clippings[:1]
            unjudged.update(node.op_type for node in tracing.settling.unjudged)
        gaps = weight_gaps(Weights(variant), Weights(baseline), layers)
        findings = [*findings_in(layers, gaps), *map(_of_clipping, clips)]
    agreeing = [one for one in layers if one.fate == "agrees"]
    worst = max(agreeing, key=lambda one: one.gap.excess_db, default=None)
    shared = {name for one in agreeing for name, _ in one.baseline_weights}
    return Rounding(
        findings=list({(one.node, one.weight): one for one in reversed(findings)}.values())[::-1],
        worst=_of_agreeing(worst) if worst else None,
        layers=len({label(one.node) for one in layers if one.weights}),
        shared=sum(reached[name] for name in shared) / max(1, sum(reached.values())),
        has_other_weights=bool(findings) and _has_other_weights(layers, gaps),
        erased=sorted(set.intersection(*erased)),
        ruinous=list(map(_of_clipping, ruinous)),
        has_ranges=bool(firsts),
        is_out_of_range=bool(firsts) and firsts[0].is_severe,
        unjudged=sorted(unjudged),
        gaps=_worst_gaps(layers),
    )


def _worst_gaps(layers: Sequence[Layer]) -> dict[str, Gap]:
    gaps: dict[str, Gap] = {}
    for layer in (one for one in layers if one.weights or one.fate == "wrong"):
        name = label(layer.node)
        gaps[name] = max(gaps.get(name, layer.gap), layer.gap, key=lambda gap: gap.excess_db)
    return gaps


def _has_other_weights(layers: Sequence[Layer], gaps: Mapping[str, WeightGap]) -> bool:
    """Most differ, and so do their layers. A method that moves scales changes the weights alone."""
    kept = {name for one in layers if one.fate == "agrees" for name, _ in one.weights}
    names = {name for one in layers for name, _ in one.weights}
    changed = [name for name in names - kept if name not in gaps or not gaps[name].is_plain]
    return len(changed) >= 2 and 2 * len(changed) > len(names)


def _traced(
    baseline: OnnxModel, variant: OnnxModel, trial: Trial, target: Target, reached: dict[str, int]
) -> Tracing:
    """It adds the sizes of the baseline's weights to `reached`."""
    with ScratchFolder("values") as folder:
        recording = Recording(baseline, target, folder)
        tracing = Tracing(variant, target, recording, trial.ours)
        trace(recording, tracing, trial)
        reached.update(weight for record in recording.records for weight in record.weights)
    return tracing


def trace(recording: Recording, tracing: Tracing, trial: Trial) -> None:
    """Run the baseline and then the variant. What is found stays in the two."""
    given = {name: recording.given(name, value) for name, value in trial.theirs.inputs.items()}
    expected = recording.run(given)
    inputs = {
        name: tracing.given(value, _same(name, value, given)) for name, value in trial.ours.inputs.items()
    }
    try:
        outputs = tracing.run(inputs)
    except AssayError:
        if any(layer.fate == "wrong" for layer in tracing.settling.layers):
            return
        raise
    producers = {name: node for node in tracing.model.proto.graph.node for name in node.output}
    for theirs, ours in trial.outputs.items():
        if ours in producers:
            tracing.settling.finish(ours, outputs[ours], expected[theirs], producers[ours])


def _same(name: str, value: Value, given: Mapping[str, Known]) -> Known | None:
    """The baseline's input that holds this value, in whatever type."""
    for other in sorted(given, key=lambda one: one != name):
        theirs = given[other].value
        if isinstance(value, np.ndarray) and isinstance(theirs, np.ndarray) and value.shape == theirs.shape:
            is_cast = "O" not in (value.dtype.kind, theirs.dtype.kind)
            if np.array_equal(value, theirs.astype(value.dtype) if is_cast else theirs):
                return given[other]
    return None


def _of_agreeing(layer: Layer) -> Finding:
    return Finding(label(layer.node), layer.node.op_type, layer.gap.excess_db, layer.gap.sqnr_db)


def _of_clipping(clipping: Clipping) -> Finding:
    node, share = clipping.quantizer.node, f"{clipping.share:.0%}"
    value = stated_name(node.input[0])
    if clipping.is_coarse:
        return Finding(label(node), node.op_type, 40.0, 0.0, "erased", value)
    # Eight bits over a fitting range leave about 40 dB.
    return Finding(
        label(node), node.op_type, 40 - clipping.sqnr_db, clipping.sqnr_db, "clipped", value, share
    )
