"""A graph's initializers as arrays."""

from collections.abc import Callable

import onnx

from assay.formats.onnx_export.constants import fill_tensor
from assay.formats.safetensors_file import dense_array
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array
from assay.protocol.model.graph import Graph, Tensor

ConstantData = Callable[[str, int, int], bytes]
"""Reads an external slice, given its location, offset and length."""


def read_constants(graph: Graph, constant_data: ConstantData) -> dict[str, Array]:
    constants = {
        tensor.name: array_from_proto(_proto(tensor, constant_data)) for tensor in graph.initializers
    }
    for sparse in graph.sparse_initializers:
        values, indices = _proto(sparse.values, constant_data), _proto(sparse.indices, constant_data)
        constants[values.name] = dense_array(
            onnx.SparseTensorProto(values=values, indices=indices, dims=sparse.shape)
        )
    return constants


def _proto(tensor: Tensor, constant_data: ConstantData) -> onnx.TensorProto:
    proto = onnx.TensorProto()
    fill_tensor(proto, tensor)
    if part := tensor.external:
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        proto.raw_data = constant_data(part.location, part.offset, part.length)
    return proto
