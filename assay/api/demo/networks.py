"""The demo's models: small graphs, written out so that no other tool has to be installed."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from assay.formats.values import Array

WIDTH, CLASSES = 48, 10
_HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>\n'
_ROWS = f"float[batch,{WIDTH}]"
_IDS = "int64[batch,tokens]"


def dense(weight: Array, bias: Array) -> bytes:
    body = "hidden = MatMul(features, weight)\n shifted = Add(hidden, bias)\n scores = Tanh(shifted)"
    return _model(f"({_ROWS} features) => ({_ROWS} scores)", body, weight=weight, bias=bias)


def classifier(weights: Sequence[Array]) -> bytes:
    return _classifier("", {f"weight{at}": one for at, one in enumerate(weights, 1)}, len(weights))


def quantized_classifier(weights: Sequence[Array], ranges: Mapping[int, float] = {}) -> bytes:
    """Each weight's range is its largest value, unless `ranges` has another for that layer, from 1."""
    most, decoding, stored = 127, "", dict[str, Array]()
    for at, weight in enumerate(weights, 1):
        scale = np.array(ranges.get(at, np.abs(weight).max()) / most, "f")
        codes = np.round(weight / scale).clip(-most, most).astype(np.int8)
        stored |= {f"codes{at}": codes, f"scale{at}": scale}
        decoding += f"weight{at} = DequantizeLinear(codes{at}, scale{at})\n"
    return _classifier(decoding, stored, len(weights))


def logits_of(weights: Sequence[Array], features: Array) -> Array:
    """What `classifier` computes."""
    for weight in weights[:-1]:
        features = np.tanh(features @ weight)
    return np.asarray(features @ weights[-1])


def encoder(table: Array, weight: Array) -> bytes:
    ports = f"({_IDS} input_ids) => (float[batch,tokens,{WIDTH}] vectors)"
    body = "embedded = Gather(table, input_ids)\n vectors = MatMul(embedded, weight)"
    return _model(ports, body, table=table, weight=weight)


def attention_without_its_mask(table: Array) -> bytes:
    """What an exporter writes when the example that it traces has no padding."""
    ports = f"({_IDS} input_ids, {_IDS} attention_mask) => (float[batch,tokens,{WIDTH}] vectors)"
    body = """
        embedded = Gather(table, input_ids)
        keys = Transpose <perm = [0, 2, 1]> (embedded)
        likeness = MatMul(embedded, keys)
        attention = Softmax(likeness)
        vectors = MatMul(attention, embedded)"""
    return _model(ports, body, table=table)


def noisy() -> bytes:
    body = "noise = RandomNormalLike(features)\n scores = Add(features, noise)"
    return _model(f"({_ROWS} features) => ({_ROWS} scores)", body)


def with_a_custom_operator() -> bytes:
    return _model(f"({_ROWS} features) => ({_ROWS} scores)", "scores = com.example.FusedFilter(features)")


def _classifier(body: str, stored: Mapping[str, Array], depth: int) -> bytes:
    value = "features"
    for at in range(1, depth):
        body += f"[layer{at}] sums{at} = MatMul({value}, weight{at})\n hidden{at} = Tanh(sums{at})\n"
        value = f"hidden{at}"
    body += f"[layer{depth}] logits = MatMul({value}, weight{depth})"
    return _model(f"({_ROWS} features) => (float[batch,{CLASSES}] logits)", body, **stored)


def _model(ports: str, body: str, **weights: Array) -> bytes:
    model = onnx.parser.parse_model(f"{_HEADER}model {ports} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()
