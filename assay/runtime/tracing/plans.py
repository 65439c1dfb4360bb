"""The order in which nodes run, and the values that can be freed after each."""

from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import onnx

from assay.onnx_walk import node_inputs, running_order


@dataclass(frozen=True, eq=False)
class ExecutionPlan:
    """It depends on the graph alone, so one plan serves every run. Indices are those of `nodes`."""

    nodes: tuple[onnx.NodeProto, ...] = field(repr=False)
    keep: frozenset[str]
    """The names that are never freed."""
    order: tuple[int, ...]
    """The listed order, but for nodes that are listed before those that they need."""
    releasable: tuple[tuple[str, ...], ...]
    """For each node, the names that it is the last to read."""
    unread: tuple[tuple[str, ...], ...]
    """For each node, its outputs that nothing reads."""

    @classmethod
    def of(cls, body: onnx.GraphProto | onnx.FunctionProto) -> Self:
        """The plan that keeps the inputs, initializers and outputs."""
        if isinstance(body, onnx.FunctionProto):
            return cls.of_nodes(body.node, [*body.input, *body.output])
        sparse = (tensor.values for tensor in body.sparse_initializer)
        named: list[Any] = [*body.input, *body.initializer, *sparse, *body.output]
        return cls.of_nodes(body.node, [one.name for one in named])

    @classmethod
    def of_nodes(cls, nodes: Iterable[onnx.NodeProto], keep: Iterable[str] = ()) -> Self:
        listed, kept = tuple(nodes), frozenset(keep)
        order = tuple(running_order(listed))
        reads = [[name for name in node_inputs(node) if name not in kept] for node in listed]
        last = {name: index for index in order for name in reads[index]}
        return cls(
            listed,
            kept,
            order,
            releasable=_for_each(reads, last),
            unread=tuple(
                tuple(name for name in node.output if name and name not in last and name not in kept)
                for node in listed
            ),
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def release_after(self, index: int, values: MutableMapping[str, Any]) -> None:
        """Free what nothing needs once the node at `index` has run. A name that is not held is ignored."""
        for name in (*self.releasable[index], *self.unread[index]):
            try:
                del values[name]
            except KeyError:  # A subgraph cannot free what it captures.
                continue


def _for_each(reads: Sequence[Sequence[str]], last: dict[str, int]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(name for name in names if last[name] == index) for index, names in enumerate(reads))
