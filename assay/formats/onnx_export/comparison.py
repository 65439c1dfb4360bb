"""Compare a model with the outline that was rebuilt from its documents.

Left out is only what cannot change a result: doc strings and metadata, how a tensor or a domain is spelled,
the order of attributes, initializers and independent nodes, and stated types that the rebuilt model omits.
A difference names a place and never a value.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto, SparseTensorProto, TensorProto

from assay.formats.onnx_export.rebuild import given_inputs
from assay.formats.onnx_import.literals import KINDS, attribute_type
from assay.formats.onnx_import.outline import port_of
from assay.formats.onnx_import.weights import Holder, layout_of
from assay.onnx_walk import plain_domain


class _DiffersError(Exception):
    """Each level adds its place on the way out, so that equal models cost no text."""

    def __init__(self, difference: str, places: tuple[str, ...] = ()) -> None:
        self.difference, self.places = difference, places

    def within(self, place: str) -> "_DiffersError":
        return _DiffersError(self.difference, (place, *self.places))


@dataclass(frozen=True)
class Comparison:
    source_data: Callable[[TensorProto], bytes]
    rebuilt_data: Callable[[TensorProto], bytes]
    is_weight: Callable[[Holder, str], bool]
    """Whether this part of the source is the weight behind that port."""

    def difference(self, source: onnx.ModelProto, rebuilt: onnx.ModelProto) -> str | None:
        try:
            self._model(source, rebuilt)
        except _DiffersError as error:
            return f"In {', '.join(error.places or ['the model'])}, {error.difference}."
        return None

    def _model(self, source: onnx.ModelProto, rebuilt: onnx.ModelProto) -> None:
        _same("the IR version", source.ir_version, rebuilt.ir_version)
        opsets = _opsets(source.opset_import) or {"": 1}
        _same("the list of opsets", opsets, _opsets(rebuilt.opset_import))
        self._graph(source.graph, rebuilt.graph, boundary=True)
        _same("the number of functions", len(source.functions), len(rebuilt.functions))
        for first, second in zip(source.functions, rebuilt.functions, strict=True):
            try:
                _same("the name", _identity(first, first.name), _identity(second, second.name))
                _same("the opset list", *(opsets | _opsets(entry.opset_import) for entry in (first, second)))
                _same("the list of inputs", first.input[:], second.input[:])
                _same("the list of outputs", first.output[:], second.output[:])
                _same("the list of required attributes", first.attribute[:], second.attribute[:])
                self._attributes(first.attribute_proto, second.attribute_proto)
                self._nodes(first.node[:], second.node[:])
            except _DiffersError as error:
                raise error.within(f"the function {first.name!r}") from None

    def _graph(self, source: onnx.GraphProto, rebuilt: onnx.GraphProto, *, boundary: bool = False) -> None:
        try:
            _same("the name", source.name, rebuilt.name)
            _same_values("input", source.input, rebuilt.input, boundary)
            _same_values("output", source.output, rebuilt.output, boundary)
            stated = {value.name: value for value in source.value_info} if rebuilt.value_info else {}
            repeated = [stated[value.name] for value in rebuilt.value_info if value.name in stated]
            _same_values("stated value", repeated, rebuilt.value_info, False)
            self._initializers(source, rebuilt)
            self._nodes(source.node[:], rebuilt.node[:])
        except _DiffersError as error:
            raise error.within(f"the graph {source.name!r}") from None

    def _initializers(self, source: onnx.GraphProto, rebuilt: onnx.GraphProto) -> None:
        first, second = (
            [(tensor.name, tensor) for tensor in graph.initializer]
            + [(sparse.values.name, sparse) for sparse in graph.sparse_initializer]
            for graph in (source, rebuilt)
        )
        for name, before, after in _paired("initializer", first, second):
            try:
                self._tensor(before, after)
            except _DiffersError as error:
                raise error.within(f"the initializer {name!r}") from None

    def _nodes(self, source: list[onnx.NodeProto], rebuilt: list[onnx.NodeProto]) -> None:
        _same("the number of nodes", len(source), len(rebuilt))
        pairs = [pair for pair in zip(source, rebuilt, strict=True) if pair[0] != pair[1]]
        if any(first.output != second.output for first, second in pairs):
            pairs = list(zip(*(sorted(nodes, key=_outputs) for nodes in (source, rebuilt)), strict=True))
        for first, second in pairs:
            try:
                _same("the list of outputs", first.output[:], second.output[:])
                _same("the operator", _identity(first, first.op_type), _identity(second, second.op_type))
                _same("the list of inputs", given_inputs(first.input[:]), given_inputs(second.input[:]))
                _same("the name", first.name, second.name)
                self._attributes(first.attribute, second.attribute)
            except _DiffersError as error:
                raise error.within(f"the {first.op_type} node that gives {_outputs(first)}") from None

    def _attributes(self, source: Iterable[AttributeProto], rebuilt: Iterable[AttributeProto]) -> None:
        named = ([(attribute.name, attribute) for attribute in side] for side in (source, rebuilt))
        for name, first, second in _paired("attribute", *named):
            try:
                if first != second:
                    self._attribute(first, second)
            except _DiffersError as error:
                raise error.within(f"the attribute {name!r}") from None

    def _attribute(self, source: AttributeProto, rebuilt: AttributeProto) -> None:
        _same("the kind", attribute_type(source), rebuilt.type)
        _same("the reference", source.ref_attr_name, rebuilt.ref_attr_name)
        if source.ref_attr_name:
            return
        kind, field = KINDS[rebuilt.type]
        if kind != "tensor" and (port := port_of(rebuilt)):
            self._weight(source, rebuilt, port)
            return
        first, second = (getattr(side, field) for side in (source, rebuilt))
        if not kind.endswith("s"):
            first, second = [first], [second]
        _same("the length", len(first), len(second))
        match kind.removesuffix("s"):
            case "int" | "string":
                _same("the value", first[:], second[:])
            case "float":
                # As text, NaN equals NaN and -0 is not 0.
                _same("the value", *(list(map(float.hex, numbers)) for numbers in (first, second)))
            case "type":
                _same("the type", *([_type_form(entry, False) for entry in side] for side in (first, second)))
            case member:
                compare: Callable[[Any, Any], None] = self._graph if member == "graph" else self._tensor
                for pair in zip(first, second, strict=True):
                    compare(*pair)

    def _tensor(self, source: Any, rebuilt: TensorProto | SparseTensorProto) -> None:
        _same("being sparse", type(source), type(rebuilt))
        if port := port_of(rebuilt):
            self._weight(source, rebuilt, port)
            return
        _same("the type", layout_of(source), layout_of(rebuilt))
        if isinstance(rebuilt, SparseTensorProto):
            self._tensor(source.values, rebuilt.values)
            self._tensor(source.indices, rebuilt.indices)
        elif port_of(source):
            raise _DiffersError("being a weight differs")
        elif rebuilt.data_type == TensorProto.STRING:
            _same("the data", source.string_data[:], rebuilt.string_data[:])
        else:
            _same("the data", self.source_data(source), self.rebuilt_data(rebuilt))

    def _weight(self, source: Holder, rebuilt: Holder, port: str) -> None:
        _same("the type", layout_of(source), layout_of(rebuilt))
        if not self.is_weight(source, port):
            raise _DiffersError(f"the port {port} supplies another weight")


def _same(what: str, source: object, rebuilt: object) -> None:
    if source != rebuilt:
        raise _DiffersError(f"{what} differs")


def _paired(
    what: str, source: list[tuple[str, Any]], rebuilt: list[tuple[str, Any]]
) -> list[tuple[str, Any, Any]]:
    first, second = dict(source), dict(rebuilt)
    if first.keys() != second.keys():
        raise _DiffersError(f"only one model has the {what} {min(first.keys() ^ second.keys(), key=repr)!r}")
    if len(first) < len(source) or len(second) < len(rebuilt):
        raise _DiffersError(f"two {what}s have one name")
    return [(name, part, second[name]) for name, part in source]


def _same_values(
    what: str, source: Sequence[onnx.ValueInfoProto], rebuilt: Sequence[onnx.ValueInfoProto], boundary: bool
) -> None:
    _same(f"the number of {what}s", len(source), len(rebuilt))
    for first, second in zip(source, rebuilt, strict=True):
        if first != second:
            _same(f"the name of the {what} {first.name!r}", first.name, second.name)
            forms = _type_form(first.type, boundary), _type_form(second.type, boundary)
            _same(f"the type of the {what} {first.name!r}", *forms)


def _type_form(declared: onnx.TypeProto, boundary: bool) -> object:
    """All that a type states, in a form to compare."""
    kind = declared.WhichOneof("value")
    if kind is None:
        return None
    content = getattr(declared, kind)
    if kind == "opaque_type":
        return kind, content.domain, content.name
    if kind == "map_type":
        return kind, content.key_type, _type_form(content.value_type, boundary)
    if not kind.endswith("tensor_type"):
        return kind, _type_form(content.elem_type, boundary)
    extents = [_extent_form(dim, boundary) for dim in content.shape.dim]
    return (kind, content.elem_type, content.HasField("shape"), extents) if content.elem_type else None


def _extent_form(dim: onnx.TensorShapeProto.Dimension, boundary: bool) -> str | int | None:
    if dim.HasField("dim_value") and dim.dim_value > (-(2**53) if boundary else -1):
        return dim.dim_value
    return dim.dim_param or None


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


def _identity(part: onnx.NodeProto | onnx.FunctionProto, name: str) -> tuple[str, str, str]:
    return plain_domain(part.domain), name, part.overload


def _outputs(node: onnx.NodeProto) -> str:
    return ", ".join(map(repr, node.output))
