"""Divide a candidate into parts, at the values that it shares with its baseline."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import TensorProto

from assay.fidelity.repair.cuts import FLOATS, Cuts
from assay.fidelity.repair.owners import conversions_in, is_between_quantizers, is_own_quantizer
from assay.fidelity.repair.parts import Division, Part
from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import SHAPES
from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.onnx_walk import label, subgraphs_of, within
from assay.runtime.models.precision import narrow_forms_in


def divide(cuts: Cuts, labels: frozenset[str]) -> Division:
    """Only the baseline's nodes among `labels` are named."""
    groups, shared = _groups(cuts), set(cuts.pairs.values())
    place_of = {name: place for place, names in enumerate(groups) for name in names}
    parts = [_part(cuts, names, shared, place_of, labels) for names in groups]
    conversions = dict(conversions_in(cuts, parts))
    for name, conversion in conversions.items():
        for place in conversion.owners if conversion.rounds else ():
            own = parts[place].labels | _labels(cuts.steps([name]))
            parts[place] = replace(parts[place], labels=own, is_narrow=True)
    taps = {other: name for name, other in reversed(cuts.pairs.items()) if name not in cuts.sources}
    taps |= {cuts.pairs[name]: name for name in cuts.sources if is_own_quantizer(cuts, name)}
    return Division(
        tuple(parts),
        conversions,
        cuts.pairs,
        taps,
        frozenset(cuts.clamped),
        {name: cuts.types.get(name, 0) for name in cuts.pairs},
        {name: cuts.their_types.get(name, 0) for name in shared},
    )


def _groups(cuts: Cuts) -> list[list[str]]:
    """The results of each part. Those that one node gives, on either side, belong together."""
    groups, group_of = list[list[str]](), dict[Step, list[str]]()
    for name in (one for one in cuts.pairs if one in cuts.ours.producers and one not in cuts.sources):
        if other := cuts.theirs.producers.get(cuts.pairs[name]):
            steps = cuts.ours.producers[name], other
            if (group := group_of.get(steps[0]) or group_of.get(steps[1])) is None:
                groups.append(group := [])
            group.append(name)
            group_of |= dict.fromkeys(steps, group)
    return groups


def _part(
    cuts: Cuts, names: list[str], shared: set[str], place_of: Mapping[str, int], labels: frozenset[str]
) -> Part:
    results = {name: cuts.pairs[name] for name in names}
    ours, theirs = cuts.steps(names), cuts.theirs.steps_for(results.values(), shared)
    named = [step for step in theirs if step.depth and _has_floats(step, cuts.their_types)]
    has_product = any(node.op_type in PRODUCTS for step in named for node in within(step.node))
    forms = _forms(cuts.ours, ours, cuts.types) - _forms(cuts.theirs, theirs, cuts.their_types)
    return Part(
        nodes=tuple(step.label for step in named if step.label in labels),
        results=results,
        labels=_labels(ours),
        follows=frozenset(place_of[one] for one in map(cuts.root, cuts.operands(names)) if one in place_of),
        is_layer=has_product or any(map(_is_matrix, _weights(cuts.theirs, theirs))),
        is_narrow=bool(forms) or any(is_between_quantizers(cuts, name) for name in names),
    )


def _labels(steps: list[Step]) -> frozenset[str]:
    return frozenset(label(node) for step in steps for node in within(step.node))


def _has_floats(step: Step, types: Mapping[str, int]) -> bool:
    kinds = (types.get(name) for name in (*step.reads, *step.writes))
    return step.node.op_type not in SHAPES and any(kind in FLOATS for kind in kinds)


def _weights(index: GraphIndex, steps: list[Step]) -> list[TensorProto]:
    outer = (tensor_of(index.weights[name]) for step in steps for name in step.reads if name in index.weights)
    bodies = (body for step in steps for node in within(step.node) for body in subgraphs_of(node.attribute))
    return [*(one for one in outer if one is not None), *(one for body in bodies for one in body.initializer)]


def _is_matrix(tensor: TensorProto) -> bool:
    return tensor.data_type in FLOATS and sum(extent > 1 for extent in tensor.dims) > 1


def _forms(index: GraphIndex, steps: list[Step], types: Mapping[str, int]) -> set[str]:
    """The ways in which these steps compute with fewer bits than 32."""
    elements = [one.data_type for one in _weights(index, steps)]
    read = (step for step in steps if step.node.op_type not in SHAPES)
    elements += (types.get(name, 0) for step in read for name in (*step.reads, *step.writes))
    return narrow_forms_in((node for step in steps for node in within(step.node)), elements)
