"""Run a graph a stretch at a time, so that every value can be seen and few are in memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from assay.errors import AssayError
from assay.fidelity.locate.digests import Digests
from assay.fidelity.locate.subgraphs import piece_of
from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Value, tensors_of
from assay.runtime.engines import load_edited
from assay.runtime.randomness import seed_random_operators
from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME

Values = Mapping[str, Value]

_STRETCH_BYTES = 64 * 2**20
_STRETCH_WEIGHTS = 32 * 2**20
# Tensors can grow a thousandfold within a stretch, and a session costs little beyond its nodes.
_MOST_STEPS = 48
_NO_PREPACKING = ("session.disable_prepacking", "1")


@dataclass(frozen=True)
class Side:
    """One model of the two, ready to run."""

    index: GraphIndex
    inputs: Values
    target: Target

    @classmethod
    def of(cls, model: OnnxModel, inputs: Values, target: Target) -> Self:
        """The model is seeded in place, so that the two sides draw the same numbers."""
        seed_random_operators(model)
        return cls(GraphIndex(model, inputs), inputs, target)

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.index)


class Walk:
    """Nodes run as they are written. One that fails leaves its results out, and those of its readers."""

    def __init__(self, side: Side) -> None:
        self.failed: set[Step] = set()
        self._index, self._target = side.index, replace(side.target, optimizer="off")
        self._alive = dict(side.inputs)
        self._last_readers = {name: step for step in side.index.steps for name in step.reads}
        self._length = 2

    def __iter__(self) -> Iterator[Values]:
        return map(self.run, self.stretches())

    def stretches(self) -> Iterator[list[Step]]:
        """Each is sized by what `run` gave for the one before."""
        stretch: list[Step] = []
        weights = 0
        for step in self._index.steps:
            stretch.append(step)
            weights += weight_count(self._index, step)
            if len(stretch) >= self._length or weights > _STRETCH_WEIGHTS:
                yield stretch
                stretch, weights = [], 0
        if stretch:
            yield stretch

    def run(
        self, stretch: Sequence[Step], forced: Values | None = None, only: Sequence[Step] | None = None
    ) -> dict[str, Value]:
        """The stretch's results. Whatever reads a result in `forced` gets that value in its place."""
        results: dict[str, Value] = {}
        self._alive.update(forced or {})
        self._attempt(stretch if only is None else only, forced or {}, results)
        for step in stretch:
            for name in (*step.reads, *step.writes):
                if self._last_readers.get(name, step) is step:
                    self._alive.pop(name, None)
        seen = (*results.values(), *(forced or {}).values())
        sizes = (sum(tensor.nbytes for tensor in tensors_of(value)) for value in seen)
        self._length = min(2 * self._length, _MOST_STEPS, _STRETCH_BYTES // max([1, *sizes]) or 1)
        return results

    def _attempt(self, steps: Sequence[Step], forced: Values, results: dict[str, Value]) -> None:
        ready, made = [], set[str]()
        for step in steps:
            if all(name in made or name in self._alive or name in self._index.weights for name in step.reads):
                ready.append(step)
                made.update(step.writes)
        if not ready:
            return
        try:
            computed = self._compute(ready, forced)
        except AssayError:
            if len(ready) == 1:
                self.failed.update(ready)
            else:
                self._attempt(ready[: len(ready) // 2], forced, results)
                self._attempt(ready[len(ready) // 2 :], forced, results)
            return
        results.update(computed)
        self._alive.update({name: value for name, value in computed.items() if name not in forced})

    def _compute(self, steps: Sequence[Step], forced: Values) -> dict[str, Value]:
        writes = [name for step in steps for name in step.writes]
        renamed = {name: f"{name}#own" for name in writes if name in forced}
        feeds = {name: self._alive[name] for step in steps for name in step.reads if name in self._alive}
        target = self._target
        # The runtime's own operators round otherwise when their weights are not packed.
        if not any(step.node.domain for step in steps):
            target = replace(target, session_options=(*target.session_options, _NO_PREPACKING))
        # Other engines compile a graph, for which they need at least its ranks.
        piece = piece_of(self._index, steps, feeds, writes, renamed, shaped=target.engine != ONNX_RUNTIME)
        # Each session runs once, and an arena would outlive it in the arrays that it returns.
        results = load_edited(self._index.model, piece, target, arena=False).run(feeds, private=True)
        return {name: results[renamed.get(name, name)] for name in writes}


def weight_count(index: GraphIndex, step: Step) -> int:
    """The elements of the weights that a step reads itself."""
    tensors = (tensor_of(index.weights[name]) for name in step.reads if name in index.weights)
    return sum(math.prod(tensor.dims) for tensor in tensors if tensor is not None)
