"""Reach every node and tensor of an ONNX model, in subgraphs and local functions too."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from assay.topological import dependencies, depth_first

FunctionKey = tuple[str, str, str]
"""The domain, the name and the overload."""

SEEDED = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
"""The random operators that take a float `seed` attribute."""

# Most attributes are of these kinds, and reading the kind costs much less than looking into the fields.
_PLAIN_KINDS = frozenset({onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT})
_WITHOUT_GRAPHS = _PLAIN_KINDS | {onnx.AttributeProto.TENSOR, onnx.AttributeProto.STRING}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def subgraphs_of(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.type in _WITHOUT_GRAPHS:
            continue
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the values that its subgraphs capture."""
    names = node.input[:]
    for body in subgraphs_of(node.attribute[:]):
        own = {info.name for info in body.input} | {tensor.name for tensor in body.initializer}
        own.update(sparse.values.name for sparse in body.sparse_initializer)
        own.update(name for inner in body.node for name in inner.output)
        names.extend(name for inner in body.node for name in names_read(inner) if name not in own)
        names.extend(info.name for info in body.output if info.name not in own)
    return names


def node_inputs(node: onnx.NodeProto) -> list[str]:
    """The distinct names that a node needs: its inputs, and then those that its subgraphs capture."""
    return list(dict.fromkeys(filter(None, names_read(node))))


def label(node: onnx.NodeProto) -> str:
    """The node's name. Many exporters name only the values, and then it is such as `Relu(y)`."""
    result = next(filter(None, node.output), None)
    return node.name or (f"{node.op_type}({result})" if result else node.op_type)


def running_order(nodes: Sequence[onnx.NodeProto]) -> list[int]:
    """The nodes' positions, each after those that it reads from. ONNX Runtime takes nodes in any order."""
    needs = dependencies(map(names_read, nodes), (node.output for node in nodes))
    return depth_first(range(len(nodes)), lambda position: needs[position][::-1])


def within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """A node, and then every node of its subgraphs."""
    yield node
    for body in subgraphs_of(node.attribute[:]):
        for inner in body.node:
            yield from within(inner)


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
            if attributes := node.attribute:
                for graph in subgraphs_of(attributes[:]):
                    pending.append(graph.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _initializers(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
    for node in all_nodes(model):
        if attributes := node.attribute:
            yield from _attribute_tensors(attributes[:])


def _initializers(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.type in _PLAIN_KINDS:
            continue
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.type == onnx.AttributeProto.TENSOR:
            continue
        yield from attribute.tensors
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        for sparse in attribute.sparse_tensors:
            yield from (sparse.values, sparse.indices)
        for graph in subgraphs_of([attribute]):
            yield from _initializers(graph)
