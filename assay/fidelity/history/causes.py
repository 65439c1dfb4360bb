"""What changed between two results of one model, and which change to blame."""

from collections.abc import Iterable

from assay.fidelity.history.targets import target_changes
from assay.fidelity.results import Cause, ModelResult, Provenance, Regression, RegressionKind, Status

_SHARED_CAUSES = ("runtime", "device", "settings")


def changes_between(before: Provenance, after: Provenance) -> dict[Cause, str]:
    """In the order of blame. No clause names a model, so one event reads the same for all."""
    changes: dict[Cause, str] = {}
    if before.model and after.model and before.model != after.model:
        changes["model"] = "the model's file changed"
    if before.samples and after.samples and before.samples != after.samples:
        changes["samples"] = "the samples changed"
    if before.runtime and after.runtime and before.runtime != after.runtime:
        changes["runtime"] = f"the runtime went from {before.runtime} to {after.runtime}"
    if before.device and after.device and before.device != after.device:
        changes["device"] = f"the device went from {before.device} to {after.device}"
    if keys := sorted({key for key, _ in before.settings.items() ^ after.settings.items()}):
        changes["settings"] = f"the settings changed ({', '.join(keys)})"
    return changes


def explain(
    kind: RegressionKind, accepted: ModelResult, last_good: Provenance, result: ModelResult, since: str
) -> tuple[Cause, str, str]:
    """The cause, its event, and a sentence with all that changed since the run that `since` names.

    The blame goes to what changed since the last good night: an earlier change was seen to be harmless.
    """
    since_accepted, recent = (
        changes_between(old, result.provenance) for old in (accepted.provenance, last_good)
    )
    for changes in (since_accepted, recent):
        if kind in ("drift", "fidelity", "cost"):  # These are measured on the accepted inputs.
            changes.pop("samples", None)
        for cause, change in target_changes(accepted.targets, result.targets).items():
            changes.setdefault(cause, change)
    by_baseline = (
        kind == "status" and result.baseline and (result.baseline.fault or result.baseline.without_limits)
    )
    if (kind == "fidelity" or (by_baseline and accepted.baseline)) and _baseline_of(accepted) != _baseline_of(
        result
    ):
        recent.pop("model", None)
        recent = {"model": "its baseline changed", **recent}
        since_accepted["model"] = " and ".join(filter(None, [since_accepted.get("model"), recent["model"]]))
    if kind == "status" and result.status is Status.INVALID and result.provenance.model is None:
        recent = {"model": "the model's files became unusable"}
    if not (suspects := recent or since_accepted):
        return "unknown", "", f"Nothing that Assay records has changed since {since}."
    cause, event = next(iter(suspects.items()))
    return cause, event, f"Since {since}, {'; '.join((since_accepted or recent).values())}."


def group_by_event(regressions: Iterable[Regression]) -> list[list[Regression]]:
    """Forty models that one runtime upgrade moved are one event. The largest comes first, then the newest."""
    groups: dict[tuple[str, str], list[Regression]] = {}
    for one in regressions:
        event = one.event if one.cause in _SHARED_CAUSES else one.model
        groups.setdefault((one.cause, event), []).append(one)
    return sorted(groups.values(), key=lambda group: (len(group), group[0].since), reverse=True)


def _baseline_of(result: ModelResult) -> str | None:
    return result.baseline.model_digest if result.baseline else None
