"""The demo's models, and what befalls them night by night."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import onnx
from onnx import numpy_helper

from assay.formats.values import Array

_WIDTH = 48
_HEADER = '<ir_version: 8, opset_import: ["" : 18, "com.example" : 1]>\n'
_PORTS = f"model (float[batch,{_WIDTH}] features) => (float[batch,{_WIDTH}] scores)"
_LAYER = "hidden = MatMul(features, weight)\n shifted = Add(hidden, bias)\n scores = Tanh(shifted)"
_DENSE = f"{_PORTS} {{ {_LAYER} }}"
_QUANTIZED = f"{_PORTS} {{ weight = DequantizeLinear(codes, scale)\n {_LAYER} }}"
_NOISY = f"{_PORTS} {{ noise = RandomNormalLike(features)\n scores = Add(features, noise) }}"
_PLUGIN = f"{_PORTS} {{ scores = com.example.FusedFilter(features) }}"
_ENCODER = f"""
model (int64[batch,tokens] input_ids) => (float[batch,tokens,{_WIDTH}] vectors) {{
    embedded = Gather(table, input_ids)
    vectors = MatMul(embedded, weight)
}}"""


@dataclass(frozen=True)
class Episode:
    story: str
    uploads: dict[str, bytes]
    accepted: tuple[str, str] | None = None
    """A model whose regression someone accepts in the morning, and why."""


def episodes() -> Iterator[Episode]:
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return random.normal(0, 0.2, shape).astype("f")

    features, bias, table = 5 * draw(8, _WIDTH), draw(_WIDTH), 5 * draw(100, _WIDTH)
    classifier, detector, ranker, encoder = (draw(_WIDTH, _WIDTH) for _ in range(4))

    def dense(weight: Array) -> bytes:
        return _model(_DENSE, weight=weight, bias=bias)

    def quantized(largest: float) -> bytes:
        scale = np.array(largest / 127, "f")
        codes = np.round(classifier / scale).clip(-127, 127).astype(np.int8)
        return _model(_QUANTIZED, codes=codes, scale=scale, bias=bias)

    def samples(weight: Array) -> bytes:
        np.savez(file := BytesIO(), features=features, scores=np.tanh(features @ weight + bias))
        return file.getvalue()

    yield Episode(
        "seven models arrive, and their outputs become the accepted ones",
        {
            "vision/classifier/model.onnx": dense(classifier),
            "vision/classifier/model_int8.onnx": quantized(np.abs(classifier).max()),
            "vision/classifier/samples.npz": samples(classifier),
            "vision/detector/model.onnx": dense(detector),
            "vision/detector/samples.npz": samples(detector),
            "search/encoder/model.onnx": _model(_ENCODER, table=table, weight=encoder),
            "search/ranker/model.onnx": dense(ranker),
            "speech/vocoder/model.onnx": _model(_NOISY),
            "speech/denoiser/model.onnx": _model(_PLUGIN),
        },
    )
    yield Episode("nothing changes", {})
    yield Episode(
        "the detector's upload breaks off halfway", {"vision/detector/model.onnx": dense(detector)[:4000]}
    )
    yield Episode(
        "the detector is mended; the int8 classifier is quantized again, with its range clipped",
        {"vision/detector/model.onnx": dense(detector), "vision/classifier/model_int8.onnx": quantized(0.3)},
    )
    yield Episode(
        "the encoder is uploaded with a weight transposed; the ranker is retrained, and that is accepted",
        {
            "search/encoder/model.onnx": _model(_ENCODER, table=table, weight=encoder.T),
            "search/ranker/model.onnx": dense(ranker + draw(_WIDTH, _WIDTH) / 10),
        },
        accepted=("search/ranker/model.onnx", "Retrained on this month's clicks."),
    )


def _model(text: str, **weights: Array) -> bytes:
    model = onnx.parser.parse_model(_HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()
