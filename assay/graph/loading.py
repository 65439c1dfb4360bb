"""An onnx-ir graph made for analysis: sorted, with local functions inlined and weights left unread.

onnx-ir's own reader refuses map types, sparse attributes and names defined twice, and logs other defects.
An analysis has to go on with whatever is there, so this one never refuses. Its result is not for saving.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from assay.graph.nodes import NAMES, OWNER, Array
from assay.onnx_walk import FunctionKey, running_order

TensorReader = Callable[[onnx.TensorProto], Array]

MAX_INLINED_NODES = 100_000
MAX_NESTING = 48
"""Beyond either limit a call stays a call, as a recursive one does."""

_Kind = onnx.AttributeProto
_ELEMENT_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}


def load_graph(model: onnx.ModelProto, read: TensorReader = onnx.numpy_helper.to_array) -> ir.Graph:
    """The model's main graph. `read` is called for a tensor only when someone asks for its elements."""
    return _Loader(model, read).graph(model.graph, _Scope(ChainMap()))


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, ir.Value | None]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes of the call that is being inlined."""
    calls: tuple[FunctionKey, ...] = ()
    depth: int = 0
    prefix: str = ""
    """The calls that lead here, which tell apart the copies of a function's node."""


class _Loader:
    def __init__(self, model: onnx.ModelProto, read: TensorReader) -> None:
        self._read = read
        self._functions = {(body.domain, body.name, body.overload): body for body in model.functions}
        self._inlined = 0

    def graph(self, proto: onnx.GraphProto, outer: _Scope) -> ir.Graph:
        stored = {tensor.name: self._stored(tensor) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            stored[sparse.values.name] = ir.Value(shape=ir.Shape(sparse.dims))
        inputs = [ir.Value(name=info.name) for info in proto.input]
        own: dict[str, ir.Value | None] = {
            info.name: new for info, new in zip(proto.input, inputs, strict=True)
        }
        scope = _Scope(outer.values.new_child(own | stored), outer.arguments, outer.calls, outer.depth + 1)
        nodes = list(self._nodes(proto.node, scope))
        for info in (*proto.value_info, *proto.output):
            value = scope.values.maps[0].get(info.name)
            if value is not None and value.shape is None and value.producer() is not None:
                value.shape = _declared_shape(info.type.tensor_type)
        # A graph may return a captured value, and onnx-ir lets a value belong to one graph only.
        returns = [ir.Node("", "Identity", [scope.values.get(info.name)]) for info in proto.output]
        graph = ir.Graph(inputs, [node.outputs[0] for node in returns], nodes=nodes + returns)
        graph.meta[NAMES] = scope.values.maps[0]
        return graph

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: _Scope) -> Iterator[ir.Node]:
        listed = list(protos)
        for proto in map(listed.__getitem__, running_order(listed)):
            inputs = [scope.values.get(name) if name else None for name in proto.input]
            attributes = _bound_attributes(proto, scope.arguments)
            key = (proto.domain, proto.op_type, proto.overload)
            outputs: Sequence[ir.Value | None]
            if self._may_inline(key, scope):
                body = self._functions[key]
                self._inlined += len(body.node) + 1
                inner = _Scope(
                    ChainMap(dict(zip(body.input, inputs, strict=False))),
                    {default.name: default for default in body.attribute_proto} | attributes,
                    (*scope.calls, key),
                    scope.depth + 1,
                    f"{scope.prefix}{proto.name or proto.op_type}/",
                )
                yield from self._nodes(body.node, inner)
                outputs = [inner.values.get(name) for name in body.output]
            elif proto.op_type == "Constant" and proto.domain in ("", "ai.onnx"):
                outputs = [self._constant(value) for value in attributes.values()]
            else:
                node = self._node(proto, inputs, attributes, scope)
                yield node
                outputs = node.outputs
            scope.values.maps[0].update(zip(proto.output, outputs, strict=False))

    def _may_inline(self, key: FunctionKey, scope: _Scope) -> bool:
        within_limits = scope.depth < MAX_NESTING and self._inlined < MAX_INLINED_NODES
        return key in self._functions and key not in scope.calls and within_limits

    def _node(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, onnx.AttributeProto],
        scope: _Scope,
    ) -> ir.Node:
        # An input that is named and defined nowhere is not the same as one that is left out.
        inputs = [
            ir.Value() if value is None and name and name not in scope.values and not scope.calls else value
            for name, value in zip(proto.input, inputs, strict=True)
        ]
        converted = (self._attribute(name, value, scope) for name, value in attributes.items())
        node = ir.Node(
            str(proto.domain),
            str(proto.op_type),
            inputs,
            [attribute for attribute in converted if attribute is not None],
            outputs=[ir.Value(name=name) for name in proto.output],
            name=f"{scope.prefix}{proto.name or proto.op_type}" if scope.prefix else proto.name,
        )
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                attribute.value.meta[OWNER] = node
        return node

    def _attribute(self, name: str, proto: onnx.AttributeProto, scope: _Scope) -> ir.Attr | None:
        match proto.type:
            case _Kind.INT:
                return ir.AttrInt64(name, proto.i)
            case _Kind.INTS:
                return ir.AttrInt64s(name, proto.ints)
            case _Kind.FLOAT:
                return ir.AttrFloat32(name, proto.f)
            case _Kind.FLOATS:
                return ir.AttrFloat32s(name, proto.floats)
            case _Kind.STRING:
                return ir.AttrString(name, proto.s.decode(errors="replace"))
            case _Kind.STRINGS:
                return ir.AttrStrings(name, [text.decode(errors="replace") for text in proto.strings])
            case _Kind.TENSOR if (tensor := self._stored(proto.t).const_value) is not None:
                return ir.AttrTensor(name, tensor)
            case _Kind.GRAPH if scope.depth < MAX_NESTING:
                return ir.AttrGraph(name, self.graph(proto.g, scope))
        return None

    def _constant(self, proto: onnx.AttributeProto) -> ir.Value:
        if proto.HasField("t"):
            return self._stored(proto.t)
        if proto.HasField("sparse_tensor"):
            return ir.Value(shape=ir.Shape(proto.sparse_tensor.dims))
        if proto.type not in (_Kind.INT, _Kind.INTS, _Kind.FLOAT, _Kind.FLOATS):
            return ir.Value()
        whole = proto.type in (_Kind.INT, _Kind.INTS)
        array = np.array(onnx.helper.get_attribute_value(proto), np.int64 if whole else np.float32)
        return ir.Value(shape=ir.Shape(array.shape), const_value=ir.Tensor(array))

    def _stored(self, proto: onnx.TensorProto) -> ir.Value:
        if proto.data_type not in _ELEMENT_TYPES or min(proto.dims, default=0) < 0:
            return ir.Value()
        shape = ir.Shape(proto.dims)
        tensor = ir.LazyTensor(partial(self._tensor, proto), ir.DataType(proto.data_type), shape, cache=True)
        return ir.Value(name=proto.name, shape=shape, const_value=tensor)

    def _tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        if proto.data_type == onnx.TensorProto.STRING:
            return ir.StringTensor(np.array(proto.string_data, object), shape=ir.Shape(proto.dims))
        return ir.Tensor(self._read(proto))


def _bound_attributes(
    node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]
) -> dict[str, onnx.AttributeProto]:
    return {
        str(own.name): arguments[own.ref_attr_name] if own.ref_attr_name else own
        for own in node.attribute
        if not own.ref_attr_name or own.ref_attr_name in arguments
    }


def _declared_shape(tensor: onnx.TypeProto.Tensor) -> ir.Shape | None:
    if not tensor.HasField("shape"):
        return None
    return ir.Shape(
        dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) or None for dim in tensor.shape.dim
    )
