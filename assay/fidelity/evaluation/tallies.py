"""Sums over the rows of a data set. Their size does not depend on the rows, and those of two parts add up.

Each sum is kept for each of 127 groups of rows, so that any metric can be worked out again without one group.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from assay.fidelity.evaluation.feeding import Batch
from assay.fidelity.evaluation.plans import Plan
from assay.fidelity.evaluation.scores import Scores
from assay.fidelity.results import WorstRow
from assay.fidelity.side_by_side import Role
from assay.formats.values import Array

GROUPS = 127
"""A prime, so that classes that take turns fall on every group."""

MOST_LISTED = 10
_MOST_SLICES = 200
_MOST_NEIGHBOURS = 2000

Value = int | str | bool | None


@dataclass
class Tally:
    sums: dict[str, Array] = field(default_factory=dict)
    """By group."""
    classes: dict[Value, dict[str, Array]] = field(default_factory=dict)
    """For each class, by group: its `rows`, and each side's `given` and `right` answers."""
    slices: dict[str, dict[Value, Array]] = field(default_factory=dict)
    """For each column and value: the rows, and each side's sum of their figures."""
    worst: list[tuple[float, WorstRow]] = field(default_factory=list)
    kept: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """By row: a bounded number of embeddings, or all that the user's function needs."""
    nonfinite_row: int | None = None
    """The first on which only the candidate gives NaN or infinity."""

    def add(self, plan: Plan, batch: Batch, scores: Scores) -> None:
        groups = batch.rows % GROUPS
        _add_up(self.sums, {name: np.bincount(groups, one, GROUPS) for name, one in scores.terms.items()})
        if scores.labels is not None:
            self._add_classes(groups, scores.labels, scores.answers)
        if scores.figures:
            figures = np.stack([np.ones(len(groups)), *_both(scores.figures)], axis=1)
            for name in plan.slices:
                self._add_slices(name, np.asarray(batch.columns[name]).reshape(-1), figures)
            self._add_worst(plan, batch, scores)
        stride = 1 if plan.function else -(-plan.rows // _MOST_NEIGHBOURS)
        for place in np.flatnonzero(batch.rows % stride == 0).tolist() if scores.kept else ():
            self.kept[int(batch.rows[place])] = {name: _own(one[place]) for name, one in scores.kept.items()}
        if scores.is_spoiled.any():
            self._note_nonfinite(int(batch.rows[scores.is_spoiled.argmax()]))

    def merge(self, other: "Tally") -> None:
        _add_up(self.sums, other.sums)
        for label, counts in other.classes.items():
            _add_up(self.classes.setdefault(label, {}), counts)
        for name, values in other.slices.items():
            _add_up(self.slices.setdefault(name, {}), values)
        self._keep_worst(other.worst)
        self.kept |= other.kept
        self._note_nonfinite(other.nonfinite_row)

    def usable_slices(self) -> dict[str, dict[Value, Array]]:
        """A column with very many values names rows, and is no way to slice them."""
        return {name: values for name, values in self.slices.items() if len(values) <= _MOST_SLICES}

    def _add_classes(self, groups: Array, labels: Array, answers: Mapping[Role, Array]) -> None:
        found, codes = np.unique(np.stack([labels, *answers.values()]), return_inverse=True)
        cells = codes.reshape(-1, len(groups)) * GROUPS + groups
        events = {"rows": cells[0]}
        for own, (role, answer) in zip(cells[1:], answers.items(), strict=True):
            events |= {f"{role} given": own, f"{role} right": own[answer == labels]}
        counts = {name: np.bincount(one, minlength=len(found) * GROUPS) for name, one in events.items()}
        for place, label in enumerate(found.tolist()):
            part = slice(place * GROUPS, (place + 1) * GROUPS)
            _add_up(self.classes.setdefault(label, {}), {name: one[part] for name, one in counts.items()})

    def _add_slices(self, name: str, values: Array, figures: Array) -> None:
        if len(known := self.slices.setdefault(name, {})) > _MOST_SLICES:
            return
        found, codes = np.unique(
            values.astype(str) if values.dtype.kind == "O" else values, return_inverse=True
        )
        sums = np.stack([np.bincount(codes, column) for column in figures.T], axis=1)
        _add_up(known, dict(zip(found.tolist(), sums, strict=True)))

    def _add_worst(self, plan: Plan, batch: Batch, scores: Scores) -> None:
        least = self.worst[-1][0] if len(self.worst) == MOST_LISTED else 0.0
        places = np.flatnonzero(scores.loss > least)
        shown, rows = scores.answers or scores.figures, []
        for place in places[np.argsort(-scores.loss[places], kind="stable")[:MOST_LISTED]]:
            row = WorstRow(
                row=int(batch.rows[place]),
                id=_plain(batch.columns[plan.id][place]) if plan.id else None,
                label=None if scores.labels is None else _plain(scores.labels[place]),
                baseline=_plain(shown["baseline"][place]) if "baseline" in shown else None,
                candidate=_plain(shown["candidate"][place]),
            )
            rows.append((float(scores.loss[place]), row))
        self._keep_worst(rows)

    def _keep_worst(self, more: list[tuple[float, WorstRow]]) -> None:
        self.worst = sorted([*self.worst, *more], key=lambda one: (-one[0], one[1].row))[:MOST_LISTED]

    def _note_nonfinite(self, row: int | None) -> None:
        self.nonfinite_row = min((one for one in (row, self.nonfinite_row) if one is not None), default=None)


def _add_up(sums: dict[Any, Array], more: Mapping[Any, Array]) -> None:
    for key, value in more.items():
        sums[key] = sums.get(key, 0) + value


def _both(figures: Mapping[Role, Array]) -> list[Array]:
    return [figures.get("baseline", figures["candidate"]), figures["candidate"]]


def _own(value: Any) -> Any:
    """A view would keep its whole batch in memory."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _plain(value: Any) -> int | float | str | None:
    """JSON has no NaN, and a boolean is its number."""
    plain = np.asarray(value).reshape(-1).tolist()[0]
    return (
        None
        if isinstance(plain, float) and not np.isfinite(plain)
        else plain + 0
        if plain in (0, 1)
        else plain
    )
