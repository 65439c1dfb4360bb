"""Fold into the baseline's convolutions each BatchNormalization that the variant has folded into its own.

Quantizers do that first. Without it, no weight or result of such a convolution would have a counterpart.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from assay.fidelity.rounding.lowering import attributes_of, wide
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array
from assay.onnx_walk import all_nodes, node_inputs

_NORMALIZATION = "BatchNormalization"


def folded_like(variant: OnnxModel, baseline: OnnxModel) -> OnnxModel:
    ours, theirs = (
        [node for node in all_nodes(one.proto) if node.op_type == _NORMALIZATION]
        for one in (variant, baseline)
    )
    if len(ours) >= len(theirs):
        return baseline
    proto = onnx.ModelProto()
    proto.CopyFrom(baseline.proto)
    graph, kept = proto.graph, {name for node in ours for name in (node.name, node.input[3])} - {""}
    tensors, producers = _constants_of(graph), {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node for name in node_inputs(node))
    readers.update(one.name for one in graph.output)
    for node in [one for one in graph.node if one.op_type == _NORMALIZATION]:
        conv = producers.get(node.input[0])
        if not (conv and conv.op_type == "Conv" and readers[node.input[0]] == 1 and len(node.output) == 1):
            continue
        names = [*node.input[1:], *filter(None, conv.input[1:])]
        if kept.isdisjoint((node.name, node.input[3])) and tensors.keys() >= set(names):
            arrays = _folded(node, *(wide(baseline.array(tensors[name])) for name in names))
            conv.input[1:] = [f"{node.output[0]}#{part}" for part in ("weight", "bias")]
            graph.initializer.extend(map(numpy_helper.from_array, arrays, conv.input[1:]))
            conv.output[0] = node.output[0]
            graph.node.remove(node)
    return OnnxModel(baseline.path, proto)


def _constants_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """An exporter stores equal tensors once, and gives the others their names through Identity."""
    tensors = {one.name: one for one in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
    return tensors


def _folded(node: onnx.NodeProto, *arrays: Array) -> tuple[Array, Array]:
    gain, shift, mean, variance, weight, *bias = arrays
    factor = gain / np.sqrt(variance + np.float32(attributes_of(node).get("epsilon", 1e-5)))
    return weight * factor.reshape(-1, *[1] * (weight.ndim - 1)), (sum(bias) - mean) * factor + shift
