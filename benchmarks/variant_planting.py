"""The faults of variant_faults.py. Each damages one layer of a variant, which the seed alone chooses.

A layer is a matrix product or a convolution whose weight is quantized or float16, in any of the forms that
variant_models.py makes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

LEAST_BIAS = 0.01
"""A bias whose root mean square is below this is about zero already."""
CLIPPING = 16
# These are the positions of the weight, its scale, its zero point and the bias among a node's inputs.
PORTS: dict[str, tuple[int, int | None, int | None, int | None]] = {
    "MatMul": (1, None, None, None),
    "Gemm": (1, None, None, 2),
    "Conv": (1, None, None, 2),
    "Attention": (1, None, None, 2),
    "MatMulInteger": (1, None, 3, None),
    "ConvInteger": (1, None, 3, None),
    "MatMulNBits": (1, 2, 3, 5),
    "QLinearMatMul": (3, 4, 5, None),
    "QLinearConv": (3, 4, 5, 8),
    "QGemm": (3, 4, 5, 6),
    "QAttention": (1, 4, 7, 2),
}
BIAS_PORTS = {"Add": (0, 1), "BiasGelu": (1,), "SkipLayerNormalization": (4,), "BatchNormalization": (2,)}
LIMITS = {
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
}
TOOL_SUFFIX = re.compile(r"(_MatMul)?(_quant|_quantized|_Q4)$")


@dataclass(frozen=True)
class Planted:
    kind: str
    place: str
    """The node or the tensor that was chosen."""
    names: frozenset[str]
    """Any of them counts as naming the layer."""


class Graph:
    def __init__(self, graph: GraphProto) -> None:
        self.nodes = list(graph.node)
        self.tensors = {one.name: one for one in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        self.layers = [layer for node in self.nodes if (layer := self.layer_of(node))]

    def read(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.tensors[name]).astype(np.float64)

    def write(self, name: str, values: np.ndarray) -> None:
        tensor = self.tensors[name]
        stored = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(numpy_helper.from_array(stored.reshape(tuple(tensor.dims)), name))

    def source(self, value: str) -> tuple[str, str, str] | None:
        """It returns the stored tensor that a value comes from, with its scale and zero point or blanks."""
        if value in self.tensors:
            return value, "", ""
        node = self.producers.get(value)
        if node and node.op_type == "Reshape":
            return self.source(node.input[0])
        if node and node.op_type == "DequantizeLinear" and node.input[0] in self.tensors:
            return node.input[0], node.input[1], port(node, 2)
        return None

    def layer_of(self, node: NodeProto) -> "Layer | None":
        if node.op_type not in PORTS:
            return None
        value, scale, zero, own_bias = (port(node, index) for index in PORTS[node.op_type])
        if not (source := self.source(value)):
            return None
        weight, scale, zero, chain = source[0], scale or source[1], zero or source[2], [node]
        if node.op_type.endswith("Integer"):
            (cast,) = self.readers[node.output[0]]
            (product,) = self.readers[cast.output[0]]
            (scale,) = (name for name in self.producers[product.input[1]].input if name in self.tensors)
            chain += [cast, product]
        if not scale and self.tensors[weight].data_type != TensorProto.FLOAT16:
            return None
        bias = self.source(own_bias) or self.later_bias(chain) or ("", "", "")
        return Layer(self, chain, weight, scale, zero, *bias[:2])

    def later_bias(self, chain: list[NodeProto]) -> tuple[str, str, str] | None:
        """It extends the chain to the node that adds the bias, if there is one."""
        while len(readers := self.readers[chain[-1].output[0]]) == 1:
            (node,) = readers
            for index in BIAS_PORTS.get(node.op_type, ()):
                if bias := self.source(port(node, index)):
                    chain.append(node)
                    return bias
            if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
                break
            chain.append(node)
        return None


@dataclass(frozen=True, eq=False)
class Layer:
    """A tensor that it lacks has a blank name."""

    graph: Graph
    chain: list[NodeProto]
    """It runs from the product to the node that adds the bias."""
    weight: str
    scale: str
    zero: str
    bias: str
    bias_scale: str

    @property
    def node(self) -> NodeProto:
        return self.chain[0]

    @property
    def is_packed(self) -> bool:
        return self.node.op_type == "MatMulNBits"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.is_packed:
            return attribute(self.node, "N"), attribute(self.node, "K")
        return tuple(self.graph.tensors[self.weight].dims)

    @property
    def axis(self) -> int:
        """The weight has the output's channels along it."""
        return 0 if self.is_packed or "Conv" in self.node.op_type or attribute(self.node, "transB") else 1

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 15) if self.is_packed else LIMITS[self.graph.tensors[self.weight].data_type]

    def names(self, *damaged: str) -> set[str]:
        readers = [node for name in damaged if name for node in self.graph.readers[name]]
        return {*damaged, *names_of([*readers, *self.chain])}

    def integers(self, name: str) -> np.ndarray:
        values = self.graph.read(name)
        if not self.is_packed:
            return values
        return np.stack([values % 16, values // 16], axis=-1).reshape(self.shape[0], -1)

    def write_integers(self, name: str, values: np.ndarray) -> None:
        values = np.clip(np.rint(values), *self.limits)
        self.graph.write(name, values[:, ::2] + 16 * values[:, 1::2] if self.is_packed else values)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """It gives each element of the weight the value of its tensor, channel or block."""
        if values.ndim <= 1:
            values = values.reshape([-1 if axis == self.axis else 1 for axis in range(len(self.shape))])
        for axis, extent in enumerate(self.shape):
            values = np.repeat(values, extent // values.shape[axis], axis)
        return values

    def scales(self) -> np.ndarray:
        return self.graph.read(self.scale)

    def groups(self) -> np.ndarray:
        """It gives each element of the weight the flat index of its scale."""
        scales = self.scales()
        return self.spread(np.arange(scales.size).reshape(scales.shape))

    def zeros(self) -> np.ndarray:
        return self.spread(self.integers(self.zero) if self.zero else np.array(8 * self.is_packed))

    def values(self) -> np.ndarray:
        if not self.scale:
            return self.graph.read(self.weight)
        return (self.integers(self.weight) - self.zeros()) * self.spread(self.scales())

    def store(self, values: np.ndarray, scales: np.ndarray | None = None) -> set[str]:
        """It rounds the values as a quantizer would, by default with the least scales that hold them."""
        if not self.scale:
            self.graph.write(self.weight, values)
            return self.names(self.weight)
        old, zeros, (low, high) = self.scales(), self.zeros(), self.limits
        if scales is None:
            room = np.maximum(np.where(values > 0, high - zeros, zeros - max(low, -high)), 1)
            least = np.full(old.size, 1e-12)
            np.maximum.at(least, self.groups().ravel(), np.abs(values / room).ravel())
            scales = least.reshape(old.shape)
        self.graph.write(self.scale, scales)
        self.write_integers(self.weight, values / self.spread(scales) + zeros)
        self.keep_bias(scales / old)
        return self.names(self.weight, self.scale)

    def keep_bias(self, factor: np.ndarray | float) -> None:
        """A layer's own int32 bias counts in the product of two scales, so it must follow either."""
        is_own = bool(port(self.node, PORTS[self.node.op_type][3]))
        if is_own and self.graph.tensors[self.bias].data_type == TensorProto.INT32:
            levels = np.rint(self.graph.read(self.bias) / factor)
            self.graph.write(self.bias, np.clip(levels, -(2**31), 2**31 - 1))
            if self.bias_scale:
                self.graph.write(self.bias_scale, self.graph.read(self.bias_scale) * factor)

    def has_bias(self) -> bool:
        if not self.bias:
            return False
        bias = self.graph.read(self.bias)
        if self.bias_scale:
            bias *= self.graph.read(self.bias_scale)
        elif self.graph.tensors[self.bias].data_type == TensorProto.INT32:
            bias *= self.graph.read(self.node.input[1]) * self.scales()
        return bool(np.sqrt(np.mean(bias**2)) >= LEAST_BIAS)


Edit = Callable[[Random], set[str]]
"""It plants a fault, and returns the names that count as naming its layer."""
Places = Iterator[tuple[str, Edit]]
KINDS: dict[str, Callable[[Graph], Places]] = {}


def kind(places: Callable[[Graph], Places]) -> None:
    KINDS[places.__name__.replace("_", "-")] = places


def layer_kind(applies: Callable[[Layer], object]) -> Callable[[Callable[[Layer, Random], set[str]]], None]:
    def register(edit: Callable[[Layer, Random], set[str]]) -> None:
        KINDS[edit.__name__.replace("_", "-")] = lambda graph: (
            (layer.node.name, partial(edit, layer)) for layer in graph.layers if applies(layer)
        )

    return register


def swappable_axes(layer: Layer) -> list[tuple[int, int]]:
    shape = layer.shape
    return [(axis, axis + 1) for axis in range(0, len(shape), 2) if shape[axis] == shape[axis + 1] > 1]


def lookalikes(layer: Layer) -> list[Layer]:
    return [one for one in layer.graph.layers if one.shape == layer.shape and one.weight != layer.weight]


@layer_kind(lambda _: True)
def scale_wrong(layer: Layer, random: Random) -> set[str]:
    """The scale is doubled or halved. A float16 weight has none, so its values are."""
    name = layer.scale or layer.weight
    layer.graph.write(name, layer.graph.read(name) * random.choice((2, 0.5)))
    return layer.names(layer.weight, name)


@layer_kind(lambda layer: not layer.scale or layer.scales().size > 1)
def channel_scales_wrong(layer: Layer, random: Random) -> set[str]:
    """The same happens to one eighth of the channels."""
    factors = np.ones(count := layer.shape[layer.axis])
    factors[random.sample(range(count), count // 8)] = random.choice((2, 0.5))
    if not layer.scale:
        return layer.store(layer.values() * layer.spread(factors))
    by_scale = np.ones(layer.scales().size)
    by_scale[layer.groups()] = layer.spread(factors)
    layer.graph.write(layer.scale, layer.scales().ravel() * by_scale)
    return layer.names(layer.weight, layer.scale)


@layer_kind(swappable_axes)
def transposed(layer: Layer, random: Random) -> set[str]:
    """A square weight is transposed. A kernel has its height and width, or its channels, swapped."""
    return layer.store(layer.values().swapaxes(*random.choice(swappable_axes(layer))))


@layer_kind(lambda _: True)
def saturated(layer: Layer, random: Random) -> set[str]:
    """The weight is rounded again with a quarter to an eighth of its range."""
    values, share = layer.values(), 1 / random.uniform(4, 8)
    if layer.scale:
        return layer.store(values, layer.scales() * share)
    limit = np.abs(values).max() * share
    return layer.store(np.clip(values, -limit, limit))


@layer_kind(lambda layer: layer.zero)
def zero_point_wrong(layer: Layer, random: Random) -> set[str]:
    """The weight's zero points are off by an eighth of the levels."""
    low, high = layer.limits
    shift = random.choice((-1, 1)) * (high - low + 1) // 8
    layer.write_integers(layer.zero, layer.integers(layer.zero) + shift)
    return layer.names(layer.weight, layer.zero)


@layer_kind(Layer.has_bias)
def bias_zeroed(layer: Layer, _: Random) -> set[str]:
    """The bias is lost. After a convolution that has none, it is that of the BatchNormalization."""
    layer.graph.write(layer.bias, np.zeros_like(layer.graph.read(layer.bias)))
    return layer.names(layer.bias)


@layer_kind(lookalikes)
def weight_replaced(layer: Layer, random: Random) -> set[str]:
    """The layer gets the weight of another of the same shape."""
    return layer.store(random.choice(lookalikes(layer)).values())


@kind
def activation_clipped(graph: Graph) -> Places:
    """A static quantizer has a sixteenth of its range, wherever its scale is read."""

    def edit(scale: str, _: Random) -> set[str]:
        graph.write(scale, graph.read(scale) / CLIPPING)
        nodes = list(graph.readers[scale])
        values = [node.input[0] for node in nodes if node.op_type == "QuantizeLinear"]
        results = [node.output[0] for node in nodes if node.op_type == "DequantizeLinear"]
        nodes += [graph.producers[value] for value in values if value in graph.producers]
        nodes += [node for result in results for node in graph.readers[result]]
        names = {scale, *values, *names_of(nodes)}
        for layer in graph.layers:
            if layer.node.input[0] in results or layer.node.input[1] == scale:
                layer.keep_bias(1 / CLIPPING)
            if layer.node in nodes:
                names |= layer.names()
        return names

    ports = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6, "QGemm": 7}
    scales = dict.fromkeys(port(node, ports.get(node.op_type)) for node in graph.nodes)
    return ((scale, partial(edit, scale)) for scale in scales if scale in graph.tensors)


@kind
def other_attribute(graph: Graph) -> Places:
    """A node has another attribute, with which its result keeps its shape."""

    def edit(node: NodeProto, random: Random) -> set[str]:
        for name, value in random.choice(other_attributes(node)).items():
            if stated := next((one for one in node.attribute if one.name == name), None):
                node.attribute.remove(stated)
            node.attribute.append(helper.make_attribute(name, value))
        return names_of(next((layer.chain for layer in graph.layers if layer.node is node), [node]))

    return ((node.name, partial(edit, node)) for node in graph.nodes if other_attributes(node))


def other_attributes(node: NodeProto) -> list[dict[str, object]]:
    if node.op_type.endswith("Softmax"):
        return [{"axis": attribute(node, "axis", -1) - 1}]
    if node.op_type.endswith("Gemm"):
        return [{"alpha": 0.5}]
    if node.op_type.endswith("Attention"):
        return [{"num_heads": attribute(node, "num_heads") // 2}]
    if "Conv" in node.op_type and (pad := attribute(node, "pads", [0])[0]):
        return [{"pads": [0, 0, 2 * pad, 2 * pad]}, {"pads": [2 * pad] * 4, "dilations": [2, 2]}]
    return []


def port(node: NodeProto, index: int | None) -> str:
    return node.input[index] if index is not None and index < len(node.input) else ""


def attribute(node: NodeProto, name: str, default: object = None) -> Any:
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def names_of(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in nodes for name in (node.name, *node.output)}


def kinds_for(graph: GraphProto) -> list[str]:
    indexed = Graph(graph)
    return [name for name, places in KINDS.items() if next(places(indexed), None)]


def plant(graph: GraphProto, kind: str, seed: int | str) -> Planted:
    """The names include the baseline's, where a tool has only added a suffix to them."""
    random = Random(seed)
    place, edit = random.choice(list(KINDS[kind](Graph(graph))))
    names = edit(random)
    return Planted(kind, place, frozenset(names | {TOOL_SUFFIX.sub("", name) for name in names}) - {""})
