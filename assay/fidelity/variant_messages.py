"""The sentences about a variant's weights, layers and outputs. No code reads one back."""

from collections.abc import Sequence

import onnx

from assay.fidelity.diffs import OutputDiff
from assay.fidelity.messages import on_example
from assay.fidelity.metrics.collapse import Collapse
from assay.fidelity.rounding.findings import Cause, Finding
from assay.fidelity.rounding.halves import Loss
from assay.onnx_walk import label
from assay.text import counted, some

SET_A_LIMIT = 'To judge it, set a limit such as "cosine >= 0.99".'
OTHER_ENGINE = "Each engine rounds a model with fewer bits in its own way, so only a limit can judge this."
NO_BASELINE = "Its fidelity limit cannot be applied, since it has no baseline. Name one with `baseline`."
FULL_PRECISION = (
    "It has its baseline's precision, so it should agree. If it is meant to differ, set a `fidelity` limit, "
    'or `baseline = ""`.'
)
IN_DOUBT = (
    'Its name does not say that it should agree. If it should, set `baseline`; if not, `baseline = ""`.'
)
NO_SAMPLES = "Only samples can show whether its calibrated ranges fit."
FAR_OFF = (
    "That is too little to pass: either its calibrated ranges are wrong, or made-up inputs do not suit them. "
    "Add samples, which tell the two apart."
)
OUT_OF_RANGE = (
    "Made-up inputs lie outside the range that it was calibrated for, so only its weights and layers were "
    "judged. Add samples."
)
OTHER_WEIGHTS = "Most of its layers differ: if it was trained further, set a limit, which then decides."

_CAUSES: dict[Cause, str] = {
    "scale": "The weight {weight} has a wrong scale{channels}. Check its scales and their axis.",
    "zero point": "The weight {weight} has a wrong zero point{channels}. Check whether its codes are signed.",
    "transposed": "The weight {weight} is transposed. Check the layout that the conversion assumed.",
    "saturated": "The weight {weight} is saturated{channels}. Widen its range, to keep its large values.",
    "coarse": "The weight {weight} has so large a scale that few codes are in use. Quantize it again.",
    "zeroed": "The weight {weight} is zero{channels}, and the baseline's is not. Convert it again.",
    "other": "The weight {weight} has other values{channels}. Convert it again from this baseline.",
    "bias lost": "Its bias{spaced} is lost. Convert it again, or leave this node out of the conversion.",
    "attribute": "Its attribute {detail!r} is not the baseline's. Check what the conversion did to it.",
    "operator": "The baseline has the node {detail} there. Check what the conversion replaced.",
    "node lost": "The baseline has the node {detail} before it. Check what the conversion removed.",
    "activation scale": "It has another scale or zero point than the node that quantized its input.",
    "unknown": "Its weights do not show why. Check what it reads, and its constants.",
}
_LOSSES = {
    "overflow": "overflows, since its result passes 65504",
    "underflow": "underflows, since its result is too small for 16 bits",
    "rounding": "loses its result to rounding",
}
_KINDS = {"constant": "constant where its baseline's", "unrelated": "unrelated to its baseline's, which"}


def of_finding(finding: Finding) -> str:
    node = f"{finding.node!r} ({finding.op_type})"
    if finding.cause == "clipped":
        cause = f"The node {node} has clipped {finding.detail} of the activation {finding.weight!r}"
        return f"{cause} (SQNR {finding.sqnr_db:z.0f} dB). Calibrate it again, on inputs like the real ones."
    if finding.cause == "erased":
        cause = f"The node {node} has so coarse a scale that it erases the activation {finding.weight!r}."
        return f"{cause} Calibrate it again, without outliers, or leave it in float."
    subject = f"A weight of the node {node}" if finding.is_by_weight else f"The layer {node}"
    size = f"{finding.excess_db:z.0f} dB above" if finding.excess_db < 200 else "far above"
    channels = f" in {finding.detail} of its channels" if finding.is_by_weight and finding.detail else ""
    weight = repr(finding.weight)
    parts = {"weight": weight, "spaced": f" {weight}" * bool(finding.weight), "channels": channels}
    cause = _CAUSES[finding.cause].format(detail=finding.detail, **parts)
    return f"{subject} has an error {size} what its precision predicts. {cause}"


def of_collapse(output: str, collapse: Collapse, erased: Sequence[str]) -> str:
    if collapse.kind == "empty":
        cause = f"The output {output!r} has collapsed: it is always empty where its baseline's is not."
    elif collapse.part == "output":
        cause = f"The output {output!r} has collapsed: it is {_KINDS[collapse.kind]} varies."
    else:
        share = f"{collapse.count:,} of the {collapse.total:,} {collapse.part} of the output {output!r}"
        cause = f"{share} have collapsed: they are {_KINDS[collapse.kind]} vary."
    if erased:
        return f"{cause} {_erases(erased)}"
    return f"{cause} Look for values of very different sizes that share one scale; `--locate` names the node."


def of_erasure(erased: Sequence[str], sqnr_db: float) -> str:
    return f"The variant has collapsed, and agrees with its baseline to {sqnr_db:z.0f} dB. {_erases(erased)}"


def of_half_loss(example: str, diff: OutputDiff, loss: Loss | None) -> str:
    sqnr_db = diff.metrics["half_sqnr_db"]
    effect = "has NaN or infinity" if diff.new_nonfinite else f"agrees to only {sqnr_db:z.0f} dB"
    cause = f"{on_example(example)} in float16 as a GPU computes it, the output {diff.output!r} {effect}."
    if loss is None:
        return f"{cause} Keep the nodes that lose it in float32."
    node = f"The node {label(loss.node)!r} ({loss.node.op_type}) {_LOSSES[loss.kind]}."
    return f"{cause} {node} Keep it and its neighbours in float32, as with `node_block_list`."


def of_pass(sqnr_db: float | None, unequal: float, layers: int) -> str:
    """`unequal` is the greatest share that differs in an output that has no floats."""
    figures = [] if sqnr_db is None else [f" to {sqnr_db:.1f} dB"]
    figures += [f" on {1 - unequal:.1%} of its labels"] if unequal else []
    held = f"{counted(layers, 'layer')} held to the error that rounding predicts"
    return f"It agrees with its baseline{' and'.join(figures)}, with {held}."


def unjudged(sqnr_db: float | None, reason: str) -> str:
    figure = (
        "differs from its baseline" if sqnr_db is None else f"agrees with its baseline to {sqnr_db:.1f} dB"
    )
    return f"It {figure}, and its layers could not be judged. {reason} {SET_A_LIMIT}"


def unknown_rounding(operators: Sequence[str]) -> str:
    return f"Assay cannot predict the rounding of {some(operators)}."


def unpaired(baseline: str) -> str:
    return f"Its name suggests a variant, but its graph is not that of {baseline}. Name its `baseline`."


def only_right_padding(node: onnx.NodeProto) -> str:
    cause = f"It needs its padding on the right: the node {label(node)!r} takes the mask as a length."
    return f"{cause} To pad on the left, fuse the attention with the raw mask."


def _erases(erased: Sequence[str]) -> str:
    return (
        f"The node {erased[0]!r} has so coarse a scale that all its values get one code. Calibrate it again."
    )
