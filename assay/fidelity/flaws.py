"""What a model shows to be wrong with itself, and the sentences for it. No code reads one back."""

from dataclasses import dataclass

import onnx

from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import QUIET_DB
from assay.onnx_walk import label
from assay.text import counted, some


@dataclass(frozen=True)
class Flaw:
    key: str
    """The same for the same flaw in any export of the model."""
    message: str
    is_wrong: bool = False
    """Otherwise it can be meant: a warning when the model arrives, and a regression if it comes later."""


def nan_weight(name: str, node: onnx.NodeProto) -> Flaw:
    cause = f"The weight {name!r}, which {_node(node)} reads, holds NaN."
    advice = "Training diverged, or a conversion divided by zero: export a sound checkpoint."
    return Flaw("nan", f"{cause} {advice}", is_wrong=True)


def in_training(nodes: list[onnx.NodeProto]) -> Flaw:
    others = (
        f", as {'is' if len(nodes) == 2 else 'are'} {counted(len(nodes) - 1, 'other')}" if nodes[1:] else ""
    )
    does = "drops values at random" if nodes[0].op_type == "Dropout" else "normalizes by its own batch"
    cause = f"The node {_node(nodes[0])} is in training mode{others}, so it {does}."
    return Flaw("training", f"{cause} Unless that is meant, call model.eval() before the export.")


def fixed_axis(place: str, name: str, extent: int, refusal: str) -> Flaw:
    cause = f"The axis {name!r} is declared open, and the model runs only when it is {extent}."
    advice = "The export probably fixed an extent that it traced. Export it open, or declare it fixed."
    return Flaw(f"axis {place}", f"{cause} {advice} At another extent, {refusal}")


def says_nothing() -> Flaw:
    cause = "Every output is empty or constant on all the inputs that were tried, so they show little."
    return Flaw("constant", f"{cause} Add samples on which it gives more.")


def rows_interact(diff: OutputDiff, axis: str) -> Flaw:
    cause = f"A row gives another result alone than in a batch, along the axis {axis!r}: {_size(diff)}."
    advice = "Unless that is meant, look for a node in training mode, or one that works along the wrong axis."
    return Flaw("rows", f"{cause} {advice}")


def padding_leaks(diff: OutputDiff, mask: str, side: str, *, is_ignored: bool, is_wrong: bool) -> Flaw:
    cause = f"Padding on the {side} changes the real positions: {_size(diff)}."
    if is_ignored:
        advice = f"The input {mask!r} has no effect. Export the model with a mask that hides something."
    elif diff.new_nonfinite:
        advice = f"Look for an infinity that {mask!r} brings in: times zero, or in a whole row, it gives NaN."
    else:
        advice = f"Unless that is meant, look for a mean, a sum or an attention that {mask!r} does not reach."
    return Flaw("padding", f"{cause} {advice}", is_wrong)


def cache_differs(diff: OutputDiff, *, is_wrong: bool) -> Flaw:
    cause = f"A token gives another result with the cache than without it: {_size(diff)}."
    advice = "Look for positions that do not go on from the cache's length, or a cache that is not read."
    return Flaw("cache", f"{cause} {advice}", is_wrong)


def sees_later_tokens(diff: OutputDiff) -> Flaw:
    cause = f"A token's result depends on later tokens, so the cache gives other results: {_size(diff)}."
    advice = "Unless it is only ever given one token a call, export it with several, to keep its causal mask."
    return Flaw("causality", f"{cause} {advice}")


def optimizer_differs(diff: OutputDiff, *, is_wrong: bool) -> Flaw:
    cause = f"With ONNX Runtime's optimizer off, {_size(diff)}, which is more than rounding explains."
    advice = "Name the node with `assay compare MODEL MODEL --baseline-optimizer off --locate`."
    return Flaw("optimizer", f"{cause} {advice}", is_wrong and diff.sqnr_db < QUIET_DB)


def unnoticed_weights(names: list[str]) -> str:
    cause = f"No example shows that the values of the weight {some(map(repr, names), 3)} have changed."
    return f"{cause} Add a sample that reads what changed."


def over_its_limit(name: str, fault: str) -> str:
    subject = f"{name} was" if name else "Its probes were"
    return f"{subject} left out, since the model {fault}. That is not held against it."


def probing_broke(fault: str) -> str:
    return f"Its probes were left out, since probing it {fault}. This is a fault in Assay: please report it."


def _node(node: onnx.NodeProto) -> str:
    return f"{label(node)!r} ({node.op_type})"


def _size(diff: OutputDiff) -> str:
    how = "has NaN or infinity" if diff.new_nonfinite else f"agrees to only {diff.sqnr_db:.0f} dB"
    return f"the output {diff.output!r} {how if diff.new_nonfinite or diff.sqnr_db > -300 else 'differs'}"
