"""An index of a model's main graph: what computes each value, in an order that suits any export of it."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import onnx
from onnx import helper

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.onnx_walk import subgraphs_of
from assay.runtime.randomness import SEEDED
from assay.runtime.tracing.names import label, node_inputs

Weight = onnx.TensorProto | onnx.SparseTensorProto | onnx.NodeProto
"""An initializer, or a Constant node."""


@dataclass(eq=False)
class Step:
    node: onnx.NodeProto
    position: int
    """In the file."""
    reads: list[str]
    """With what its subgraphs capture."""
    writes: list[str]
    depth: int = 0
    """The most nodes on a path from an input. 0 for a node that reads only weights."""
    needs: list["Step"] = field(default_factory=list, repr=False)

    @property
    def label(self) -> str:
        return label(self.node)


class Wiring:
    """It seeds the model's random operators in place, so that two models draw the same numbers."""

    def __init__(self, model: OnnxModel, given: Container[str] = ()) -> None:
        """`given` names the inputs of a call, which may replace initializers."""
        graph = model.proto.graph
        self.model = model
        self.weights: dict[str, Weight] = {
            one.name: one for one in graph.initializer if one.name not in given
        }
        self.weights |= {one.values.name: one for one in graph.sparse_initializer}
        self.inputs = [one.name for one in graph.input if one.name not in self.weights]
        self.outputs = [one.name for one in graph.output]
        self.declared = {one.name: one.type for one in (*graph.value_info, *graph.output, *graph.input)}
        self.producers: dict[str, Step] = {}
        for position, node in enumerate(graph.node):
            if node.op_type == "Constant" and node.output:
                self.weights[node.output[0]] = node
            else:
                step = Step(node, position, node_inputs(node), list(filter(None, node.output)))
                self.producers |= dict.fromkeys(step.writes, step)
        self._link()
        self.steps = self.cone(self.outputs)
        """Those that an output needs, each as late as it can be, so that few values are alive at once."""
        self.draws = self._seed()
        """Each random operator with its seed."""

    def is_static(self, name: str) -> bool:
        return name in self.weights or (name in self.producers and not self.producers[name].depth)

    def cone(self, names: Iterable[str], known: Container[str] = ()) -> list[Step]:
        """The steps that compute `names` from inputs, weights and `known` values, in a valid order."""
        order: dict[Step, None] = {}
        pending = [(self.producers[name], False) for name in names if name in self.producers][::-1]
        while pending:
            step, is_ready = pending.pop()
            if is_ready:
                order[step] = None
            elif step not in order:
                needs = [self.producers[name] for name in step.reads[::-1] if self._is_due(name, known)]
                pending += [(step, True), *((need, False) for need in sorted(needs, key=_depth_of))]
        return list(order)

    def _is_due(self, name: str, known: Container[str]) -> bool:
        return name in self.producers and name not in known

    def _link(self) -> None:
        inputs, needs = set(self.inputs), {}
        for step in self.producers.values():
            needs[step] = step.needs = [self.producers[name] for name in step.reads if name in self.producers]
        try:
            for step in TopologicalSorter(needs).static_order():
                deepest = max(map(_depth_of, step.needs), default=0)
                if deepest or not inputs.isdisjoint(step.reads) or step.node.op_type in SEEDED:
                    step.depth = deepest + 1
        except CycleError:
            raise InvalidModelError("The model's nodes form a cycle. Mend the export.") from None

    def _seed(self) -> list[tuple[str, float]]:
        # ONNX Runtime derives a missing seed from the node's index, which any edit of the graph moves.
        bodies = (node for function in self.model.proto.functions for node in function.node)
        draws: list[tuple[str, float]] = []
        for outer in (*(step.node for step in self.steps), *bodies):
            for node in within(outer):
                if node.op_type in SEEDED:
                    if all(one.name != "seed" for one in node.attribute):
                        node.attribute.append(helper.make_attribute("seed", len(draws) + 1.0))
                    draws.append((node.op_type, next(one.f for one in node.attribute if one.name == "seed")))
        return draws


def within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """A node, and then every node of its subgraphs."""
    yield node
    for body in subgraphs_of(node.attribute[:]):
        for inner in body.node:
            yield from within(inner)


def tensor_of(weight: Weight) -> onnx.TensorProto | None:
    """None for a sparse weight, and for a Constant node that lists its elements."""
    if isinstance(weight, onnx.NodeProto):
        return next((one.t for one in weight.attribute if one.HasField("t")), None)
    return weight if isinstance(weight, onnx.TensorProto) else None


def _depth_of(step: Step) -> int:
    return step.depth
