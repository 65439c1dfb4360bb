"""Write an ONNX model as NeatapticTS JSON, under the names that its importer looks for."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from onnx import TensorProto

from assay._version import __version__
from assay.errors import ConversionError, InvalidModelError
from assay.formats.neataptic import schema
from assay.formats.neataptic.importer import IR_VERSION, default_opset, repair
from assay.formats.neataptic.layers import SELU, Layer, layers_of
from assay.formats.neataptic.mappings import ConvSpec, PoolSpec, Window
from assay.formats.neataptic.schema import Attribute, Dimension, Node
from assay.formats.neataptic.tensors import pack
from assay.formats.neataptic.tracing import Trace
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array
from assay.protocol.limits import MAX_DOCUMENT_BYTES

_GEMM = {"alpha": 1.0, "beta": 1.0, "transB": 1}
_ACTIVATION_SETTINGS: dict[str, dict[str, Any]] = {"Gelu": {"approximate": "tanh"}, "Selu": SELU}
_ATTRIBUTE_FORMS = {float: ("FLOAT", "f"), int: ("INT", "i"), str: ("STRING", "s"), list: ("INTS", "ints")}


@dataclass(frozen=True)
class Written:
    data: bytes
    changes: tuple[str, ...]
    """What a caller of the source model must now do differently, or should know."""


def write_neataptic(model: OnnxModel, *, float16: bool = False) -> Written:
    """Raises `ConversionError`, naming the first node that their format cannot hold."""
    trace = Trace(model)
    layers = layers_of(trace)
    sources = [layers[0].source, *(layer.state[0] for layer in layers if layer.state)]
    if sorted(sources) != sorted(trace.inputs):
        raise ConversionError("Each input must feed exactly one layer: the first, or one as its state.")
    writer = _Writer(has_batch=trace.has_batch, float16=float16)
    value = "input"
    for number, layer in enumerate(layers, 1):
        value = writer.add_layer(layer, number, value)

    names = {layers[0].source: "input", **writer.states, trace.output: "output"}
    *inputs, output = [writer.port(names[name], trace.shape(name), trace.batch) for name in names]
    nodes = [*writer.casts, *writer.nodes]
    metadata = {key: msgspec.json.encode(listed).decode() for key, listed in writer.metadata.items()}
    metadata["layer_sizes"] = msgspec.json.encode(writer.widths[:-1]).decode()
    if float16:
        metadata |= dict.fromkeys(("requested_precision_mode", "effective_precision_mode"), "storage-fp16")
    document = schema.Document(
        graph=schema.Graph(inputs, [output], writer.weights, nodes),
        ir_version=IR_VERSION,
        opset_import=[schema.Opset(default_opset(nodes), "")],
        producer_name="assay",
        producer_version=__version__,
        metadata_props=[schema.Property(*entry) for entry in metadata.items()],
    )
    return Written(_readable(msgspec.json.encode(document) + b"\n"), tuple(_changes(trace, names, layers)))


def _changes(trace: Trace, names: dict[str, str], layers: list[Layer]) -> Iterator[str]:
    for old, new in names.items():
        if old != new:
            yield f"renamed {old!r} to {new!r}"
        if len(shape := trace.shape(old)) != 1 + trace.has_batch:
            width = math.prod(shape) // trace.batch
            yield f"gave {new!r} the shape [{'N, ' if trace.has_batch else ''}{width}]"
    if any(max(layer.pool[1].values()) > 1 for layer in layers if layer.pool):
        yield "kept a pool, which the graph computes and a network that NeatapticTS builds from it does not"


def _readable(data: bytes) -> bytes:
    """Nothing is written that the importer would turn away."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ConversionError(
            f"The JSON would pass the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. Use float16 storage, or ONNX."
        )
    try:
        repair(schema.parse_document(data, "The JSON"))
    except InvalidModelError as error:
        raise ConversionError(f"The model does not fit the NeatapticTS format. {error}") from None
    return data


class _Writer:
    def __init__(self, *, has_batch: bool, float16: bool) -> None:
        self._has_batch, self._float16 = has_batch, float16
        self.weights: list[schema.Tensor] = []
        self.casts: list[Node] = []
        self.nodes: list[Node] = []
        self.widths: list[int] = []
        self.states: dict[str, str] = {}
        self.metadata: defaultdict[str, list[Any]] = defaultdict(list)

    def port(self, name: str, shape: tuple[int, ...], batch: int) -> schema.Port:
        dims = [Dimension(dim_param="N")] * self._has_batch + [Dimension(math.prod(shape) // batch)]
        return schema.Port(name, schema.ValueType(schema.TensorType(TensorProto.FLOAT, schema.Shape(dims))))

    def add_layer(self, layer: Layer, number: int, source: str) -> str:
        if layer.window:
            return self._add_convolution(layer, layer.window, number, source)
        self.widths.append(layer.bias.size)
        if len(layer.activations) > 1:
            neurons = [
                self._add_dense(layer.weights[[n]], layer.bias[[n]], activation, number, source, f"_n{n}")
                for n, activation in enumerate(layer.activations)
            ]
            return self._node(
                "Concat", f"concat_l{number}", neurons, f"Layer_{number}", axis=int(self._has_batch)
            )
        if layer.state:
            return self._add_recurrent(layer, *layer.state, number, source)
        return self._add_dense(layer.weights, layer.bias, layer.activations[0], number, source)

    def _add_dense(
        self, weights: Array, bias: Array, activation: str, number: int, source: str, neuron: str = ""
    ) -> str:
        stored = self._weight(f"W{number - 1}{neuron}", weights), self._weight(f"B{number - 1}{neuron}", bias)
        tag = f"{number}{neuron}"
        total = self._node("Gemm", f"gemm_l{tag}", [source, *stored], f"Gemm_{tag}", **_GEMM)
        return self._activate(activation, f"act_l{tag}", total, f"Layer_{tag}")

    def _add_recurrent(self, layer: Layer, state: str, recurrent: Array, number: int, source: str) -> str:
        previous = self.states[state] = "hidden_prev" if number == 1 else f"hidden_prev_l{number}"
        self.metadata["recurrent_single_step"].append(number)
        now = [
            source,
            self._weight(f"W{number - 1}", layer.weights),
            self._weight(f"B{number - 1}", layer.bias),
        ]
        before = [previous, self._weight(f"R{number - 1}", recurrent)]
        terms = [
            self._node("Gemm", f"gemm_{part}_l{number}", inputs, f"Gemm_{part}_{number}", **_GEMM)
            for part, inputs in (("in", now), ("rec", before))
        ]
        total = self._node("Add", f"add_recurrent_l{number}", terms, f"RecurrentSum_{number}")
        return self._activate(layer.activations[0], f"act_l{number}", total, f"Layer_{number}")

    def _add_convolution(self, layer: Layer, window: dict[str, int], number: int, source: str) -> str:
        channels, height, width = layer.image
        out_height, out_width = Window(**window).slide(height, width)
        spec = ConvSpec(
            layer_index=number,
            in_channels=channels,
            in_height=height,
            in_width=width,
            out_channels=layer.bias.size,
            out_height=out_height,
            out_width=out_width,
            **window,
        )
        self.widths.append(layer.bias.size * out_height * out_width)
        self.metadata["conv2d_layers"].append(number)
        self.metadata["conv2d_specs"].append(spec)
        stored = (
            self._weight(f"ConvW{number - 1}", layer.weights),
            self._weight(f"ConvB{number - 1}", layer.bias),
        )
        value = self._node(
            "Conv", f"conv_l{number}", [source, *stored], f"Conv_{number}", **spec.attributes()
        )
        value = self._activate(layer.activations[0], f"act_conv_l{number}", value, f"Layer_{number}")
        if layer.pool is None:
            return value
        kind: Any = layer.pool[0]
        pool = PoolSpec(layer_index=number, type=kind, **layer.pool[1])
        self.metadata["pool2d_layers"].append(number)
        self.metadata["pool2d_specs"].append(pool)
        return self._node(kind, f"pool_after_l{number}", [value], f"Pool_{number}", **pool.attributes())

    def _activate(self, activation: str, name: str, source: str, result: str) -> str:
        return self._node(activation, name, [source], result, **_ACTIVATION_SETTINGS.get(activation, {}))

    def _weight(self, name: str, array: Array) -> str:
        self.weights.append(pack(name, array, float16=self._float16))
        if not self._float16:
            return name
        widen = [_attribute("to", int(TensorProto.FLOAT))]
        self.casts.append(Node("Cast", [name], [f"{name}_fp32"], f"cast_{name}_to_fp32", widen))
        return f"{name}_fp32"

    def _node(self, op_type: str, name: str, inputs: list[str], result: str, **settings: Any) -> str:
        attributes = [_attribute(*setting) for setting in settings.items()]
        self.nodes.append(Node(op_type, inputs, [result], name, attributes or None))
        return result


def _attribute(name: str, value: Any) -> Attribute:
    kind, field = _ATTRIBUTE_FORMS[type(value)]
    return Attribute(name, kind, **{field: value})
