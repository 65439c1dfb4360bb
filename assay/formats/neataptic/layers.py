"""Read an ONNX model as the chain of layers that a NeatapticTS network is."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from assay.errors import ConversionError
from assay.formats.neataptic.mappings import POOLS
from assay.formats.neataptic.nodes import ACTIVATIONS
from assay.formats.neataptic.tracing import Trace, attributes_of, refusal
from assay.formats.values import Array

SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


@dataclass(frozen=True)
class Layer:
    source: str
    weights: Array
    """[neurons, inputs], or the kernel of a convolution."""
    bias: Array
    activations: tuple[str, ...] = ("Identity",)
    """One for the layer, or one for each neuron."""
    state: tuple[str, Array] | None = None
    """The input that holds the last step's values, and its weights."""
    image: tuple[int, ...] = ()
    """For a convolution, the channels, height and width that it reads."""
    window: dict[str, int] | None = None
    pool: tuple[str, dict[str, int]] | None = None


def layers_of(trace: Trace) -> list[Layer]:
    layers: list[Layer] = []
    value = trace.origin(trace.output)
    while value not in trace.inputs:
        layers.append(_layer(trace, value))
        value = layers[-1].source
    if not layers:
        raise ConversionError("The model has no dense or convolution layer, and a network needs one.")
    return layers[::-1]


def _layer(trace: Trace, value: str) -> Layer:
    node = trace.producer(value)
    if node.op_type == "Concat":
        return _mixed(trace, node)
    if node.op_type not in POOLS:
        return _activated(trace, value)
    source = trace.origin(node.input[0])
    layer = _activated(trace, source)
    if not layer.image or trace.shape(source) != trace.shape(node.input[0]) or value != node.output[0]:
        raise refusal(node, "does not pool the values of a convolution")
    return replace(layer, pool=(node.op_type, _window(node, attributes_of(node).get("kernel_shape", ()))))


def _mixed(trace: Trace, node: onnx.NodeProto) -> Layer:
    parts = [_activated(trace, trace.origin(name)) for name in node.input]
    rank = len(trace.shape(node.output[0]))
    for name, part in zip(node.input, parts, strict=True):
        is_beside = trace.shape(name)[-1:] == part.bias.shape and attributes_of(node)["axis"] in (
            -1,
            rank - 1,
        )
        if part.image or part.state or part.source != parts[0].source or not is_beside:
            raise refusal(node, "joins something other than the neurons of one dense layer")
    activations = tuple(part.activations[0] for part in parts for _ in part.bias)
    return Layer(
        parts[0].source,
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.bias for part in parts]),
        activations if len(set(activations)) > 1 else activations[:1],
    )


def _activated(trace: Trace, value: str) -> Layer:
    node = trace.producer(value)
    if node.op_type not in ACTIVATIONS:
        return _weighted(trace, value)
    stated = attributes_of(node)
    if node.op_type == "Gelu" and stated.get("approximate") != b"tanh":
        raise refusal(node, "is exact, and NeatapticTS has only the tanh approximation")
    if node.op_type == "Selu" and not all(math.isclose(stated[k], SELU[k], rel_tol=1e-6) for k in stated):
        raise refusal(node, "has constants of its own")
    return replace(_weighted(trace, trace.origin(node.input[0])), activations=(node.op_type,))


def _weighted(trace: Trace, value: str) -> Layer:
    node = trace.producer(value)
    if node.op_type == "Conv":
        return _convolution(trace, node)
    terms = _terms(trace, node)
    products = [_product(trace, term) for term in terms if isinstance(term, onnx.NodeProto)]
    products.sort(key=lambda product: product.source in trace.states)
    if not products or any(product.bias.shape != products[0].bias.shape for product in products):
        raise refusal(node, "is not the sum of a dense layer")
    layer, *others = products
    constants = [_per_neuron(node, term, layer.bias.size) for term in terms if isinstance(term, np.ndarray)]
    layer = replace(layer, bias=np.sum([*(one.bias for one in products), *constants], axis=0))
    if not others:
        return layer
    if len(others) > 1 or others[0].source not in trace.states:
        raise refusal(node, "is a skip connection")
    recurrent = others[0].weights
    if not np.array_equal(recurrent, np.diag(np.diagonal(recurrent))):
        raise refusal(node, "feeds neurons the state of others, and NeatapticTS has only self-connections")
    return replace(layer, state=(others[0].source, recurrent))


def _terms(trace: Trace, node: onnx.NodeProto, depth: int = 0) -> list[onnx.NodeProto | Array]:
    """The products and the constants that a node adds up."""
    if node.op_type in ("Gemm", "MatMul"):
        return [node]
    if node.op_type != "Add" or depth > 2:
        raise refusal(node, "is not supported in this place")
    terms: list[onnx.NodeProto | Array] = []
    for name in node.input:
        if (constant := trace.constant(name)) is not None:
            terms.append(constant)
        elif name in trace.inputs or trace.producer(name).op_type in ACTIVATIONS:
            raise refusal(node, "is a skip connection, or comes after an activation")
        elif math.prod(trace.shape(name)) != math.prod(trace.shape(node.output[0])):
            raise refusal(node, "broadcasts a layer")
        else:
            terms += _terms(trace, trace.producer(name), depth + 1)
    return terms


def _product(trace: Trace, node: onnx.NodeProto) -> Layer:
    stated, weights, shape = attributes_of(node), trace.weights(node, 1), trace.shape(node.input[0])
    if weights.ndim != 2 or stated.get("transA") or math.prod(shape[:-1]) != trace.batch:
        raise refusal(node, "does not multiply each row of the batch by one matrix")
    weights = (weights if stated.get("transB") else weights.T) * np.float32(stated.get("alpha", 1))
    bias = _per_neuron(node, trace.weights(node, 2), len(weights)) * np.float32(stated.get("beta", 1))
    return Layer(trace.origin(node.input[0]), weights, bias)


def _per_neuron(node: onnx.NodeProto, bias: Array, neurons: int) -> Array:
    if math.prod(bias.shape[:-1]) != 1 or bias.size not in (1, neurons):
        raise refusal(node, "adds something other than one bias to each neuron")
    return np.broadcast_to(bias.ravel(), neurons)


def _convolution(trace: Trace, node: onnx.NodeProto) -> Layer:
    kernel, (batch, *image) = trace.weights(node, 1), trace.shape(node.input[0])
    window = _window(node, kernel.shape[2:])
    if batch != trace.batch:
        raise refusal(node, "does not read one image for each row of the batch")
    bias = _per_neuron(node, trace.weights(node, 2), len(kernel))
    return Layer(trace.origin(node.input[0]), kernel, bias, image=tuple(image), window=window)


def _window(node: onnx.NodeProto, kernel: Any) -> dict[str, int]:
    """The fields that Conv2D and Pool2D mappings share."""
    if len(kernel) != 2:
        raise refusal(node, "is not two-dimensional")
    stated = attributes_of(node)
    strides, pads = stated.pop("strides", [1, 1]), stated.pop("pads", [0] * 4)
    plain: dict[str, list[Any]] = {
        "kernel_shape": [list(kernel)],
        "auto_pad": [b"NOTSET", b"VALID"],
        "dilations": [[1, 1]],
        "group": [1],
        "count_include_pad": [0] if any(pads) else [0, 1],
    }
    for name, value in stated.items():
        if value not in plain.get(name, [0]):
            raise refusal(node, f"sets {name}, which no mapping can state")
    names = ("kernel_height", "kernel_width", "stride_height", "stride_width")
    sides = ("pad_top", "pad_left", "pad_bottom", "pad_right")
    return dict(zip((*names, *sides), (*kernel, *strides, *pads), strict=True))
