"""Hold a named target to its own history, and put what is known of it into words."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from assay.fidelity.history.agreements import decline_of, key_of
from assay.fidelity.results import Agreement, Cause, Placement, Status, TargetResult, Verdict
from assay.runtime.engines.placement import PlacementLog

_NAMED_NODES = 50


def placement_of(seen: PlacementLog, provider: str) -> Placement | None:
    nodes = [node for graph in seen.graphs for node in graph]
    fallen = [node for node in nodes if node.provider != provider]
    operators = Counter(node.op_type for node in fallen)
    names = tuple(node.name for node in fallen if node.name)[:_NAMED_NODES]
    placement = Placement(
        provider=provider, nodes=len(nodes), cpu_operators=dict(operators.most_common()), cpu_nodes=names
    )
    return placement if nodes else None


def placement_warnings(placement: Placement | None) -> list[str]:
    if placement and sum(placement.cpu_operators.values()) == placement.nodes:
        return [f"No node ran on {placement.provider}: all fell back to the CPU, so it was not tested."]
    return []


def target_named(name: str, targets: Iterable[TargetResult]) -> TargetResult | None:
    return next((target for target in targets if target.name == name), None)


def held_to(target: TargetResult, accepted: Iterable[TargetResult]) -> TargetResult:
    """With its decline from the accepted target of its name. The user's limits take the place of history."""
    past = target_named(target.name, accepted)
    known = past.agreements if past and not target.limits else ()
    decline = decline_of("the CPU", target.unexplained, known)
    return replace(target, decline=decline and f"On the target {target.name!r}: {decline}")


def is_vouched_for(agreement: Agreement, past: TargetResult | None) -> bool:
    """Whether history can judge this output: it once agreed, or someone accepted its decline."""
    is_sound = past is not None and past.status in (Status.PASS, Status.MEASURED)
    return bool(past and is_sound and key_of(agreement) in map(key_of, past.agreements))


def carried(accepted: Sequence[TargetResult], tonight: Sequence[TargetResult]) -> tuple[TargetResult, ...]:
    """After a night with no regression. An output keeps its first figure, so that slow decline adds up."""
    kept = []
    for target in tonight:
        past = target_named(target.name, accepted)
        known = {key_of(one): one for one in past.agreements} if past and not target.limits else {}
        agreements = tuple(known.get(key_of(one), one) for one in target.agreements)
        kept.append(replace(target, agreements=agreements) if agreements or not past else past)
    return tuple(kept)


def verdicts_of(targets: Iterable[TargetResult]) -> Iterator[Verdict]:
    """What the targets do to their model's status. A difference that history judges leaves it alone."""
    for target in targets:
        if target.status not in (Status.PASS, Status.MEASURED):
            yield Verdict(target.status, f"On the target {target.name!r}: {target.message}")


def worsened(accepted: Collection[TargetResult], tonight: Iterable[TargetResult]) -> Iterator[TargetResult]:
    for target in tonight:
        past = target_named(target.name, accepted)
        if target.decline or target.status.rank < (past.status if past else Status.MEASURED).rank:
            yield target


def target_changes(accepted: Collection[TargetResult], tonight: Iterable[TargetResult]) -> dict[Cause, str]:
    """What changed about the targets that got worse."""
    changes: dict[Cause, str] = {}
    for target in worsened(accepted, tonight):
        past = target_named(target.name, accepted)
        if past and past.runtime and target.runtime and past.runtime != target.runtime:
            changes["runtime"] = f"the target {target.name!r} went from {past.runtime} to {target.runtime}"
        elif past and past.device != target.device:
            changes["device"] = f"the device went from {past.device} to {target.device}"
        if past and past.precision and target.precision and past.precision != target.precision:
            changes.setdefault(
                "device", f"the target {target.name!r} went from {past.precision} to {target.precision}"
            )
        if not past or (past.settings, past.limits) != (target.settings, target.limits):
            changes["settings"] = f"the settings changed (targets.{target.name})"
    return changes
