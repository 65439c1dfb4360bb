"""Find a small choice of parts that meets the goal, in few evaluations. It decides, and runs nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from assay.fidelity.repair.parts import Chosen
from assay.fidelity.repair.ranking import Ranking

# A choice that is expected to have this many times the error that the goal allows is not tried.
_HOPELESS = 10.0
# Once this many parts in a row are needed, within that factor of the estimate, so are the more useful ones.
_MOST_NEEDED_IN_A_ROW, _FORESEEN = 2, 4.0
# Where the goal gives no figure, each guess leaves this share of the error.
_BLIND_SHARE = 0.05
# After this many evaluations the estimates have not served, and the rest of the search is by halving.
_MOST_AIMED = 6
_TINY = 1e-30


@dataclass(frozen=True)
class Reading:
    """What the search learns from one evaluation."""

    is_met: bool
    shortfall: float | None = None
    """About how many times the power of its error is that which the limits allow."""
    blamed: Chosen = frozenset()
    """The parts that a check of layers finds wrong."""


class BudgetSpentError(Exception):
    """An evaluation raises it to end the search."""


class Search:
    def __init__(self, ranking: Ranking, evaluate: Callable[[Chosen], Reading]) -> None:
        self._ranking, self._evaluate = ranking, evaluate
        self._readings: dict[Chosen, Reading] = {}
        self._most_error = math.inf
        self.best: Chosen | None = None
        """The smallest choice so far that meets the goal."""

    def run(self, start: Chosen, reading: Reading, most_error: float = math.inf) -> None:
        """`start` is known to miss the goal. No choice is tried that leaves more than `most_error`."""
        self._readings[start], self._most_error = reading, most_error
        self._grow(start)
        self._prune()

    def _grow(self, start: Chosen) -> None:
        """The shortest run of the ranking's steps that meets the goal, after all that is blamed."""
        while True:
            first = start.union(*(one.blamed for one in self._readings.values()))
            choices = [first] * (first != start) + list(self._ranking.steps(first))
            missed, met = -1, len(choices)
            while untried := [at for at in range(missed + 1, met) if not self._is_hopeless(choices[at])]:
                at = self._guess(choices, untried, choices[missed] if missed >= 0 else start)
                reading = self._read(choices[at])
                missed, met = (missed, at) if reading.is_met else (at, met)
                if not reading.blamed <= first and self.best is None:
                    break
            else:
                return

    def _guess(self, choices: list[Chosen], untried: list[int], missed: Chosen) -> int:
        left, shortfall = self._left, self._readings[missed].shortfall
        if self._readings[missed].blamed and self.best is None:
            return untried[0]
        high = left(missed)
        aim = high / shortfall if shortfall else high * _BLIND_SHARE
        if self.best is not None:
            low, margin = left(self.best), self._readings[self.best].shortfall
            share = 0.5
            if shortfall and margin and margin < 1 < shortfall < math.inf:
                share = math.log(shortfall) / math.log(shortfall / margin)
            aim = max(high, _TINY) ** (1 - share) * max(low, _TINY) ** share
        # The estimates may be blind to what is wrong, so after some misses each guess goes twice as far.
        misses = sum(not one.is_met for one in self._readings.values()) - 2
        least = 2**misses - 1 if self.best is None and misses > 0 else 0
        at = next((at for at, one in enumerate(untried) if left(choices[one]) <= aim), len(untried) - 1)
        if self.best is not None and len(self._readings) > _MOST_AIMED:
            at = len(untried) // 2
        return untried[min(max(at, least), len(untried) - 1)]

    def _prune(self) -> None:
        """Drop what the goal can do without: the least useful first, and more at once while that works."""
        needed, in_a_row, count = set[int](), 0, 1
        while (best := self.best) and best - needed and in_a_row < _MOST_NEEDED_IN_A_ROW:
            dropped = sorted(best - needed, key=lambda one: (self._ranking.left(best - {one}), one))[:count]
            without = best.difference(dropped)
            expected = self._expected(without)
            reading = None if self._is_hopeless(without) else self._read(without)
            if reading and reading.is_met:
                in_a_row, count = 0, 2 * count
            elif len(dropped) > 1:
                count = len(dropped) // 2
            else:
                needed.update(dropped)
                shortfall = reading and not reading.blamed and reading.shortfall
                in_a_row += bool(shortfall and shortfall <= _FORESEEN * expected)

    def _is_hopeless(self, chosen: Chosen) -> bool:
        if chosen >= self._ranking.everything:
            return False
        is_blamed = any(one.blamed and one.blamed.isdisjoint(chosen) for one in self._readings.values())
        return (
            is_blamed or self._ranking.left(chosen) > self._most_error or self._expected(chosen) > _HOPELESS
        )

    def _expected(self, chosen: Chosen) -> float:
        """Its shortfall, by the most hopeful of the evaluations so far. 0 if they do not tell."""
        known = ((one.shortfall, self._left(other)) for other, one in self._readings.items())
        scales = [shortfall / left for shortfall, left in known if shortfall and left]
        return min(scales, default=0.0) * self._left(chosen)

    def _left(self, chosen: Chosen) -> float:
        """Most metrics get no worse once the error is as large as the output."""
        return min(1.0, self._ranking.left(chosen))

    def _read(self, chosen: Chosen) -> Reading:
        if chosen not in self._readings:
            self._readings[chosen] = self._evaluate(chosen)
        if self._readings[chosen].is_met and (self.best is None or len(chosen) < len(self.best)):
            self.best = chosen
        return self._readings[chosen]
