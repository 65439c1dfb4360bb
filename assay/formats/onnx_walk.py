"""Reach every node and tensor of an ONNX model, in subgraphs and local functions too."""

from collections.abc import Iterable, Iterator

import onnx


def subgraphs_of(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for function in reversed(model.functions):
        yield from nodes_within(function)
    yield from nodes_within(model.graph)


def nodes_within(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    pending = [body.node]
    if isinstance(body, onnx.FunctionProto):
        pending.extend(graph.node for graph in subgraphs_of(body.attribute_proto))
    while pending:
        for node in pending.pop():
            yield node
            pending.extend(graph.node for graph in subgraphs_of(node.attribute))


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _initializers(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
    for node in all_nodes(model):
        yield from _attribute_tensors(node.attribute)


def _initializers(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


_PLAIN_KINDS = frozenset({onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT})


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.type in _PLAIN_KINDS:
            continue
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        for sparse in attribute.sparse_tensors:
            yield from (sparse.values, sparse.indices)
        for graph in subgraphs_of([attribute]):
            yield from _initializers(graph)
