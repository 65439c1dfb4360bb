"""Estimate what each rounding does to the outputs, in one walk through the baseline on a few rows.

The size of an error says little where it arises: beside a large channel it looks small, and the next layer
brings it out. So each part of the candidate runs on the baseline's values, and the baseline's own nodes carry
its result onwards.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper

from assay.errors import AssayError
from assay.fidelity.locate.distances import APART, distance
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.repair.cuts import operands_of
from assay.fidelity.repair.parts import Chosen, Division, Effect
from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import SHAPES
from assay.formats.graph_index import Step
from assay.formats.values import Value, tensors_of
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.tracing.kernels import Kernels

View = Callable[[str, Value], Value]
"""Gives what counts of an output of the baseline, or None if nothing does."""

# Beyond these, the oldest error is judged by its size after the last product that it reached.
_MOST_CARRIED, _MOST_BYTES = 96, 2**30
# Another kernel, or the same sum in another order, stays below this.
_EXACT = 2e-6


@dataclass(frozen=True)
class _Rounding:
    owners: Chosen
    results: Mapping[str, str]
    """The candidate's values at which it arises, each with the baseline's name."""
    known: Mapping[str, str]
    """Those of the candidate's values that are taken from the baseline."""


@dataclass(eq=False)
class _Error:
    """That of all the roundings with the same owners, on its way to the outputs."""

    values: dict[str, Value] = field(default_factory=dict)
    """The baseline's that it has changed, and that are still to be read."""
    size: float = 0.0
    """Where it arose, or after the last product that it has reached."""
    final_size: float | None = None


def measure_effects(baseline: Side, candidate: Side, division: Division, view: View) -> list[Effect]:
    walk = _Walk(baseline, candidate, division, view)
    with np.errstate(all="ignore"):
        walk.run()
    sizes = {key: one.size if one.final_size is None else one.final_size for key, one in walk.errors.items()}
    return [Effect(owners, size**2) for owners, size in sizes.items()]


def _roundings_in(division: Division) -> Iterator[_Rounding]:
    pairs = division.pairs
    for place, part in enumerate(division.parts):
        # A part whose Relu has gone into its quantizer gives the baseline's value only after that.
        inner = division.clamped.intersection(part.results)
        results = {
            division.taps[other] if name in inner else name: other for name, other in part.results.items()
        }
        known = {name: one for name, one in pairs.items() if name not in inner} if inner else pairs
        yield _Rounding(frozenset({place}), results, known)
    for name, conversion in division.conversions.items():
        if conversion.rounds:
            yield _Rounding(conversion.owners, {name: pairs[name]}, pairs)


class _Nodes:
    """Runs the nodes of one graph singly, so that each 16-bit result is rounded as a GPU rounds it."""

    def __init__(self, side: Side) -> None:
        self.index = side.index
        self._kernels = Kernels(side.index.model, replace(side.target, device="cpu", optimizer="off"))

    def operands(self, step: Step, values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: values[name] if name in values else self._weight(name) for name in step.reads}

    def run(self, step: Step, operands: Mapping[str, Value]) -> dict[str, Value]:
        return self._kernels.run(step.node, operands, private=True)

    def _weight(self, name: str) -> Value:
        if isinstance(weight := self.index.weights[name], onnx.NodeProto):
            return self._kernels.run(weight, {})[name]
        assert isinstance(weight, onnx.TensorProto)
        return self.index.model.array(weight)


class _Walk:
    def __init__(self, baseline: Side, candidate: Side, division: Division, view: View) -> None:
        self._theirs, self._ours = _Nodes(baseline), _Nodes(candidate)
        self._types, self._view, self._values = division.types, view, dict(baseline.inputs)
        self.errors: dict[Chosen, _Error] = {}
        self._carried: list[_Error] = []
        steps = baseline.index.steps
        self._reads_left = Counter(name for step in steps for name in step.reads)
        self._needs_left: Counter[str] = Counter()
        self._due: defaultdict[str, list[tuple[_Rounding, list[str]]]] = defaultdict(list)
        places = {name: place for place, step in enumerate(steps) for name in step.writes}
        for one in _roundings_in(division):
            operands = operands_of(candidate.index, one.results, one.known, with_shapes=True)
            self._needs_left.update(needs := _needs(one, operands))
            self._due[max(needs, key=lambda name: places.get(name, -1))].append((one, operands))

    def run(self) -> None:
        self._start_at(list(self._values))
        for step in self._theirs.index.steps:
            operands = self._theirs.operands(step, self._values)
            self._values |= self._theirs.run(step, operands)
            for error in self._carried if step.node.op_type not in SHAPES else ():
                self._carry(error, step, operands)
            self._start_at(step.writes)
            self._note_outputs([name for name in step.writes if name in self._theirs.index.outputs])
            self._reads_left.subtract(step.reads)
            self._release([*step.reads, *step.writes])

    def _start_at(self, names: list[str]) -> None:
        for one, operands in (due for name in names for due in self._due.pop(name, ())):
            values = {name: self._typed(name, self._values[one.known[name]]) for name in operands}
            try:
                for step in self._ours.index.steps_for(one.results, one.known):
                    # A node that is needed for one result may give another, which stays the baseline's.
                    values = self._ours.run(step, self._ours.operands(step, values)) | values
            except AssayError as failure:
                raise_if_outside_fault(failure)
                self.errors[one.owners] = _Error(final_size=APART)
            else:
                for name, other in one.results.items():
                    self._add(one.owners, other, values[name])
            self._needs_left.subtract(_needs(one, operands))

    def _add(self, owners: Chosen, name: str, value: Value) -> None:
        """`value` is the candidate's for the baseline's of that name."""
        expected = self._values[name]
        if (size := distance(value, expected)) <= _EXACT:
            return
        error = self.errors.setdefault(owners, _Error())
        if isinstance(value, np.ndarray) and isinstance(expected, np.ndarray):
            value, earlier = value.astype(expected.dtype), error.values.get(name)
            if isinstance(earlier, np.ndarray) and earlier.shape == value.shape and value.dtype.kind == "f":
                value = np.where(np.isfinite(expected), value + (earlier - expected), value)
        error.values[name], error.size = value, max(error.size, size)
        if error not in self._carried:
            self._carried.append(error)

    def _typed(self, name: str, value: Value) -> Value:
        """A number that the type cannot hold becomes infinite, as it would in the candidate."""
        if isinstance(value, np.ndarray) and value.dtype.kind != "O" and (kind := self._types[name]):
            return value.astype(helper.tensor_dtype_to_np_dtype(kind), copy=False)
        return value

    def _carry(self, error: _Error, step: Step, operands: Mapping[str, Value]) -> None:
        if not (changed := {name: error.values[name] for name in step.reads if name in error.values}):
            return
        try:
            error.values |= (results := self._theirs.run(step, {**operands, **changed}))
        except AssayError as failure:  # Such as an index that the error has moved out of range.
            raise_if_outside_fault(failure)
            error.values, error.final_size = {}, APART
            return
        if step.node.op_type in PRODUCTS:
            error.size = max(distance(one, self._values[name]) for name, one in results.items()) or error.size

    def _note_outputs(self, names: list[str]) -> None:
        for name in names:
            if (expected := self._view(name, self._values[name])) is None:
                continue
            for error in self._carried:
                own = self._view(name, error.values[name]) if name in error.values else expected
                error.final_size = max(error.final_size or 0.0, distance(own, expected))

    def _release(self, names: list[str]) -> None:
        for name in (one for one in names if self._reads_left[one] <= 0):
            for error in self._carried:
                error.values.pop(name, None)
        for name in [
            one for one in self._values if self._reads_left[one] <= 0 and self._needs_left[one] <= 0
        ]:
            del self._values[name]
        self._carried = [one for one in self._carried if one.values]
        sizes = [
            sum(tensor.nbytes for value in one.values.values() for tensor in tensors_of(value))
            for one in self._carried
        ]
        while len(sizes) > _MOST_CARRIED or (len(sizes) > 1 and sum(sizes) > _MOST_BYTES):
            del sizes[0]
            oldest = self._carried.pop(0)
            oldest.values, oldest.final_size = {}, max(oldest.final_size or 0.0, oldest.size)


def _needs(rounding: _Rounding, operands: list[str]) -> list[str]:
    """The baseline's values that measuring it takes."""
    return [*rounding.results.values(), *(rounding.known[name] for name in operands)]
