"""What a model's graph and weights show of it before any run."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx

from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import stored_tensor
from assay.formats.values import Order
from assay.onnx_walk import all_nodes, all_tensors, names_read, running_order, subgraphs_of, within
from assay.topological import reachable

_ORDERING = frozenset({"NonMaxSuppression", "TopK"})
_CHOOSING = _ORDERING | {"ArgMax", "ArgMin", "Ceil", "Compress", "Floor", "NonZero", "Round", "Unique"}
_LAYERS = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
_MOVING = frozenset(
    {
        "Cast",
        "CastLike",
        "Concat",
        "Expand",
        "Identity",
        "Reshape",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    }
)
# To these, NaN stands for a missing value, and is no number to compute with.
_FILLING = frozenset({"Equal", "IsNaN", "Pad", "Shape", "Where"})
# The type of a float's bits, and those bits for infinity. Without its sign, every NaN is greater.
_BITS: dict[int, tuple[str, int]] = {
    onnx.TensorProto.FLOAT: ("<u4", 0x7F800000),
    onnx.TensorProto.DOUBLE: ("<u8", 0x7FF0000000000000),
    onnx.TensorProto.FLOAT16: ("<u2", 0x7C00),
    onnx.TensorProto.BFLOAT16: ("<u2", 0x7F80),
}


def weight_count(model: onnx.ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def open_order(model: onnx.ModelProto, operators: onnx.ModelProto) -> Order | None:
    """`operators` has the model's kinds of node, where `model` has only its ports."""
    ordering = [node for node in all_nodes(operators) if node.op_type in _ORDERING]
    if not ordering:
        return None
    graph, ordered = model.graph, set[str]()
    for node in map(graph.node.__getitem__, running_order(graph.node)):
        if not ordered.isdisjoint(names_read(node)) or any(one.op_type in _ORDERING for one in within(node)):
            ordered.update(node.output)
    outputs = [one for one in graph.output if one.name in ordered or not graph.node]
    batches = [dims[0] for one in graph.input if (dims := one.type.tensor_type.shape.dim)]
    shapes = [one.type.tensor_type.shape.dim for one in outputs]
    is_batched = any(
        dims[0] in batches and len(dims) > (1 if dims[0].dim_param else 2) for dims in shapes if dims
    )
    is_sorted = all(one.name != "sorted" or one.i for node in ordering for one in node.attribute)
    only_ties = is_sorted and all(node.op_type == "TopK" for node in ordering)
    names = tuple(one.name for one in outputs)
    return Order(outputs=names, is_batched=is_batched, only_ties=only_ties) if names else None


def chosen_outputs(model: onnx.ModelProto) -> set[str]:
    """Those that follow from a choice among computed numbers, such as a rounded duration or a top score.

    Honest rounding can tip such a choice, and with it an output's length and all that it holds.
    """
    computed, chosen = set[str](), set[str]()

    def follow(graph: onnx.GraphProto) -> None:
        for node in map(graph.node.__getitem__, running_order(graph.node)):
            reads = set(node.input)
            for body in subgraphs_of(node.attribute):
                for marked in (computed, chosen):
                    marked.update(one.name for one in body.input if not marked.isdisjoint(node.input))
                follow(body)
                reads.update(one.name for one in body.output)
            is_computed = not computed.isdisjoint(reads)
            branches = node.op_type == "If" and node.input[0] in computed
            chooses = node.op_type in _CHOOSING or _truncates(node) or branches
            if not chosen.isdisjoint(reads) or (is_computed and chooses):
                chosen.update(node.output)
            if node.op_type not in ("Shape", "Size") and (is_computed or node.op_type in _LAYERS):
                computed.update(node.output)

    follow(model.graph)
    return chosen & {one.name for one in model.graph.output}


def attention_by_lengths(model: onnx.ModelProto) -> onnx.NodeProto | None:
    """A fused attention that is given the number of real positions, and takes them to be the first."""
    nodes = list(all_nodes(model))
    producers = {name: node for node in nodes for name in node.output if name}

    def is_count(name: str) -> bool:
        if (node := producers.get(name)) is None:
            return False
        if node.op_type in ("Cast", "Sub", "Squeeze", "Reshape"):
            return is_count(node.input[0])
        is_index = node.op_type.endswith("EmbedLayerNormalization") and name in node.output[1:2]
        return is_index or node.op_type == "ReduceSum"

    fused = (node for node in nodes if node.domain == "com.microsoft" and node.op_type.endswith("Attention"))
    return next((node for node in fused if any(map(is_count, node.input[3:]))), None)


def _truncates(node: onnx.NodeProto) -> bool:
    integers = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return node.op_type == "Cast" and any(one.name == "to" and one.i in integers for one in node.attribute)


def weights_with_nan(model: OnnxModel) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Each with a node that computes with it."""
    readers = defaultdict[str, list[onnx.NodeProto]](list)
    for node in all_nodes(model.proto):
        for name in node.input:
            readers[name].append(node)

    def moved_to(name: str) -> list[str]:
        return [one for node in readers[name] if node.op_type in _MOVING for one in node.output]

    for name, tensor in _constants(model.proto).items():
        if name in readers and _has_nan(model, tensor):
            nodes = (node for one in sorted(reachable([name], moved_to)) for node in readers[one])
            if reader := next((one for one in nodes if one.op_type not in _MOVING | _FILLING), None):
                yield name, reader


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
