"""From the errors all through a graph to the one node to name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from assay.fidelity.locate.conversions import CONVERSIONS
from assay.fidelity.locate.distances import APART
from assay.fidelity.locate.profile import Profile, is_wired_alike
from assay.fidelity.locate.stepwise import Side, weight_count
from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.formats.values import is_float
from assay.onnx_walk import within
from assay.runtime.engines import narrow_precision
from assay.runtime.models.precision import HALF, narrow_forms, narrow_forms_in

# Another kernel, or the same sum in another order, stays well below this in float32.
_ROUNDING = 1e-4
_LAST_BITS = 3e-7
# What a healthy node can lose to 16-bit floats, and to 4-bit weights.
_HALF_ROUNDING, _QUANTIZATION = 0.05, 0.5
_MISPAIRED = 4.0

Kind = Literal["fault", "cost", "amplifier"]


@dataclass(frozen=True)
class Suspect:
    value: str
    """The paired result at which the error was measured."""
    segment: list[Step]
    """The steps that compute it from other paired values."""
    step: Step
    added: float
    inherited: float
    effect: float
    """As much of the added error as can be followed to an output."""


@dataclass(frozen=True)
class Blame:
    candidate: Side
    baseline: Side
    pairs: Mapping[str, str]
    profile: Profile

    def verdict(self, *, amplifiers: bool) -> tuple[Kind, Suspect] | None:
        """With `amplifiers`, the outputs are known to differ, so rounding that grows is worth naming."""
        in_order = sorted(self.suspects, key=lambda one: one.step.position)
        for suspect in in_order:
            if suspect.effect > _ROUNDING and suspect.added > self._allowance(suspect):
                return "fault", suspect
        if self.changes_precision and self.costliest:
            return "cost", self.costliest[0]
        if self._is_edited_in_place:
            # An edit is no rounding, however little of it these inputs bring to the outputs.
            for suspect in in_order:
                if suspect.added > _LAST_BITS:
                    return "fault", suspect
        if amplifiers and (grown := self._amplifier()):
            return "amplifier", grown
        return None

    @cached_property
    def suspects(self) -> list[Suspect]:
        found = [self._suspect(name) for name, added in self.profile.added.items() if added]
        # A node that does far worse on the baseline's values than on its own was handed a wrongly paired one.
        errors, mispaired = self.profile.errors, set()
        for one in found:
            if one.added > _MISPAIRED * errors[one.value]:
                reads = (name for step in one.segment for name in step.reads if name in errors)
                if wrong := [name for name in reads if errors[name] > _MISPAIRED * errors[one.value]]:
                    mispaired.update([one.value, *wrong])
        return [one for one in found if one.value not in mispaired or self._is_edited_in_place]

    @cached_property
    def costliest(self) -> list[Suspect]:
        """One entry a node."""
        ranked = sorted(self.suspects, key=lambda one: (one.effect, one.added), reverse=True)
        firsts: dict[Step, Suspect] = {}
        for suspect in ranked:
            if suspect.effect:
                firsts.setdefault(suspect.step, suspect)
        return list(firsts.values())

    @cached_property
    def changes_precision(self) -> bool:
        return narrow_forms(self.candidate.index.model.proto) != self._baseline_forms or self._is_narrowed

    @cached_property
    def _is_narrowed(self) -> bool:
        """Whether an engine computes with 16 bits, whatever the graph says."""
        return any(narrow_precision(side.target) for side in (self.candidate, self.baseline))

    @cached_property
    def _is_edited_in_place(self) -> bool:
        candidate, baseline = self.candidate, self.baseline
        return candidate.target.has_kernels_of(baseline.target) and all(
            is_wired_alike(candidate, baseline, self.pairs, step) for step in candidate.index.steps
        )

    @cached_property
    def _carried(self) -> dict[str, float]:
        """For each value, the least error on its best path to an output: a harmless rewrite ends in none."""
        index, errors = self.candidate.index, self.profile.errors
        carried = dict.fromkeys(index.outputs, APART)
        for step in reversed(index.steps):
            for name in step.writes:
                carried[name] = min(carried.get(name, 0.0), errors.get(name, APART))
            onward = max(carried[name] for name in step.writes)
            for name in step.reads:
                carried[name] = max(carried.get(name, 0.0), onward)
        return carried

    def _suspect(self, name: str) -> Suspect:
        errors, added = self.profile.errors, self.profile.added.get(name, 0.0)
        segment = self.candidate.index.steps_for([name], errors)
        inherited = max((errors.get(read, 0.0) for step in segment for read in step.reads), default=0.0)
        step = self._principal(segment, self.baseline.index.producers[self.pairs[name]])
        return Suspect(name, segment, step, added, inherited, min(added, self._carried[name]))

    def _principal(self, segment: list[Step], theirs: Step) -> Step:
        """Of a MatMul and the casts and scales around it, the MatMul. Of an old node and a new, the new."""
        ours, index = self.candidate.digests, self.candidate.index
        unchanged = self.baseline.digests.step(theirs)

        def weights(step: Step) -> int:
            static = index.steps_for(name for name in step.reads if index.is_static(name))
            return sum(weight_count(index, one) for one in (*static, step))

        def rank(step: Step) -> tuple[int, ...]:
            is_new = ours.step(step) != unchanged
            is_real = step.node.op_type not in CONVERSIONS
            is_real_enough = is_real if self.changes_precision else True
            return (
                step in self.profile.failed,
                is_real_enough,
                is_new,
                is_real,
                bool(step.depth),
                weights(step),
            )

        return segment[0] if len(segment) == 1 else max(reversed(segment), key=rank)

    def _allowance(self, suspect: Suspect) -> float:
        if not self.changes_precision:
            return _ROUNDING
        theirs = self.baseline.index.steps_for([self.pairs[suspect.value]], self._paired_in_baseline)
        forms = _narrow_forms_of(self.candidate.index, suspect.segment)
        forms |= _narrow_forms_of(self.baseline.index, theirs)
        names = (name for step in suspect.segment for name in (*step.reads, *step.writes))
        dtypes = [self.profile.dtypes[name] for name in names if name in self.profile.dtypes]
        # The baseline's types are not recorded value by value.
        has_halves = any(is_float(dtype) and dtype.itemsize == 2 for dtype in dtypes)
        if has_halves or self._is_narrowed or HALF in self._baseline_forms:
            forms.add(HALF)
        return _QUANTIZATION if forms - {HALF} else _HALF_ROUNDING if forms else _ROUNDING

    @cached_property
    def _baseline_forms(self) -> set[str]:
        return narrow_forms(self.baseline.index.model.proto)

    @cached_property
    def _paired_in_baseline(self) -> set[str]:
        return set(self.pairs.values())

    def _amplifier(self) -> Suspect | None:
        """Where an error that gets to an output grows the most."""
        grown = [self._suspect(name) for name in self.profile.errors if self._carried[name] > _ROUNDING]
        grown = [one for one in grown if one.inherited]
        return max(grown, key=lambda one: self._carried[one.value] / one.inherited, default=None)


def _narrow_forms_of(index: GraphIndex, steps: Iterable[Step]) -> set[str]:
    """Of some steps and their weights. A step that only passes 16-bit values on does not show it."""
    listed = list(steps)
    weights = (index.weights[name] for step in listed for name in step.reads if name in index.weights)
    elements = [tensor.data_type for tensor in map(tensor_of, weights) if tensor is not None]
    return narrow_forms_in((node for step in listed for node in within(step.node)), elements)
