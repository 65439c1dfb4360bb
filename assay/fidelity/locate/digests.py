"""Digests of what each weight holds and of what each node does. No name of the main graph enters them."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache

import onnx
import xxhash

from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.formats.onnx_import.tensor_data import stored_tensor
from assay.onnx_walk import subgraphs_of, within
from assay.runtime.tracing.names import call_key, domain_name, function_key, opsets_of

# SHA-256 has read these bytes once already, to name the file. Here they need only be told from other bytes,
# which XXH3 does in a tenth of the time. Stored tables depend on this size, so it can never change.
_LARGE_BYTES = 64 * 2**10


def digest_of(parts: Iterable[bytes | str]) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return hasher.digest()


def _checksum(chunks: Iterable[bytes]) -> bytes:
    hasher = xxhash.xxh3_128()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.digest()


class Digests:
    def __init__(self, index: GraphIndex) -> None:
        self._index = index
        self._opsets = opsets_of(index.model.proto)
        self._functions = {function_key(one): one for one in index.model.proto.functions}
        self._steps: dict[Step, bytes] = {}
        self.weight = cache(self._weight)
        self._function = cache(self._body)

    def step(self, step: Step) -> bytes:
        """Of its operator and attributes, and of all that it reads that no input affects."""
        if not self._steps:
            for one in self._index.steps:
                operands = [*one.node.input, *(name for name in one.reads if name not in one.node.input)]
                self._steps[one] = digest_of([self.operator(one.node), *map(self._operand, operands)])
        return self._steps[step]

    def operator(self, node: onnx.NodeProto) -> bytes:
        """Of its operator and attributes alone."""
        key = call_key(node)
        body = self._function(key) if key in self._functions else b""
        version = self._opsets.get(domain_name(node.domain))
        return digest_of([*key, str(version), body, *self._attributes(node.attribute)])

    def tensor(self, tensor: onnx.TensorProto) -> bytes:
        stored = stored_tensor(self._index.model, tensor)
        content = [_checksum(stored.chunks())] if stored.size > _LARGE_BYTES else stored.chunks()
        return digest_of([f"{tensor.data_type}{stored.shape}", *content])

    def inner_nodes(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Those of its subgraphs, or of the function that it calls."""
        function = self._functions.get(call_key(node))
        return list(function.node) if function else list(within(node))[1:]

    def _weight(self, name: str) -> bytes:
        weight = self._index.weights[name]
        if (tensor := tensor_of(weight)) is not None:
            return self.tensor(tensor)
        if isinstance(weight, onnx.SparseTensorProto):
            return digest_of([str(weight.dims), self.tensor(weight.values), self.tensor(weight.indices)])
        return self.operator(weight) if isinstance(weight, onnx.NodeProto) else b""

    def _operand(self, name: str) -> bytes:
        if name in self._index.weights:
            return self.weight(name)
        if not self._index.is_static(name):
            return b"computed" if name else b"absent"
        producer = self._index.producers[name]
        return digest_of([self._steps[producer], str(producer.writes.index(name))])

    def _attributes(self, attributes: Iterable[onnx.AttributeProto]) -> Iterator[bytes | str]:
        for attribute in sorted(attributes, key=lambda one: one.name):
            if attribute.HasField("t"):
                yield from (attribute.name, self.tensor(attribute.t))
            elif bodies := list(subgraphs_of([attribute])):
                yield attribute.name
                for body in bodies:
                    yield from (one.name for one in (*body.input, *body.output))
                    yield from (one.name for one in body.initializer)
                    yield from map(self.tensor, body.initializer)
                    yield from (one.SerializeToString() for one in body.sparse_initializer)
                    yield from self._nodes(body.node)
            else:
                yield attribute.SerializeToString()

    def _body(self, key: tuple[str, str, str]) -> bytes:
        function = self._functions[key]
        defaults = self._attributes(function.attribute_proto)
        return digest_of([*function.input, *function.output, *defaults, *self._nodes(function.node)])

    def _nodes(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[bytes | str]:
        for node in nodes:
            yield self.operator(node)
            yield from (*node.input, *node.output)
