"""Order the parts by how much error restoring them removes for what it costs. It runs nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from assay.fidelity.repair.parts import Chosen, Effect, Part
from assay.topological import reachable

# A node with no matrix adds no size and little time, but each one makes the answer longer.
_COST_OF_OTHERS = 0.2


class Ranking:
    """The errors of separate roundings are taken to be independent, so their powers add up."""

    def __init__(self, parts: Sequence[Part], effects: Iterable[Effect]) -> None:
        self._parts = parts
        self._powers: defaultdict[Chosen, float] = defaultdict(float)
        for effect in effects:
            self._powers[effect.owners] += effect.power
        self._groups_of: defaultdict[int, list[Chosen]] = defaultdict(list)
        for group in self._powers:
            for place in group:
                self._groups_of[place].append(group)
        self.everything = frozenset(self._groups_of).union(
            place for place, part in enumerate(parts) if part.is_narrow
        )

    def left(self, chosen: Chosen) -> float:
        """The power of the error that remains."""
        return sum(power for group, power in self._powers.items() if not group <= chosen)

    def steps(self, start: Chosen) -> Iterator[Chosen]:
        """Ever larger choices, which end with everything. Parts that share a rounding come together."""
        chosen = start
        worth = {group: self._worth(group, chosen) for group in self._powers if group - chosen}
        while worth:
            added = max(worth, key=worth.__getitem__) - chosen
            yield (chosen := chosen | added)
            for group in self._touching(place for one in self._touching(added) for place in one):
                if group <= chosen:
                    worth.pop(group, None)
                elif group in worth:
                    worth[group] = self._worth(group, chosen)
        if self.everything - chosen:
            yield chosen | self.everything

    def places(self, chosen: Chosen) -> list[Chosen]:
        """The parts that touch or share a rounding, together. The place that removes the most is first."""
        links: defaultdict[int, set[int]] = defaultdict(set)
        for place in chosen:
            shared = (group for group in self._groups_of.get(place, ()) if group <= chosen)
            for other in self._parts[place].follows.union(*shared) & chosen:
                links[place].add(other)
                links[other].add(place)
        found = dict.fromkeys(frozenset(reachable([place], links.__getitem__)) for place in sorted(chosen))
        return sorted(found, key=self.left)

    def _worth(self, group: Chosen, chosen: Chosen) -> float:
        added = group - chosen
        ended = (one for one in self._touching(added) if one - chosen <= added)
        cost = sum(1.0 if self._parts[place].is_layer else _COST_OF_OTHERS for place in added)
        return sum(self._powers[one] for one in ended) / cost

    def _touching(self, places: Iterable[int]) -> dict[Chosen, None]:
        return {group: None for place in places for group in self._groups_of.get(place, ())}
