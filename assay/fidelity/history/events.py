"""Forty models that one runtime upgrade moved are one event."""

from collections.abc import Iterable

from assay.fidelity.results import Regression

_SHARED_CAUSES = ("runtime", "device", "settings")


def group_by_event(regressions: Iterable[Regression]) -> list[list[Regression]]:
    """The largest group first, then the newest. A change to a model or its samples is an event of its own."""
    groups: dict[tuple[str, str], list[Regression]] = {}
    for regression in regressions:
        shared = regression.cause in _SHARED_CAUSES
        groups.setdefault((regression.cause, regression.event if shared else regression.model), []).append(
            regression
        )
    return sorted(groups.values(), key=lambda group: (len(group), group[0].since), reverse=True)
