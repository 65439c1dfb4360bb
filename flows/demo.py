"""A small fleet with healthy and broken models, and a nightly over it."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from assay.fidelity.results import Run
from assay.flows.nightly import Progress, nightly
from assay.formats.values import Array
from assay.settings import Settings

_HEADER = '<ir_version: 8, opset_import: ["" : 18, "com.example" : 1]>\n'
_CLASSIFIER = """
classifier (float[batch,16] features) => (float[batch,16] scores) {
    hidden = MatMul(features, weight)
    shifted = Add(hidden, bias)
    scores = Tanh(shifted)
}"""
_EMBEDDING = """
embedding (int64[batch,tokens] input_ids) => (float[batch,tokens,16] vectors) {
    vectors = Gather(weight, input_ids)
}"""
_NOISY = """
noisy (float[batch,16] features) => (float[batch,16] scores) {
    noise = RandomNormalLike(features)
    scores = Add(features, noise)
}"""
_PLUGIN = """
plugin (float[batch,16] features) => (float[batch,16] scores) {
    scores = com.example.FusedFilter(features)
}"""
_LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1152\n"


def demo(folder: str | os.PathLike[str] = "assay-demo", *, progress: Progress | None = None) -> Run:
    """Build a fleet in `folder`/fleet, and run the nightly on it with `folder`/store as the store."""
    build_fleet(Path(folder) / "fleet")
    return nightly(Path(folder) / "fleet", Path(folder) / "store", settings=Settings(), progress=progress)


def build_fleet(root: Path) -> None:
    random = np.random.default_rng(0)
    weight, bias, features = (random.normal(0, 0.5, shape).astype("f") for shape in ((16, 16), 16, (4, 16)))
    samples = {"features": features, "scores": np.tanh(features @ weight + bias)}
    healthy = _model(_CLASSIFIER, weight=weight, bias=bias)
    poisoned = np.where(np.arange(16) == 3, np.float32("nan"), bias)
    fleet: dict[str, tuple[bytes, dict[str, Array]]] = {
        "classifier": (healthy, samples),
        "embedding-without-samples": (_model(_EMBEDDING, weight=weight), {}),
        "transposed-weight": (_model(_CLASSIFIER, weight=weight.T, bias=bias), samples),
        "nan-in-bias": (_model(_CLASSIFIER, weight=weight, bias=poisoned), samples),
        "half-uploaded": (healthy[: len(healthy) // 2], samples),
        "lfs-pointer": (_LFS_POINTER.encode(), samples),
        "adds-noise": (_model(_NOISY), samples),
        "vendor-operator": (_model(_PLUGIN), {}),
    }
    for name, (model, arrays) in fleet.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / "model.onnx").write_bytes(model)
        if arrays:
            np.savez(root / name / "samples.npz", allow_pickle=False, **arrays)


def _model(text: str, **weights: Array) -> bytes:
    model = onnx.parser.parse_model(_HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()
