"""Run the shape analysis on a model's own symbols, and name everything that it finds."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256

import onnx
import onnx_ir as ir

from assay.graph.bounds import sift
from assay.graph.declarations import unused_name
from assay.graph.dimension_names import formulas, stated_dimension
from assay.graph.extents import Dim, Extent, operands, spell, symbol, symbols_of
from assay.graph.loading import TensorReader, load_graph
from assay.graph.nodes import NAMES, Array
from assay.graph.queries import graphs_in
from assay.graph.shapes.facts import Fact
from assay.graph.shapes.inference import Shapes, infer_shapes
from assay.graph.symbols import Constraint, Symbol, SymbolLineage

_LONGEST_NAME = 60
"""A longer expression is named by a number. Nested ones share parts, so their full text has no bound."""


@dataclass(frozen=True)
class Analysis:
    graph: ir.Graph
    shapes: Shapes
    lineage: SymbolLineage
    names: dict[Dim, str]


def infer_lineage(model: ir.Model | onnx.ModelProto) -> SymbolLineage:
    """Where each symbolic dimension comes from, and what the graph demands of it. The model is unchanged."""
    return analyse(*readable(model)).lineage


def readable(model: ir.Model | onnx.ModelProto) -> tuple[onnx.ModelProto, TensorReader]:
    """The model as a proto. Only onnx-ir knows the folder of external data: a proto's stays unread."""
    external: dict[tuple[str, str], ir.ExternalTensor] = {}
    if isinstance(model, ir.Model):
        for tensor in (v.const_value for body in graphs_in(model.graph) for v in body.initializers.values()):
            if isinstance(tensor, ir.ExternalTensor):
                external[str(tensor.location), str(tensor.offset or 0)] = tensor
        model = ir.serde.serialize_model(model)

    def read(tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        return external[entries["location"], entries.get("offset", "0")].numpy()

    return model, read


def analyse(model: onnx.ModelProto, read: TensorReader) -> Analysis:
    graph = load_graph(model, read)
    namer = _Namer()
    stored = {tensor.name for tensor in model.graph.initializer}
    facts = {
        value: namer.declare(info)
        for info, value in zip(model.graph.input, graph.inputs, strict=True)
        if info.name not in stored
    }
    for name, formula in formulas(list(namer.symbols)).items():
        sources = tuple(sorted(symbols_of(formula) & namer.symbols.keys()))
        namer.symbols[name] = replace(namer.symbols[name], expression=name, sources=sources)
    shapes = infer_shapes(graph, facts, {name: symbol(name) for name in namer.symbols}, mint=True)
    for name, (value, axis) in (shapes.lineage.minted or {}).items():
        namer.add(symbol(name), name, Symbol("opaque", str(value.name), axis))
    named = {str(name): shapes.fact(value).shape for name, value in graph.meta[NAMES].items() if name}
    spelled = {
        name: None if shape is None else tuple(namer.name(dim, name, axis) for axis, dim in enumerate(shape))
        for name, shape in named.items()
    }
    for value in (value for node in graph for value in node.outputs):  # Inlined functions have values too.
        for dim in shapes.fact(value).shape or ():
            namer.name(dim)
    required, allowed = sift(shapes.lineage.required)
    constraints = tuple(Constraint(namer.name(r.left), r.kind, namer.name(r.right)) for r in required)
    for name, bounds in allowed.items():
        namer.symbols[name] = replace(namer.symbols[name], **asdict(bounds))
    derivations = tuple((name, source) for name, one in namer.symbols.items() for source in one.sources)
    lineage = SymbolLineage(namer.symbols, constraints, tuple(_unified(constraints)), derivations, spelled)
    return Analysis(graph, shapes, lineage, namer.names)


class _Namer:
    """Gives each distinct expression one symbol."""

    def __init__(self) -> None:
        self.symbols: dict[str, Symbol] = {}
        self.names: dict[Dim, str] = {}
        self._numbered = 0
        self._keys: dict[Dim, str] = {}

    def add(self, dim: Dim, name: str, described: Symbol) -> None:
        self.names[dim] = name
        self.symbols.setdefault(name, described)

    def declare(self, info: onnx.ValueInfoProto) -> Fact:
        if not info.type.tensor_type.HasField("shape"):
            return Fact()
        shape: list[Dim] = []
        for axis, dim in enumerate(map(stated_dimension, info.type.tensor_type.shape.dim)):
            if isinstance(dim, int):
                shape.append(dim)
            else:
                shape.append(symbol(name := dim or f"{info.name}[{axis}]"))
                self.add(shape[-1], name, Symbol("declared", str(info.name), axis))
        return Fact(tuple(shape))

    def name(self, dim: Dim, value: str | None = None, axis: int | None = None) -> int | str:
        if not isinstance(dim, Extent):
            return int(dim)
        if dim not in self.names:
            # A set's order differs between processes, and the numbers in names must not.
            for side in sorted(operands(dim), key=self._sort_key):
                self.name(side)
            name = text = spell(dim, lambda side: str(self.name(side)))
            if len(text) > _LONGEST_NAME or text in self.symbols:
                self._numbered += 1
                name = unused_name(f"#{self._numbered}", self.symbols)
            self.add(dim, name, Symbol("derived", value, axis, text, tuple(sorted(dim.symbols))))
        name = self.names[dim]
        if value is not None and self.symbols[name].value is None:
            self.symbols[name] = replace(self.symbols[name], value=value, axis=axis)
        return name

    def _sort_key(self, dim: Dim) -> str:
        if isinstance(dim, Extent) and dim not in self._keys:
            self._keys[dim] = sha256(spell(dim, self._sort_key).encode(errors="replace")).hexdigest()
        return self._keys.get(dim, "") or str(dim)


def _unified(constraints: Sequence[Constraint]) -> Iterator[tuple[str, str]]:
    seen: set[frozenset[str]] = set()
    for one in constraints:
        if one.relation != "is at least" and isinstance(one.left, str) and isinstance(one.right, str):
            if (pair := frozenset([one.left, one.right])) not in seen:
                yield one.left, one.right
            seen.add(pair)
