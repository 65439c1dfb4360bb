"""Pair each value of the candidate with the value of the baseline that means the same, if there is one.

Three kinds of evidence count: the same operator on paired inputs, the same name, and the same elements.
None is enough alone. Exporters number their values, a fault changes the elements, and fusion the operators.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from assay.fidelity.locate.conversions import CONVERSIONS, before_conversion, family_of, origin_of
from assay.fidelity.locate.fingerprints import Survey
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.ports import paired_names
from assay.formats.graph_index import GraphIndex, Step

_SAME = 1e-3
_ALIKE = 0.3
_MARGIN = 2.0

_Operands = frozenset[str]


def has_same_wiring(candidate: GraphIndex, baseline: GraphIndex) -> bool:
    """Then they differ at most in weights, attributes and operators."""
    ours, theirs = (
        {
            tuple(step.writes): [name for name in step.reads if name not in index.weights]
            for step in index.steps
        }
        for index in (candidate, baseline)
    )
    return ours == theirs


def align(candidate: Side, baseline: Side) -> dict[str, str]:
    """The baseline's name for each input and result of the candidate that has a counterpart."""
    ours, theirs = candidate.index, baseline.index

    def fits(name: str, other: str) -> bool:
        return _fixed_extents(ours, name) == _fixed_extents(theirs, other)

    inputs = paired_names(ours.inputs, theirs.inputs, fits)
    outputs = paired_names(ours.outputs, theirs.outputs, fits)
    outputs = {name: other for name, other in outputs.items() if other in theirs.producers}
    if has_same_wiring(ours, theirs):
        return inputs | {name: name for step in ours.steps for name in step.writes} | outputs
    return _Aligner(candidate, baseline, inputs).pairs(outputs)


def _fixed_extents(index: GraphIndex, port: str) -> list[int]:
    return [dim.dim_value for dim in index.declared[port].tensor_type.shape.dim]


class _Aligner:
    def __init__(self, candidate: Side, baseline: Side, inputs: Mapping[str, str]) -> None:
        self._candidate, self._baseline = candidate, baseline
        self._ours, self._theirs = Survey(candidate), Survey(baseline)
        self._pairs, self._taken = dict(inputs), set(inputs.values())
        self._by_operands: defaultdict[_Operands, list[Step]] = defaultdict(list)
        self._by_digest: defaultdict[bytes, list[Step]] = defaultdict(list)
        self._by_name = {step.node.name: step for step in baseline.index.steps if step.node.name}
        self._our_readers, self._their_readers = _readers(candidate.index), _readers(baseline.index)
        self._has_shifted_names = any(map(self._has_moved, candidate.index.steps))
        for step in baseline.index.steps:
            if step.depth:
                reads = (name for name in step.reads if not baseline.index.is_static(name))
                self._by_operands[frozenset(map(self._source, reads))].append(step)
            else:
                self._by_digest[baseline.digests.step(step)].append(step)

    def pairs(self, outputs: Mapping[str, str]) -> dict[str, str]:
        for step in self._candidate.index.steps:
            for name in step.writes:
                self._pair(name, outputs.get(name) or self._counterpart(step, name))
        # Past a fault the elements say nothing, so the wiring is also followed back from the outputs.
        for step in reversed(self._candidate.index.steps):
            self._pair_operand(step)
        return self._pairs

    def _pair(self, ours: str, theirs: str | None) -> None:
        if theirs:
            self._pairs[ours] = theirs
            self._taken.add(theirs)

    def _counterpart(self, step: Step, name: str) -> str | None:
        if not step.depth:
            return self._static_counterpart(step, name)
        origin, named = origin_of(self._candidate.index, step), self._namesake(step, name)
        reads = (read for read in origin.reads if not self._candidate.index.is_static(read))
        siblings = self._by_operands.get(frozenset(map(self._counterpart_source, reads)), [])
        twins = [one for one in siblings if family_of(one) == family_of(origin)]
        if named and self._is_transposed(name, named) and self._baseline.index.producers[named] not in twins:
            named = None
        if named == name and self._baseline.index.producers[name] in twins:
            return name
        if origin is not step and step.node.op_type == "Mul":  # A bias would be added only after it.
            twins = [one for one in twins if len(one.reads) == 2]
        gaps = self._theirs.near(self._ours, name)
        wired = self._best(step, name, twins, gaps)
        same = [one for one, gap in gaps.items() if gap < _SAME and self._fits(name, one)]
        if wired in same or named in same:
            return wired if wired in same else named
        if named and self._is_anothers(named, gaps.get(named, math.inf)):
            named = None
        if same and gaps[same[0]] < _MARGIN * min(gaps.values()) + 1e-9:
            return self._read_alike(name, same[0], named)
        alike = self._clearly_alike(name, gaps)
        for option in (named, alike):
            if wired and option and _MARGIN * gaps.get(option, math.inf) < min(gaps.get(wired, 1), _ALIKE):
                return option
        if wired:
            return self._read_alike(name, wired, named)
        return named or alike or self._replaced(step, name, siblings)

    def _namesake(self, step: Step, name: str) -> str | None:
        """By the value's name, or else by its node's."""
        if self._has_shifted_names:
            return None
        if name in self._baseline.index.producers:
            return name if self._fits(name, name) else None
        other = self._by_name.get(step.node.name)
        found = self._best(step, name, [other] if other else [])
        return None if found in self._candidate.index.producers else found

    def _has_moved(self, step: Step) -> bool:
        """Whether its result has the name of one value of the baseline, and plainly is another."""
        name, producers = step.writes[0], self._baseline.index.producers
        if name not in producers or producers[name].node.op_type == step.node.op_type:
            return False
        same = [one for one, gap in self._theirs.near(self._ours, name).items() if gap < _SAME]
        operators = {producers[one].node.op_type for one in same if one in producers}
        return name not in same and step.node.op_type in operators - CONVERSIONS

    def _read_alike(self, name: str, first: str, second: str | None) -> str:
        """The first, unless only the second goes on to the same operators, as a fused node's result does."""
        readers = self._our_readers[name]
        return (
            second
            if second and self._their_readers[first] != readers == self._their_readers[second]
            else first
        )

    def _static_counterpart(self, step: Step, name: str) -> str | None:
        equals = self._by_digest.get(self._candidate.digests.step(step), [])
        named = self._namesake(step, name)
        namesake = self._baseline.index.producers[named] if named else None
        if namesake in equals:
            return named
        if namesake and not namesake.depth and namesake.node.name == step.node.name != "":
            return named
        return self._best(step, name, equals)

    def _best(
        self, step: Step, name: str, options: Iterable[Step], gaps: Mapping[str, float] | None = None
    ) -> str | None:
        """The result in the same place, of the free option that is most like the step."""
        slot, ours, theirs = step.writes.index(name), self._candidate.digests, self._baseline.digests

        def likeness(other: Step) -> tuple[float, ...]:
            return (
                other.node.name == step.node.name != "" and not self._has_shifted_names,
                theirs.step(other) == ours.step(step),
                -min((gaps or {}).get(other.writes[slot], _ALIKE), _ALIKE),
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

    def _pair_operand(self, step: Step) -> None:
        """Paired nodes with one operator mean the same by each operand."""
        ours, theirs = self._candidate.index, self._baseline.index
        other = theirs.producers.get(self._pairs.get(step.writes[0], ""))
        if other is None or other.node.op_type != step.node.op_type:
            return
        for name, twin in zip(step.node.input, other.node.input, strict=False):
            is_free = name in ours.producers and not self._counterpart_source(name)
            if (
                is_free
                and twin in theirs.producers
                and self._fits(name, twin)
                and not self._is_transposed(name, twin)
            ):
                self._pair(name, twin)

    def _clearly_alike(self, name: str, gaps: Mapping[str, float]) -> str | None:
        """Quantization noise leaves no value exact, so the nearest must stand out."""
        nearest, gap = next(iter(gaps.items()), ("", math.inf))
        rival = next((other for other in gaps.values() if other > gap * (1 + 1e-6)), math.inf)
        if gap > _ALIKE or _MARGIN * gap > rival or not self._fits(name, nearest):
            return None
        back = self._ours.near(self._theirs, nearest)
        return nearest if back.get(name, math.inf) <= min(back.values(), default=0) else None

    def _is_anothers(self, theirs: str, gap: float) -> bool:
        """Whether a value of the candidate that is still to come has the very elements of this one."""
        others = self._ours.near(self._theirs, theirs)
        return any(
            one < min(_SAME, gap / _MARGIN) and name not in self._pairs for name, one in others.items()
        )

    def _is_transposed(self, ours: str, theirs: str) -> bool:
        """An optimizer moves a Transpose past other nodes, whose results then keep their names."""
        first, second = self._ours.likenesses.get(ours), self._theirs.likenesses[theirs]
        if first is None or len(first.shape) != len(second.shape):
            return False
        # One extent may differ as well, where the model itself decides a length.
        unmatched = Counter(first.shape) - Counter(second.shape)
        return unmatched.total() <= 1 < sum(map(operator.ne, first.shape, second.shape))

    def _fits(self, ours: str, theirs: str) -> bool:
        first, second = self._ours.likenesses.get(ours), self._theirs.likenesses.get(theirs)
        return second is not None and theirs not in self._taken and (not first or first.kind == second.kind)

    def _source(self, name: str) -> str:
        """A value of the baseline, before any change of precision."""
        while (earlier := before_conversion(self._baseline.index, name)) is not None:
            name = earlier
        return name

    def _counterpart_source(self, name: str) -> str:
        while name not in self._pairs:
            if (earlier := before_conversion(self._candidate.index, name)) is None:
                return ""
            name = earlier
        return self._source(self._pairs[name])


def _readers(index: GraphIndex) -> defaultdict[str, set[str]]:
    """The operators that read each value."""
    readers: defaultdict[str, set[str]] = defaultdict(set)
    for step in index.steps:
        for name in step.reads:
            readers[name].add(step.node.op_type)
    return readers
