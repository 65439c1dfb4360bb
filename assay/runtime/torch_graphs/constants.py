"""A graph's initializers as arrays."""

from collections.abc import Callable

import numpy as np
import onnx

from assay.formats.onnx_export.constants import fill_tensor
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array
from assay.protocol.model.graph import Graph, Tensor

ConstantData = Callable[[str, int, int], bytes]
"""Reads an external slice, given its location, offset and length."""


def read_constants(graph: Graph, constant_data: ConstantData) -> dict[str, Array]:
    constants = {tensor.name: _read(tensor, constant_data) for tensor in graph.initializers}
    for sparse in graph.sparse_initializers:
        values, indices = _read(sparse.values, constant_data), _read(sparse.indices, constant_data)
        dense = np.zeros(sparse.shape, values.dtype)
        dense.put(
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values
        )
        constants[sparse.values.name] = dense
    return constants


def _read(tensor: Tensor, constant_data: ConstantData) -> Array:
    proto = onnx.TensorProto()
    fill_tensor(proto, tensor)
    if part := tensor.external:
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        proto.raw_data = constant_data(part.location, part.offset, part.length)
    return array_from_proto(proto)
