"""Train a digits classifier, quantize it well and badly, and let the labels say which can ship.

    pip install scikit-learn && python examples/digits.py

The 1,797 digits come with scikit-learn. They are E. Alpaydin's and C. Kaynak's, from the UCI repository.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import assay

GRAPH = """<ir_version: 9, opset_import: ["" : 17]>
digits (float[N,64] pixels) => (float[N,10] logits) {
    summed = Gemm(pixels, w0, b0)  hidden = Relu(summed)  logits = Gemm(hidden, w1, b1)
}"""


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.batches = iter([{"pixels": pixels}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def trained(pixels: np.ndarray, labels: np.ndarray) -> onnx.ModelProto:
    network = MLPClassifier([48], learning_rate_init=0.01, random_state=0).fit(pixels, labels)
    model = onnx.parser.parse_model(GRAPH)
    for name, array in zip(("w0", "w1", "b0", "b1"), network.coefs_ + network.intercepts_, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def main(folder: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, taught, truth = train_test_split(
        np.float32(pixels / 16), labels, test_size=0.5, random_state=0
    )
    onnx.save(trained(train, taught), baseline := folder / "model.onnx")
    np.savez(data := folder / "test.npz", pixels=test, labels=truth)
    # One picture on another scale stretches every range. Each layer is still rounded soundly.
    for name, calibration in {"well": train, "badly": np.vstack([train, 48 * train[:1]])}.items():
        quantization.quantize_static(baseline, candidate := folder / f"{name}.onnx", Calibration(calibration))
        result = assay.compare(baseline, candidate, data=data)
        print(f"Quantized {name}: {result.status}. {result.message}")
        for row in result.evaluations[0].worst_rows[:3]:
            answers = f"the baseline says {row.baseline}, and this one {row.candidate}"
            print(f"  row {row.row} is a {row.label}: {answers}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
