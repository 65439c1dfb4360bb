"""What a model's graph and weights show of it before any run."""

import math
from collections.abc import Iterator

import numpy as np
import onnx

from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import stored_tensor
from assay.formats.values import Order
from assay.onnx_walk import all_nodes, all_tensors, subgraphs_of

# Through these, NaN stands for a missing value, and is no number that the model computes with.
_FILLING = frozenset({"Cast", "CastLike", "Concat", "Equal", "Expand", "Identity", "IsNaN", "Pad", "Where"})
# The type of a float's bits, and those bits for infinity. Without its sign, every NaN is greater.
_BITS: dict[int, tuple[str, int]] = {
    onnx.TensorProto.FLOAT: ("<u4", 0x7F800000),
    onnx.TensorProto.DOUBLE: ("<u8", 0x7FF0000000000000),
    onnx.TensorProto.FLOAT16: ("<u2", 0x7C00),
    onnx.TensorProto.BFLOAT16: ("<u2", 0x7F80),
}


def weight_count(model: onnx.ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def open_order(model: onnx.ModelProto) -> Order | None:
    """How far the order of its detections is a matter of chance."""
    order: Order | None = None
    for node in all_nodes(model):
        is_unsorted = node.op_type == "TopK" and any(
            one.name == "sorted" and not one.i for one in node.attribute
        )
        if node.op_type == "NonMaxSuppression" or is_unsorted:
            return "any"
        order = "ties" if node.op_type == "TopK" else order
    return order


def weights_with_nan(model: OnnxModel) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Each with a node that computes with it."""
    tensors = _constants(model.proto)
    for node in all_nodes(model.proto):
        for name in node.input:
            is_filled = name in tensors and node.op_type in _FILLING and math.prod(tensors[name].dims) <= 1
            if name in tensors and not is_filled and _has_nan(model, tensors.pop(name)):
                yield name, node


def nodes_in_training(model: OnnxModel) -> Iterator[onnx.NodeProto]:
    """Not those whose running statistics are outputs of the model, which is then meant to train."""
    tensors, outputs = _constants(model.proto), {one.name for one in model.proto.graph.output}

    def is_set(node: onnx.NodeProto, index: int, default: bool) -> bool:
        name = node.input[index] if index < len(node.input) else ""
        return bool(model.array(tensors[name]).any()) if name in tensors else default

    for node in all_nodes(model.proto):
        if node.op_type == "BatchNormalization":
            is_stated = any(one.name == "training_mode" and one.i for one in node.attribute)
            if (is_stated or any(node.output[1:])) and outputs.isdisjoint(node.output[1:]):
                yield node
        elif node.op_type == "Dropout" and is_set(node, 2, False) and is_set(node, 1, True):
            yield node


def _constants(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    found = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in all_nodes(model):
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
        for body in subgraphs_of(node.attribute):
            found |= {tensor.name: tensor for tensor in body.initializer}
    return found


def _has_nan(model: OnnxModel, tensor: onnx.TensorProto) -> bool:
    if tensor.data_type not in _BITS:
        return False
    kind, infinity = _BITS[tensor.data_type]
    sign = 1 << (8 * np.dtype(kind).itemsize - 1)
    chunks = (np.frombuffer(chunk, kind) for chunk in stored_tensor(model, tensor).chunks())
    # Read with a sign, the greatest is positive. Read without, it is negative if any is.
    peaks = ((bits.view(kind.replace("u", "i")).max(), bits.max()) for bits in chunks if bits.size)
    return any(int(positive) > infinity or int(negative) > sign + infinity for positive, negative in peaks)
