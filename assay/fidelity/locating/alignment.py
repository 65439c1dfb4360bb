"""Pair each value of the candidate with the value of the baseline that means the same, if there is one.

Three kinds of evidence count: the same operator on paired inputs, the same name, and the same elements.
None is enough alone. Exporters number their values, a fault changes the elements, and fusion changes the rest.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from assay.fidelity.locating.likeness import Survey
from assay.fidelity.locating.walking import Side
from assay.fidelity.locating.wiring import CONVERSIONS, Step, Wiring

_SAME = 1e-3
_ALIKE = 0.3
_MARGIN = 2.0

_Operands = tuple[str, ...]


def paired_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Inputs or outputs pair by name, and the rest by position when there are as many on each side."""
    left = [name for name in ours if name not in theirs]
    others = [name for name in theirs if name not in ours]
    by_position = dict(zip(left, others, strict=True)) if len(left) == len(others) else {}
    return {name: by_position.get(name, name) for name in ours if name in theirs or name in by_position}


def has_same_wiring(candidate: Wiring, baseline: Wiring) -> bool:
    """Then they differ at most in weights, attributes and operators."""
    ours, theirs = (
        {
            tuple(step.writes): [name for name in step.reads if name not in wiring.weights]
            for step in wiring.steps
        }
        for wiring in (candidate, baseline)
    )
    return ours == theirs


def align(candidate: Side, baseline: Side) -> dict[str, str]:
    """The baseline's name for each input and result of the candidate that has a counterpart."""
    pairs = paired_names(candidate.wiring.inputs, baseline.wiring.inputs)
    if has_same_wiring(candidate.wiring, baseline.wiring):
        pairs |= {name: name for step in candidate.wiring.steps for name in step.writes}
    else:
        pairs = _Aligner(candidate, baseline, pairs).pairs()
    computed = {name for step in baseline.wiring.steps for name in step.writes}
    outputs = paired_names(candidate.wiring.outputs, baseline.wiring.outputs)
    return pairs | {ours: theirs for ours, theirs in outputs.items() if theirs in computed}


class _Aligner:
    def __init__(self, candidate: Side, baseline: Side, inputs: Mapping[str, str]) -> None:
        self._candidate, self._baseline = candidate, baseline
        self._ours, self._theirs = Survey(candidate), Survey(baseline)
        self._pairs, self._taken = dict(inputs), set(inputs.values())
        self._by_operands: defaultdict[_Operands, list[Step]] = defaultdict(list)
        self._by_digest: defaultdict[bytes, list[Step]] = defaultdict(list)
        self._our_readers, self._their_readers = _readers(candidate.wiring), _readers(baseline.wiring)
        for step in baseline.wiring.steps:
            if step.depth:
                self._by_operands[self._operands(baseline.wiring, step, self._source)].append(step)
            else:
                self._by_digest[baseline.digests.step(step)].append(step)

    def pairs(self) -> dict[str, str]:
        for step in self._candidate.wiring.steps:
            for name in step.writes:
                if found := self._counterpart(step, name):
                    self._pairs[name] = found
                    self._taken.add(found)
        return self._pairs

    def _counterpart(self, step: Step, name: str) -> str | None:
        named = name if self._fits(name, name) else None
        if not step.depth:
            return self._static_counterpart(step, name, named)
        siblings = self._by_operands.get(
            self._operands(self._candidate.wiring, step, self._counterpart_source)
        )
        twins = [one for one in siblings or () if one.node.op_type == step.node.op_type]
        if named and self._baseline.wiring.producers[named] in twins:
            return named
        wired = self._best(step, name, twins)
        gaps = self._theirs.near(self._ours, name)
        same = [one for one, gap in gaps.items() if gap < _SAME and self._fits(name, one)]
        if wired in same or named in same:
            return wired if wired in same else named
        if same and gaps[same[0]] < _MARGIN * min(gaps.values()) + 1e-9:
            return same[0]
        if named and self._is_anothers(named, gaps.get(named, math.inf)):
            named = None
        alike = self._clearly_alike(name, gaps)
        for option in (named, alike):
            if wired and option and _MARGIN * gaps.get(option, math.inf) < min(gaps.get(wired, 1), _ALIKE):
                return option
        return wired or named or alike or self._replaced(step, name, siblings or ())

    def _static_counterpart(self, step: Step, name: str, named: str | None) -> str | None:
        equals = self._by_digest.get(self._candidate.digests.step(step), [])
        namesake = self._baseline.wiring.producers[named] if named else None
        if namesake in equals:
            return named
        if namesake and not namesake.depth and namesake.node.op_type == step.node.op_type:
            shapes = (survey.likenesses.get(name) for survey in (self._ours, self._theirs))
            if namesake.node.name == step.node.name != "" or len({one and one.shape for one in shapes}) == 1:
                return named
        return self._best(step, name, equals)

    def _best(self, step: Step, name: str, options: Iterable[Step]) -> str | None:
        """The result in the same place, of the free option that is most like the step."""
        slot, ours, theirs = step.writes.index(name), self._candidate.digests, self._baseline.digests

        def likeness(other: Step) -> tuple[bool, ...]:
            return (
                other.node.name == step.node.name != "",
                theirs.step(other) == ours.step(step),
                self._their_readers[other.writes[slot]] == self._our_readers[name],
                theirs.operator(other.node) == ours.operator(step.node),
            )

        free = [one for one in options if slot < len(one.writes) and self._fits(name, one.writes[slot])]
        return max(free, key=likeness).writes[slot] if free else None

    def _replaced(self, step: Step, name: str, siblings: Iterable[Step]) -> str | None:
        """Another operator in the same place: it reads the same, and the same operators read it."""
        if step.node.op_type in CONVERSIONS - {"Identity"}:
            return None
        readers = self._our_readers[name]
        options = [
            one
            for one in siblings
            if len(one.reads) == len(step.reads) and self._their_readers[one.writes[0]] == readers
        ]
        found = self._best(step, name, options)
        return None if found is None or self._is_anothers(found, math.inf) else found

    def _clearly_alike(self, name: str, gaps: Mapping[str, float]) -> str | None:
        """Quantization noise leaves no value exact, so the nearest must stand out."""
        nearest, gap = next(iter(gaps.items()), ("", math.inf))
        rival = next((other for other in gaps.values() if other > gap * (1 + 1e-6)), math.inf)
        if gap > _ALIKE or _MARGIN * gap > rival or not self._fits(name, nearest):
            return None
        is_mutual = self._ours.near(self._theirs, nearest)
        return nearest if is_mutual.get(name, math.inf) <= min(is_mutual.values(), default=0) else None

    def _is_anothers(self, theirs: str, gap: float) -> bool:
        """Whether a value of the candidate that is still to come has the very elements of this one."""
        others = self._ours.near(self._theirs, theirs)
        return any(
            one < min(_SAME, gap / _MARGIN) and name not in self._pairs for name, one in others.items()
        )

    def _fits(self, ours: str, theirs: str) -> bool:
        first, second = self._ours.likenesses.get(ours), self._theirs.likenesses.get(theirs)
        return second is not None and theirs not in self._taken and (not first or first.kind == second.kind)

    @staticmethod
    def _operands(wiring: Wiring, step: Step, source: Callable[[str], str]) -> _Operands:
        return tuple(sorted(source(name) for name in step.reads if not wiring.is_static(name)))

    def _source(self, name: str) -> str:
        """A value of the baseline, before any change of precision."""
        while (earlier := _before_conversion(self._baseline.wiring, name)) is not None:
            name = earlier
        return name

    def _counterpart_source(self, name: str) -> str:
        while name not in self._pairs:
            if (earlier := _before_conversion(self._candidate.wiring, name)) is None:
                return ""
            name = earlier
        return self._source(self._pairs[name])


def _before_conversion(wiring: Wiring, name: str) -> str | None:
    step = wiring.producers.get(name)
    is_conversion = step and step.reads and step.node.op_type in CONVERSIONS and step.writes[0] == name
    return step.reads[0] if step and is_conversion else None


def _readers(wiring: Wiring) -> defaultdict[str, set[str]]:
    """The operators that read each value."""
    readers: defaultdict[str, set[str]] = defaultdict(set)
    for step in wiring.steps:
        for name in step.reads:
            readers[name].add(step.node.op_type)
    return readers
