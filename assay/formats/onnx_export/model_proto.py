"""A graph document as an ONNX model, node for node."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx

from assay.errors import ConversionError
from assay.formats.onnx_export.constants import fill_sparse_tensor, fill_tensor
from assay.formats.onnx_export.value_types import TypeReader
from assay.formats.onnx_import.literals import KINDS
from assay.protocol.model import graph
from assay.protocol.model.operators import OnnxOperator, Operator

_ATTRIBUTES = {kind: (number, field) for number, (kind, field) in KINDS.items()}
_SCALARS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "string": str.encode}

# Initializers stopped having to be inputs in IR version 4, and functions gained overloads in 10.
_IR_VERSION, _IR_VERSION_WITH_FUNCTIONS = 4, 10


def model_from_document(
    document: graph.GraphDocument, operators: Mapping[str, Operator], types: TypeReader | None = None
) -> onnx.ModelProto:
    """The model that a document states, under the request's `operators`.

    Weights remain inputs of the graph. External slices remain external: `ConstantFiles.load` reads them.
    """
    system = document.operator_system
    if not isinstance(system, graph.OnnxSystem):
        raise ConversionError("The graph is made of Torch operators, which ONNX cannot hold.")
    model = onnx.ModelProto(opset_import=_opsets(system.opsets))
    model.ir_version = max(
        onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True),
        _IR_VERSION_WITH_FUNCTIONS if document.functions else _IR_VERSION,
    )
    builder = _Builder(operators, types or TypeReader({}))
    builder.fill_graph(model.graph, document.graph)
    for function in document.functions:
        builder.fill_function(model.functions.add(), function)
    return model


def _opsets(opsets: list[graph.Opset]) -> list[onnx.OperatorSetIdProto]:
    return [onnx.OperatorSetIdProto(domain=opset.domain, version=opset.version) for opset in opsets]


class _Builder:
    def __init__(self, operators: Mapping[str, Operator], types: TypeReader) -> None:
        self._operators = {key: entry for key, entry in operators.items() if isinstance(entry, OnnxOperator)}
        self._types = types
        self._fillers: dict[str, Callable[[Any, Any], None]] = {
            "tensor": fill_tensor,
            "sparse_tensor": fill_sparse_tensor,
            "graph": self.fill_graph,
            "type": lambda proto, declared: proto.CopyFrom(types.read(declared)),
        }

    def fill_graph(self, proto: onnx.GraphProto, stated: graph.Graph) -> None:
        proto.name = stated.name
        lists = (
            (proto.input, stated.inputs),
            (proto.output, stated.outputs),
            (proto.value_info, stated.values),
        )
        for infos, values in lists:
            for value in values:
                info = infos.add(name=value.name)
                if (declared := self._types.read(value.type)).WhichOneof("value"):
                    info.type.CopyFrom(declared)
        for tensor in stated.initializers:
            fill_tensor(proto.initializer.add(), tensor)
        for sparse in stated.sparse_initializers:
            fill_sparse_tensor(proto.sparse_initializer.add(), sparse)
        self._nodes(proto, stated.nodes)

    def fill_function(self, proto: onnx.FunctionProto, stated: graph.LocalFunction) -> None:
        proto.name, proto.domain = stated.name, stated.domain
        if stated.overload:
            proto.overload = stated.overload
        proto.input.extend(stated.inputs)
        proto.output.extend(stated.outputs)
        proto.attribute.extend(stated.attributes)
        proto.opset_import.extend(_opsets(stated.opsets))
        for name in sorted(stated.attribute_defaults):
            self._attribute(proto.attribute_proto.add(name=name), stated.attribute_defaults[name])
        self._nodes(proto, stated.nodes)

    def _nodes(self, body: onnx.GraphProto | onnx.FunctionProto, nodes: Iterable[graph.Node]) -> None:
        add = body.node.add
        for node in nodes:
            if (operator := self._operators.get(node.operator)) is None:
                raise ConversionError(f"The request's operators have no ONNX operator {node.operator!r}.")
            proto = add(op_type=operator.op_type, input=node.inputs, output=node.outputs)
            if node.name:
                proto.name = node.name
            if operator.domain:
                proto.domain = operator.domain
            if operator.overload:
                proto.overload = operator.overload
            for name in sorted(node.attributes):
                self._attribute(proto.attribute.add(name=name), node.attributes[name])

    def _attribute(self, proto: Any, attribute: graph.Attribute) -> None:
        if isinstance(attribute, graph.RefAttribute):
            proto.type, proto.ref_attr_name = _ATTRIBUTES[attribute.type][0], attribute.name
            return
        kind = attribute.kind
        value: Any = attribute.value
        proto.type, field = _ATTRIBUTES[kind]
        if kind in _SCALARS:
            setattr(proto, field, _SCALARS[kind](value))
        elif kind in self._fillers:
            self._fillers[kind](getattr(proto, field), value)
        elif kind[:-1] in _SCALARS:
            getattr(proto, field).extend(list(map(_SCALARS[kind[:-1]], value)))
        else:
            for member in value:
                self._fillers[kind[:-1]](getattr(proto, field).add(), member)
