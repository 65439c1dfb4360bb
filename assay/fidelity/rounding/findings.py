"""From the errors of a variant's layers and weights to the faults that they show, each with its cause."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from assay.fidelity.judge import EXCESS_DB
from assay.fidelity.rounding.damage import Damage
from assay.fidelity.rounding.lowering import attributes_of
from assay.fidelity.rounding.records import CONVERSIONS
from assay.fidelity.rounding.traced import Layer
from assay.fidelity.rounding.weights import PLAIN_DB, Stored, WeightGap, Weights, weight_gap
from assay.onnx_walk import label

Cause = (
    Damage
    | Literal[
        "bias lost", "attribute", "operator", "node lost", "activation scale", "clipped", "erased", "unknown"
    ]
)

# Rounding errors can line up with an input, and a layer with few channels can be unlucky.
_MOST_BY_CHANCE_DB = 25.0
_MOST_OPTIONS = 64


@dataclass(frozen=True)
class Finding:
    """One layer or weight whose error counts against the variant, or else the nearest to doing so."""

    node: str
    op_type: str
    excess_db: float
    sqnr_db: float
    cause: Cause = "unknown"
    weight: str = ""
    detail: str = ""
    """The attribute or the operator that differs, or a number of channels."""
    is_by_weight: bool = False
    """The figures are the weight's own, and not those of the layer's result."""


def weight_gaps(variant: Weights, baseline: Weights, layers: Sequence[Layer]) -> dict[str, WeightGap]:
    """A weight stands for one that the baseline reads in the same layer, or else for its namesake."""
    options = defaultdict[str, dict[str, Stored]](dict)
    for layer in layers:
        theirs = {
            name: baseline.by_name[name] for name, _ in layer.baseline_weights if name in baseline.by_name
        }
        for name, _ in layer.weights:
            options[name] |= theirs
    found = {}
    for name, weight in variant.by_name.items():
        named = [namesake] if (namesake := baseline.namesake(name)) else []
        in_layer = sorted(options.get(name, {}).values(), key=lambda one: (one is not namesake, one.name))
        gap = weight_gap(weight, in_layer or named)
        if (
            gap and not gap.is_plain and name not in options
        ):  # Two exports may number their weights differently.
            alike = [one for one in baseline.by_name.values() if one.size == gap.counterpart.size]
            other = weight_gap(weight, alike[:_MOST_OPTIONS])
            gap = other if other and other.is_plain else gap
        if gap:
            found[name] = gap
    return found


def findings_in(layers: Sequence[Layer], gaps: Mapping[str, WeightGap]) -> Iterator[Finding]:
    """Those of layers in the order of the run, and then those that only a weight shows."""
    users, blamed = defaultdict[str, list[Layer]](list), set[str]()
    for layer in layers:
        own = [gaps[name] for name, _ in sorted(layer.weights) if name in gaps]
        for one in own:
            users[one.weight.name].append(layer)
        if (layer.fate == "wrong" or _is_only_hidden(layer)) and not _is_explained(layer, own):
            yield (finding := _of_layer(layer, own))
            blamed.add(finding.weight)
    is_deliberate = any(
        gap.gap.excess_db > PLAIN_DB and name not in blamed and not _is_wrong(gap, users[name], False)
        for name, gap in gaps.items()
        if name in users
    )
    for name, gap in gaps.items():
        if name not in blamed and _is_wrong(gap, users.get(name, []), is_deliberate):
            yield _of_weight(gap)


def _is_only_hidden(layer: Layer) -> bool:
    """A coarse layer's noise can hide even another attribute from the layers after it."""
    difference = (
        _difference(layer) if layer.fate == "slight" and layer.weights and not layer.is_rescaled else None
    )
    return difference is not None and difference[0] == "attribute"


def _is_explained(layer: Layer, gaps: Sequence[WeightGap]) -> bool:
    """By plain rounding itself, or by a range that was cut to make the step finer."""
    if not (gaps and layer.is_direct and len(gaps) == len(layer.weights)) or _difference(layer):
        return False
    if all(one.is_plain for one in gaps):
        return layer.gap.excess_db <= _MOST_BY_CHANCE_DB and any(one.gap.error for one in gaps)
    return layer.gap.excess_db - max(one.shrunk_db for one in gaps) <= EXCESS_DB


def _is_wrong(gap: WeightGap, layers: Sequence[Layer], is_deliberate: bool) -> bool:
    """With `is_deliberate`, the variant's method is known to change weights."""
    if gap.is_coarse:
        return True
    if gap.is_plain or (not all(layer.is_direct for layer in layers) if layers else is_deliberate):
        return False
    if gap.bad_channels or gap.gap.excess_db <= EXCESS_DB:
        return bool(gap.bad_channels)
    is_doubted = not layers or (gap.is_matrix and any(one.fate in ("suspected", "slight") for one in layers))
    # These have a pattern that no method makes on purpose, though an example may not show it.
    is_patterned = gap.is_matrix and gap.damage in ("scale", "zero point", "transposed")
    return (
        is_patterned
        or gap.damage == "zeroed"
        or (is_doubted and gap.gap.excess_db - gap.shrunk_db > EXCESS_DB)
    )


def _of_layer(layer: Layer, gaps: Sequence[WeightGap]) -> Finding:
    damaged = [one for one in gaps if one.damage]
    # A corrected bias differs too, so a matrix that does is the likelier cause.
    worst = max(damaged, key=lambda one: (_is_plainly_damaged(one), one.gap.excess_db), default=None)
    figures = label(layer.node), layer.node.op_type, layer.gap.excess_db, layer.gap.sqnr_db
    difference = _difference(layer)
    if worst and (_is_plainly_damaged(worst) or not difference):
        return Finding(*figures, _cause_of(worst), worst.weight.name)
    if difference:
        return Finding(*figures, difference[0], detail=difference[1])
    if layer.is_shifted and len(layer.weights) < len(layer.baseline_weights):
        return Finding(*figures, "bias lost")
    return Finding(*figures, "activation scale" if layer.node.op_type in CONVERSIONS else "unknown")


def _is_plainly_damaged(gap: WeightGap) -> bool:
    is_far = gap.gap.excess_db > EXCESS_DB or bool(gap.bad_channels)
    return gap.damage == "transposed" or (is_far and (gap.is_matrix or gap.damage != "other"))


def _of_weight(gap: WeightGap) -> Finding:
    reader, channels = gap.weight.reader, f"{gap.bad_channels:,}" if gap.bad_channels else ""
    figures = label(reader), reader.op_type, max(gap.gap.excess_db, gap.worst_db), gap.gap.sqnr_db
    return Finding(*figures, _cause_of(gap), gap.weight.name, channels, is_by_weight=True)


def _cause_of(gap: WeightGap) -> Cause:
    reader = gap.weight.reader
    is_gain = reader.op_type == "Mul" or ("Norm" in reader.op_type and gap.weight.name in reader.input[1:2])
    is_bias = not (gap.is_matrix or is_gain)
    return "bias lost" if gap.damage == "zeroed" and is_bias else gap.damage or "unknown"


def _difference(layer: Layer) -> tuple[Cause, str] | None:
    """Between its last node and the baseline's."""
    ours, theirs = layer.node, layer.counterpart
    if layer.skipped:
        return "node lost", f"{label(layer.skipped)!r} ({layer.skipped.op_type})"
    if theirs is None:
        return None
    if {ours.op_type, theirs.op_type} == {"MatMul", "Gemm"}:
        return None
    if ours.op_type != theirs.op_type:
        return "operator", f"{label(theirs)!r} ({theirs.op_type})"
    first, second = _settings_of(ours), _settings_of(theirs)
    names = sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))
    return ("attribute", names[0]) if names else None


def _settings_of(node: onnx.NodeProto) -> dict[str, object]:
    """Its attributes, without those that only repeat a default."""
    stated = attributes_of(node)
    if not node.domain and onnx.defs.has(node.op_type):
        for name, attribute in onnx.defs.get_schema(node.op_type).attributes.items():
            default = attribute.default_value
            if default.type and stated.get(name) == onnx.helper.get_attribute_value(default):
                del stated[name]
    return stated
