"""Every entry of every overlay, with the type of what it quantizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from assay.protocol.findings import Place
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.model.graph import PartialType
from assay.protocol.model.quantization import AffineScheme, QuantizedValue, QuantizedWeight
from assay.protocol.overlays import Extents, Stored, stored_tensors
from assay.protocol.tensor_types import parse_type
from assay.rules.context import Context, derived
from assay.rules.scopes import GraphIndex
from assay.rules.value_types import shapeless


@dataclass(frozen=True)
class Entry:
    function_name: str
    function: Function
    graph: GraphIndex | None
    name: str
    record: QuantizedWeight | QuantizedValue
    shares_scheme: bool = False

    @property
    def is_weight(self) -> bool:
        return isinstance(self.record, QuantizedWeight)

    @property
    def at(self) -> Place:
        section = "weights" if self.is_weight else "values"
        return ("functions", self.function_name, "quantization", section, self.name)

    @property
    def scheme(self) -> AffineScheme | None:
        return self.record.scheme if isinstance(self.record.scheme, AffineScheme) else None

    @property
    def scheme_at(self) -> Place:
        """Where the scheme is written, so that a fault in a shared one is one finding."""
        return (*self.at[:-1], "*" if self.shares_scheme else self.name, "scheme")

    @cached_property
    def stored(self) -> dict[str, Stored]:
        """By role."""
        return {stored.role: stored for stored in stored_tensors(self.record, self.at)}

    @property
    def element(self) -> str | None:
        """The target's type without its shape. None when there is no target, or it states no type."""
        return None if self._target_type is None else shapeless(self._target_type)

    @property
    def shape(self) -> Extents | None:
        return parse_type(self._target_type).shape if isinstance(self._target_type, str) else None

    @property
    def _target_type(self) -> str | PartialType | None:
        if self.is_weight:
            port = self.function.weights.get(self.name)
            return None if port is None else port.type
        if self.graph is None or self.name not in self.graph.main.producers:
            return None
        return self.graph.main.types.get(self.name)


@derived
def entries(context: Context) -> list[Entry]:
    return [entry for name in context.request.functions for entry in _entries_of(context, name)]


def schemed_entries(context: Context) -> Iterator[tuple[Entry, AffineScheme]]:
    return ((entry, entry.scheme) for entry in entries(context) if entry.scheme)


def _entries_of(context: Context, name: str) -> Iterator[Entry]:
    function = context.request.functions[name]
    graph = context.graphs.get(function.body.graph) if isinstance(function.body, GraphBody) else None
    for port, weight in function.quantization.weights.items():
        written = context.written["functions"][name]["quantization"]["weights"][port]
        yield Entry(name, function, graph, port, weight, shares_scheme="scheme" not in written)
    for value, quantized in function.quantization.values.items():
        yield Entry(name, function, graph, value, quantized)
