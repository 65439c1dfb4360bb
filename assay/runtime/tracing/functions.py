"""A local function's body as one call sees it."""

from collections.abc import Iterable, Mapping

import onnx

from assay.onnx_walk import subgraphs_of


def bound(
    function: onnx.FunctionProto, attributes: Iterable[onnx.AttributeProto], omitted: frozenset[str]
) -> onnx.FunctionProto:
    """A copy, with the call's attributes in place, and no use of the inputs that the call leaves out."""
    body = onnx.FunctionProto()
    body.CopyFrom(function)
    arguments = {one.name: one for one in (*function.attribute_proto, *attributes)}
    _bind(body.node, arguments, omitted)
    return body


def _bind(
    nodes: Iterable[onnx.NodeProto], arguments: Mapping[str, onnx.AttributeProto], omitted: frozenset[str]
) -> None:
    for node in nodes:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for graph in subgraphs_of(node.attribute):
            _bind(graph.node, arguments, omitted - {info.name for info in graph.input})
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:  # The operator's own default applies.
                del node.attribute[index]
