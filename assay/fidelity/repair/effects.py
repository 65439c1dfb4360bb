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
from assay.fidelity.repair.dividing import operands_of
from assay.fidelity.repair.parts import Chosen, Division, Effect
from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import SHAPES
from assay.formats.graph_index import GraphIndex, Step
from assay.formats.values import Value, tensors_of
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.tracing.kernels import Kernels

View = Callable[[str, Value], Value]
"""Gives what counts of an output of the baseline, or None if nothing does."""

# Beyond these, the oldest error is judged by its size after the last product that it reached.
_MOST_CARRIED, _MOST_BYTES = 96, 2**30
# Another kernel, or the same sum in another order, stays below this.
_EXACT = 2e-6


@dataclass(eq=False)
class _Error:
    owners: Chosen
    results: Mapping[str, str]
    """The candidate's values at which it arises, each with the baseline's name."""
    known: Mapping[str, str]
    """Those of its values that are taken from the baseline."""
    values: dict[str, Value] = field(default_factory=dict)
    """The baseline's that it has changed."""
    size: float = 0.0
    at_outputs: float | None = None


def measure_effects(baseline: Side, candidate: Side, division: Division, view: View) -> list[Effect]:
    errors = list(_errors_in(division, candidate.index))
    with np.errstate(all="ignore"):
        _Walk(baseline, candidate, division, errors, view).run()
    sizes = ((one, one.size if one.at_outputs is None else one.at_outputs) for one in errors)
    return [Effect(one.owners, size**2) for one, size in sizes if one.size]


def _errors_in(division: Division, index: GraphIndex) -> Iterator[_Error]:
    pairs = division.pairs
    # A part whose Relu has gone into its quantizer gives the baseline's value only after that.
    for place, part in enumerate(division.parts):
        results = {
            division.taps[theirs] if name in division.clamped else name: theirs
            for name, theirs in part.results.items()
        }
        inner = division.clamped.intersection(part.results)
        known = {name: one for name, one in pairs.items() if name not in inner} if inner else pairs
        yield _Error(frozenset({place}), results, known)
    for name, conversion in division.conversions.items():
        if conversion.rounds:
            yield _Error(conversion.owners, {name: pairs[name]}, pairs)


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
    def __init__(
        self, baseline: Side, candidate: Side, division: Division, errors: list[_Error], view: View
    ) -> None:
        self._theirs, self._ours, self._types, self._view = (
            _Nodes(baseline),
            _Nodes(candidate),
            division.types,
            view,
        )
        self._values = dict(baseline.inputs)
        self._carried: list[_Error] = []
        steps = baseline.index.steps
        self._reads_left = Counter(name for step in steps for name in step.reads)
        self._needs_left: Counter[str] = Counter()
        self._due: defaultdict[str, list[tuple[_Error, list[str]]]] = defaultdict(list)
        places = {name: place for place, step in enumerate(steps) for name in step.writes}
        for error in errors:
            operands = operands_of(candidate.index, error.results, error.known, with_shapes=True)
            needs = [*error.results.values(), *(error.known[name] for name in operands)]
            self._needs_left.update(needs)
            self._due[max(needs, key=lambda name: places.get(name, -1))].append((error, operands))

    def run(self) -> None:
        self._start_at(list(self._values))
        for step in self._theirs.index.steps:
            operands = self._theirs.operands(step, self._values)
            self._values |= self._theirs.run(step, operands)
            for error in list(self._carried) if step.node.op_type not in SHAPES else ():
                self._carry(error, step, operands)
            self._start_at(step.writes)
            self._note_outputs([name for name in step.writes if name in self._theirs.index.outputs])
            self._reads_left.subtract(step.reads)
            self._release([*step.reads, *step.writes])

    def _start_at(self, names: list[str]) -> None:
        for error, operands in (one for name in names for one in self._due.pop(name, ())):
            values = {name: self._typed(name, self._values[error.known[name]]) for name in operands}
            try:
                for step in self._ours.index.steps_for(error.results, error.known):
                    values |= self._ours.run(step, self._ours.operands(step, values))
            except AssayError as failure:
                raise_if_outside_fault(failure)
                error.size = APART
            else:
                self._begin(error, {theirs: values[name] for name, theirs in error.results.items()})
            needs = [*error.results.values(), *(error.known[name] for name in operands)]
            self._needs_left.subtract(needs)

    def _begin(self, error: _Error, results: Mapping[str, Value]) -> None:
        for name, value in results.items():
            expected = self._values[name]
            if isinstance(value, np.ndarray) and isinstance(expected, np.ndarray):
                value = value.astype(expected.dtype)
            if (size := distance(value, expected)) > _EXACT:
                error.values[name], error.size = value, max(error.size, size)
        if error.values:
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
            error.size, error.at_outputs = APART, None
            self._carried.remove(error)
            return
        if step.node.op_type in PRODUCTS:
            error.size = max(distance(one, self._values[name]) for name, one in results.items()) or error.size

    def _note_outputs(self, names: list[str]) -> None:
        for name in names:
            if (expected := self._view(name, self._values[name])) is None:
                continue
            for error in self._carried:
                own = self._view(name, error.values[name]) if name in error.values else expected
                error.at_outputs = max(error.at_outputs or 0.0, distance(own, expected))

    def _release(self, names: list[str]) -> None:
        for name in (one for one in names if self._reads_left[one] <= 0):
            for error in self._carried:
                error.values.pop(name, None)
        unread = [
            name for name in self._values if self._reads_left[name] <= 0 and self._needs_left[name] <= 0
        ]
        for name in unread:
            del self._values[name]
        self._carried = [one for one in self._carried if one.values]
        sizes = [
            sum(it.nbytes for value in one.values.values() for it in tensors_of(value))
            for one in self._carried
        ]
        while len(sizes) > _MOST_CARRIED or (len(sizes) > 1 and sum(sizes) > _MOST_BYTES):
            del sizes[0]
            oldest = self._carried.pop(0)
            oldest.values, oldest.at_outputs = {}, max(oldest.at_outputs or 0.0, oldest.size)
