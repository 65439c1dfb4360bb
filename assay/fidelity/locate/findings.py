"""Put what was found into the public record, with a sentence for people."""

from collections import defaultdict

from assay.fidelity.locate.blame import Blame, Kind, Suspect
from assay.fidelity.locate.counterparts import counterpart_of
from assay.fidelity.locate.distances import APART
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.results import Against, ErrorPoint, Located, NodeCost
from assay.formats.graph_index import Step
from assay.formats.values import is_float
from assay.onnx_walk import label
from assay.text import some

MOST_NAMES = 20
_MOST_POINTS = 200
_MOST_COSTS = 10


def record_of(blame: Blame, kind: Kind, suspect: Suspect, against: Against, written: Side) -> Located:
    """`written` is the candidate as its file has it, which an optimizer may have rewritten since."""
    theirs = blame.baseline.index.producers[blame.pairs[suspect.value]]
    step = _as_written(suspect, written)
    counterpart = counterpart_of(blame, suspect, is_fault=kind == "fault")
    computed = {name for one in blame.baseline.index.steps for name in one.writes}
    ranked = blame.costliest[:_MOST_COSTS] if blame.changes_precision else []
    return Located(
        node=step.label,
        op_type=step.node.op_type,
        kind=kind,
        against=against,
        message=_sentence(blame, kind, suspect, step, theirs, counterpart),
        output=suspect.value,
        baseline_node=counterpart.label,
        depth=_depth(blame, suspect.value),
        added=_rounded(suspect.added),
        inherited=_rounded(suspect.inherited),
        aligned=round(len(computed.intersection(blame.pairs.values())) / len(computed), 4),
        changed_weights=tuple(_changed_weights(blame, _edited(blame))[:MOST_NAMES]),
        changed_nodes=tuple(dict.fromkeys(_as_written(one, written).label for one in _edited(blame)))[
            :MOST_NAMES
        ],
        costliest=tuple(
            NodeCost(
                node=one.step.label,
                op_type=one.step.node.op_type,
                added=_rounded(one.added),
                cost=_rounded(one.effect),
                baseline_node=(
                    counterpart if one == suspect else counterpart_of(blame, one, is_fault=False)
                ).label,
            )
            for one in ranked
        ),
        points=_points(blame),
    )


def _as_written(suspect: Suspect, written: Side) -> Step:
    step, producers = suspect.step, written.index.producers
    namesakes = (one for one in written.index.steps if one.node.name == step.node.name != "")
    results = (producers[name] for name in (*step.writes, suspect.value) if name in producers)
    return next(namesakes, None) or next(results, step)


def _edited(blame: Blame) -> list[Suspect]:
    """After a change of precision that would be every node."""
    edited = [] if blame.changes_precision else [one for one in blame.suspects if _is_edited(blame, one)]
    return sorted(edited, key=lambda one: one.step.position)


def _is_edited(blame: Blame, suspect: Suspect) -> bool:
    theirs = blame.baseline.index.producers[blame.pairs[suspect.value]]
    return blame.candidate.digests.step(suspect.step) != blame.baseline.digests.step(theirs)


def _changed_weights(blame: Blame, suspects: list[Suspect]) -> list[str]:
    """Those that the baseline's nodes in the same place do not have."""
    ours, theirs, paired = blame.candidate, blame.baseline, set(blame.pairs.values())
    changed: dict[str, None] = {}
    for suspect in suspects:
        reads = [
            name
            for step in theirs.index.steps_for([blame.pairs[suspect.value]], paired)
            for name in step.reads
        ]
        known = {theirs.digests.weight(name) for name in reads if name in theirs.index.weights}
        for name in (name for step in suspect.segment for name in step.reads if name in ours.index.weights):
            if ours.digests.weight(name) not in known:
                changed[name] = None
    return list(changed)


def _sentence(blame: Blame, kind: Kind, suspect: Suspect, step: Step, theirs: Step, counterpart: Step) -> str:
    node = f"{step.label!r} ({step.node.op_type})"
    if blame.changes_precision and counterpart.label != step.label:
        node = f"{step.label!r} ({step.node.op_type}, for the baseline's {counterpart.label!r})"
    if kind == "amplifier":
        grown = blame.profile.errors[suspect.value]
        to = "another shape, or NaN" if grown == APART else f"{grown:.2g}"
        return f"No node is at fault, but {node} turns a rounding error of {suspect.inherited:.2g} into {to}."
    if kind == "cost":
        return f"The node that costs the most is {node}: it adds a relative error of {suspect.added:.2g}."
    if suspect.step in blame.profile.failed:
        harm = "it does not run on the values that the other side gives it"
    elif suspect.added == APART:
        harm = "it gives another shape, NaN, or values of another order"
    else:
        harm = f"it adds a relative error of {suspect.added:.2g}"
        harm += ", which fades before the outputs" if suspect.effect < suspect.added / 1000 else ""
    if step.node.op_type != suspect.step.node.op_type:
        return f"The first node at fault is {node}, which runs as {suspect.step.node.op_type}: {harm}."
    return f"The first node at fault is {node}: {harm}.{_edit(blame, suspect, theirs)}"


def _edit(blame: Blame, suspect: Suspect, theirs: Step) -> str:
    """What is written otherwise there, with a space before it. It quotes no value: that may be private."""
    node, other = suspect.step.node, theirs.node
    if len(suspect.segment) > 1 and blame.changes_precision:
        return ""
    if node.op_type != other.op_type:
        return f" The other side has {other.op_type} there."
    if weights := _changed_weights(blame, [suspect]):
        return f" Changed: {some(map(repr, weights))}."
    ours, old = blame.candidate.digests, blame.baseline.digests
    known = {(old.operator(one), *one.input) for one in old.inner_nodes(other)}
    inner = [one for one in ours.inner_nodes(node) if (ours.operator(one), *one.input) not in known]
    if innermost := [repr(label(one)) for one in inner if not ours.inner_nodes(one)]:
        return f" Changed inside it: {some(innermost)}."
    stated = [{(one.name, one.SerializeToString()) for one in each.attribute} for each in (node, other)]
    attributes = sorted({name for name, _ in stated[0] ^ stated[1]})
    return f" Changed: the attribute {some(map(repr, attributes))}." if attributes else ""


def _depth(blame: Blame, name: str) -> int:
    return blame.candidate.index.producers[name].depth


def _points(blame: Blame) -> tuple[ErrorPoint, ...]:
    """The greatest errors at each depth, or in each run of depths when there are many."""
    profile = blame.profile
    width = max(_depth(blame, name) for name in profile.errors) // _MOST_POINTS + 1
    groups: defaultdict[int, list[str]] = defaultdict(list)
    for name, error in profile.errors.items():
        # Extents that are right would pull the line down to 0 between every two layers.
        if error or name not in profile.dtypes or is_float(profile.dtypes[name]):
            groups[_depth(blame, name) // width].append(name)
    return tuple(
        ErrorPoint(
            depth=_depth(blame, max(names, key=lambda name: profile.added.get(name, 0.0))),
            error=_rounded(max(profile.errors[name] for name in names)),
            added=_rounded(max(profile.added.get(name, 0.0) for name in names)),
        )
        for _, names in sorted(groups.items())
    )


def _rounded(error: float) -> float:
    return float(f"{error:.3g}")
