"""What befalls the demo's fleet, night by night."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from assay.api.demo import networks
from assay.api.demo.networks import CLASSES, WIDTH
from assay.formats.values import Array

_LABELLED_ROWS = 600


@dataclass(frozen=True)
class Episode:
    story: str
    uploads: dict[str, bytes]
    accepted: tuple[str, str] | None = None
    """A model whose regression someone accepts in the morning, and why."""
    repaired: tuple[str, str] | None = None
    """A baseline, and its variant that `assay repair` mends before the night."""


def episodes() -> Iterator[Episode]:
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return random.normal(0, 0.2, shape).astype("f")

    features, bias, table = 5 * draw(8, WIDTH), draw(WIDTH), draw(100, WIDTH)
    detector, ranker, encoder = (draw(WIDTH, WIDTH) for _ in range(3))
    layers = [*(draw(WIDTH, WIDTH) for _ in range(3)), draw(WIDTH, CLASSES)]
    rows = 5 * draw(_LABELLED_ROWS, WIDTH)
    labels = (networks.logits_of(layers, rows) + draw(_LABELLED_ROWS, CLASSES) / 3).argmax(axis=1)
    cameras = random.choice(["front", "rear", "side"], _LABELLED_ROWS)

    yield Episode(
        "seven models arrive, and their outputs become the accepted ones",
        {
            "vision/classifier/model.onnx": networks.classifier(layers),
            "vision/classifier/model_int8.onnx": networks.quantized_classifier(layers),
            "vision/classifier/samples.npz": _npz(
                features=features, logits=networks.logits_of(layers, features)
            ),
            "vision/classifier/test.npz": _npz(features=rows, labels=labels, camera=cameras),
            "vision/detector/model.onnx": networks.dense(detector, bias),
            "vision/detector/samples.npz": _npz(
                features=features, scores=np.tanh(features @ detector + bias)
            ),
            "search/encoder/model.onnx": networks.encoder(table, encoder),
            "search/ranker/model.onnx": networks.dense(ranker, bias),
            "speech/vocoder/model.onnx": networks.noisy(),
            "speech/denoiser/model.onnx": networks.with_a_custom_operator(),
        },
    )
    yield Episode(
        "two arrive broken: an export that lost its mask, and a quantized variant",
        {
            "search/reranker/model.onnx": networks.attention_without_its_mask(table),
            "vision/classifier/model_quantized.onnx": networks.quantized_classifier(
                [layers[0], layers[1].T, *layers[2:]]
            ),
        },
    )
    yield Episode(
        "that variant is repaired; the detector's upload breaks off halfway",
        {"vision/detector/model.onnx": networks.dense(detector, bias)[:4000]},
        repaired=("vision/classifier/model.onnx", "vision/classifier/model_quantized.onnx"),
    )
    yield Episode(
        "the detector is mended; the int8 classifier gets a clipped range",
        {
            "vision/detector/model.onnx": networks.dense(detector, bias),
            "vision/classifier/model_int8.onnx": networks.quantized_classifier(layers, {3: 0.3}),
        },
    )
    yield Episode(
        "the encoder's weight is transposed; the ranker's retraining is accepted",
        {
            "search/encoder/model.onnx": networks.encoder(table, encoder.T),
            "search/ranker/model.onnx": networks.dense(ranker + draw(WIDTH, WIDTH) / 10, bias),
        },
        accepted=("search/ranker/model.onnx", "Retrained on this month's clicks."),
    )


def _npz(**arrays: Any) -> bytes:
    np.savez(file := BytesIO(), **arrays)
    return file.getvalue()
