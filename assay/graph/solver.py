"""Choose a number for each symbol so that the relations hold, near the numbers that the caller prefers.

Equalities first define some symbols by others. The rest start at their preferred values, and each broken
relation is then mended by the smallest move that breaks nothing more important.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.graph.extents import Dim, evaluate, isolate, never_negative, substitute, symbol, symbols_of
from assay.graph.nodes import Array
from assay.graph.relations import Relation

_ROUND = [base << shift for shift in range(1, 22) for base in (2, 3)]
_NEAR = np.unique(np.array([*range(1, 1025), *_ROUND], float))
_FAR = np.arange(1025, 2**19 + 1, dtype=float)
"""Thirty seconds of audio at 16 kHz still fit."""

_SHORTLIST = 256
_MAX_REPAIRS = 48
_MAX_MOVERS = 6
_MAX_RELATIONS = 2000


@dataclass(frozen=True)
class Preference:
    extent: int
    grain: int = 1
    """Multiples of this are better than other numbers about as near."""


@dataclass(frozen=True)
class Problem:
    preferences: Mapping[str, Preference]
    """Every symbol. Of two that must be equal, the earlier keeps its preference."""
    required: Sequence[Relation]
    presumed: Sequence[Relation] = ()
    """Equalities that names suggest. They give way to the required ones."""
    wanted: Sequence[Sequence[Relation]] = ()
    """Tiers of relations, of which each outweighs all that follow."""


def solve(problem: Problem) -> dict[str, int]:
    """A positive number for each symbol. Where nothing satisfies all that is required, the nearest miss."""
    required = [
        *problem.required,
        *(Relation(symbol(name), "is at least", 1) for name in problem.preferences),
    ]
    equal = [relation for relation in required if relation.kind == "equals"]
    broadcast = [relation for relation in required if relation.kind == "broadcasts with"]
    misses: list[tuple[int, dict[str, int]]] = []
    for defining in dict.fromkeys([(*equal, *broadcast, *problem.presumed), (*equal, *broadcast), (*equal,)]):
        values = _attempt(problem, required, defining)
        memo: dict[Any, Any] = {}
        misses.append((sum(not relation.holds(values, memo) for relation in required), values))
        if misses[-1][0] == 0:
            break
    return min(misses, key=lambda miss: miss[0])[1]


def _attempt(problem: Problem, required: Sequence[Relation], defining: Sequence[Relation]) -> dict[str, int]:
    definitions = _define(defining, {name: place for place, name in enumerate(problem.preferences)})
    presumed = [relation for relation in defining if relation in problem.presumed]
    tiers = [_open(tier, definitions) for tier in (required, presumed, *problem.wanted)]
    free = {name: wish for name, wish in problem.preferences.items() if name not in definitions}
    values = _Search(free, tiers).run()
    numbers = {
        name: float(evaluate(definitions.get(name, symbol(name)), values)) for name in problem.preferences
    }
    return {name: max(int(number), 1) if math.isfinite(number) else 1 for name, number in numbers.items()}


def _define(relations: Sequence[Relation], places: Mapping[str, int]) -> dict[str, Dim]:
    """Definitions that make these equalities hold, in terms of symbols that have none."""
    definitions: dict[str, Dim] = {}
    for relation in relations:
        difference = substitute(relation.left - relation.right, definitions)
        for name in sorted(symbols_of(difference), key=places.__getitem__, reverse=True):
            meaning = isolate(difference, name)
            # A difference such as 20 - past could turn negative, so it is left to the search.
            if meaning is not None and never_negative(meaning - 1):
                for other, old in definitions.items():
                    definitions[other] = substitute(old, {name: meaning})
                definitions[name] = meaning
                break
    return definitions


def _open(relations: Sequence[Relation], definitions: Mapping[str, Dim]) -> list[Relation]:
    resolved = dict.fromkeys(relation.substitute(definitions) for relation in relations)
    return [relation for relation in resolved if relation.is_open][:_MAX_RELATIONS]


class _Search:
    def __init__(self, preferences: Mapping[str, Preference], tiers: Sequence[Sequence[Relation]]) -> None:
        self._preferences = preferences
        self._tiers = tiers
        self._values: dict[str, Any] = {name: wish.extent for name, wish in preferences.items()}

    def run(self) -> dict[str, int]:
        tried: set[Relation] = set()
        for _ in range(_MAX_REPAIRS):
            broken = next((relation for relation in self._broken() if relation not in tried), None)
            if broken is None:
                break
            tried.add(broken)
            self._mend(broken)
        return self._values

    def _broken(self) -> Iterator[Relation]:
        memo: dict[Any, Any] = {}
        return (
            relation for tier in self._tiers for relation in tier if not relation.holds(self._values, memo)
        )

    def _mend(self, broken: Relation) -> None:
        names = [name for name in self._preferences if name in broken.symbols][:_MAX_MOVERS]
        involved = [[r for r in tier if not r.symbols.isdisjoint(names)] for tier in self._tiers]
        sides = [side for side in (broken.left, broken.right) if isinstance(side, int) and 0 < side < 2**40]
        ranges = [np.union1d(_NEAR, sides), *([_FAR] if broken in self._tiers[0] else [])]
        present = self._best(self._values, names, involved)
        for candidates in ranges:
            trials = (self._trial(broken, movers, ones, candidates) for movers, ones in self._moves(names))
            outcomes = [self._best(trial, names, involved) for trial in trials if trial is not None]
            score, values = min(outcomes, key=lambda outcome: outcome[0], default=present)
            if score[:-1] < present[0][:-1]:
                self._values.update(values)
                return

    def _moves(self, names: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
        """Which symbols take a new value together, and which drop to 1 meanwhile."""
        groups = [[name] for name in names]
        for grain in sorted({self._preferences[name].grain for name in names}):
            alike = [name for name in names if self._preferences[name].grain == grain]
            if len(alike) > 1:
                groups.insert(0, alike)
        for group in groups:
            yield group, ()
            if others := [name for name in names if name not in group]:
                yield group, others

    def _trial(
        self, broken: Relation, movers: Sequence[str], ones: Sequence[str], candidates: Array
    ) -> dict[str, Any] | None:
        """All values, with an array of the nearest that mend the relation in the place of each mover."""
        base = self._values | dict.fromkeys(ones, 1)
        mending = candidates[broken.holds(base | dict.fromkeys(movers, candidates))]
        if not mending.size:
            return None
        nearest = np.argsort(self._distance(movers[0], mending), kind="stable")[:_SHORTLIST]
        return base | dict.fromkeys(movers, mending[nearest])

    def _best(
        self, trial: Mapping[str, Any], names: Sequence[str], tiers: Sequence[Sequence[Relation]]
    ) -> tuple[tuple[float, ...], dict[str, int]]:
        """The best of a trial's values, scored by the broken relations of each tier and then by distance."""
        memo: dict[Any, Any] = {}
        broken = [sum(1 - relation.holds(trial, memo) for relation in tier) for tier in tiers]
        # Rounding keeps a tie a tie, whatever the order of the products.
        distance = np.round(math.prod(self._distance(name, trial[name]) for name in names), 6)
        scores = np.array(np.broadcast_arrays(*broken, np.atleast_1d(distance)))
        best = np.lexsort(scores[::-1])[0]
        values = {name: int(np.broadcast_to(trial[name], scores.shape[1:])[best]) for name in names}
        return tuple(scores[:, best]), values

    def _distance(self, name: str, values: Any) -> Any:
        """A ratio, not its logarithm: division gives the same bits on every platform."""
        wish = self._preferences[name]
        return np.maximum(values / wish.extent, wish.extent / values) * (1 + 2 * (values % wish.grain != 0))
