"""Which input or output of its graph each port of a function stands for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from assay.protocol.findings import Place, quote
from assay.protocol.model.graph import Graph, PartialType, ValueType
from assay.protocol.model.values import TypeFact
from assay.protocol.tensor_types import parse_type
from assay.rules.context import Context, GraphFunction, derived
from assay.rules.proofs.signatures import Signature, signatures
from assay.rules.value_types import shapeless, spell

Side = Literal["inputs", "weights", "outputs"]


@dataclass(frozen=True)
class GraphPort:
    use: GraphFunction
    signature: Signature
    side: Side
    name: str
    type: TypeFact
    target: str
    """The graph's name for it."""
    found: ValueType | None
    """The type that the graph states. None when its boundary has no such value."""

    @property
    def at(self) -> Place:
        return ("functions", self.use.name, self.side, self.name)

    @property
    def mapping_at(self) -> Place:
        """Where its name in the graph is chosen."""
        renamed = self.name in getattr(self.use.body, self.side)
        return (*self.use.at, self.side, self.name) if renamed else self.at

    def __str__(self) -> str:
        return f"{self.side[:-1]} {quote(self.name)}"

    def spell_types(self) -> str:
        declared, found = quote(str(self.type)), spell(self.found or "?")
        return f"The {self} is {declared}, and the graph's {quote(self.target)} is {found}."

    @property
    def verdict(self) -> Literal["agrees", "open", "differs"]:
        """It is open when the graph leaves unknown a part of the type that the port states."""
        if self.found is None or not isinstance(self.type, str) or self.found == self.type:
            return "agrees"
        port = parse_type(self.type)
        if shapeless(self.found) not in (None, port.element):
            return "differs"
        if isinstance(self.found, PartialType):
            return "open"
        shape = parse_type(self.found).shape
        if len(shape) != len(port.shape):
            return "differs"
        unequal = [(a, b) for a, b in zip(port.shape, shape, strict=True) if self._fixed(a) != self._fixed(b)]
        if unequal and self.side == "weights":
            return "differs"
        # An output may say less than the graph does. An input that did would let in what the graph refuses.
        if any(b != "?" and (a != "?" or self.side != "outputs") for a, b in unequal):
            return "differs"
        return "open" if any(b == "?" for _, b in unequal) else "agrees"

    def _fixed(self, extent: int | str) -> int | str:
        span = self.signature.spans.get(extent) if isinstance(extent, str) else None
        return span.fixed if span and span.fixed is not None else extent


@dataclass(frozen=True)
class Boundary:
    use: GraphFunction
    graph: Graph
    constants: set[str]
    """The names of the initializers, dense and sparse."""
    inputs: list[GraphPort]
    weights: list[GraphPort]
    outputs: list[GraphPort]


@derived
def boundaries(context: Context) -> list[Boundary]:
    """Of each function whose graph is at hand."""
    return [
        _boundary(use, use.index.document.graph, signatures(context)[use.name])
        for use in context.graph_functions
        if use.index
    ]


def _boundary(use: GraphFunction, graph: Graph, signature: Signature) -> Boundary:
    function, body = use.function, use.body
    inputs = {value.name: value.type for value in reversed(graph.inputs)}
    outputs = {value.name: value.type for value in reversed(graph.outputs)}

    def ports(side: Side, stated: Iterator[tuple[str, TypeFact, str]]) -> list[GraphPort]:
        types = outputs if side == "outputs" else inputs
        return [GraphPort(use, signature, side, *port, types.get(port[2])) for port in stated]

    return Boundary(
        use,
        graph,
        {tensor.name for tensor in (*graph.initializers, *(one.values for one in graph.sparse_initializers))},
        ports(
            "inputs", ((name, port.type, body.graph_input(name)) for name, port in function.inputs.items())
        ),
        ports(
            "weights", ((name, port.type, body.graph_weight(name)) for name, port in function.weights.items())
        ),
        ports(
            "outputs", ((name, stated, body.graph_output(name)) for name, stated in function.outputs.items())
        ),
    )
