"""An index of a model's main graph: what computes each value, in an order that suits any export of it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import onnx

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.onnx_walk import SEEDED, label, node_inputs
from assay.topological import depth_first

Weight = onnx.TensorProto | onnx.SparseTensorProto | onnx.NodeProto
"""An initializer, or a Constant node."""


@dataclass(eq=False)
class Step:
    """A node that computes, which a Constant does not."""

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


class GraphIndex:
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
        self._measure_depths()
        self.steps = self.steps_for(self.outputs)
        """Those that an output needs, each as late as it can be, so that few values are alive at once."""

    def is_static(self, name: str) -> bool:
        return name in self.weights or (name in self.producers and not self.producers[name].depth)

    def steps_for(self, names: Iterable[str], known: Container[str] = ()) -> list[Step]:
        """The steps that compute `names` from inputs, weights and `known` values, in a valid order."""

        def needs(step: Step) -> list[Step]:
            due = self._producers_of(name for name in step.reads if name not in known)
            return sorted(due, key=_depth_of, reverse=True)

        return depth_first(self._producers_of(names), needs)

    def _producers_of(self, names: Iterable[str]) -> list[Step]:
        return [self.producers[name] for name in names if name in self.producers]

    def _measure_depths(self) -> None:
        inputs, measured = set(self.inputs), set[Step]()
        for step in self.producers.values():
            step.needs = self._producers_of(step.reads)
        for step in depth_first(list(self.producers.values()), lambda one: one.needs):
            if not measured.issuperset(step.needs):
                raise InvalidModelError("The model's nodes form a cycle. Mend the export.")
            measured.add(step)
            deepest = max(map(_depth_of, step.needs), default=0)
            if deepest or not inputs.isdisjoint(step.reads) or step.node.op_type in SEEDED:
                step.depth = deepest + 1


def tensor_of(weight: Weight) -> onnx.TensorProto | None:
    """None for a sparse weight, and for a Constant node that lists its elements."""
    if isinstance(weight, onnx.NodeProto):
        return next((one.t for one in weight.attribute if one.HasField("t")), None)
    return weight if isinstance(weight, onnx.TensorProto) else None


def _depth_of(step: Step) -> int:
    return step.depth
