"""Train a classifier of handwritten digits, and export it to ONNX with samples and labelled rows.

    python examples/tutorial/export.py FOLDER

The 1,797 digits come with scikit-learn. They are E. Alpaydin's and C. Kaynak's, from the UCI repository.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

GRAPH = """<ir_version: 9, opset_import: ["" : 17]>
digits (float[N,64] pixels) => (float[N,10] probabilities) {
    [fc0] sum0 = Gemm(pixels, w0, b0)  [relu0] hidden0 = Relu(sum0)
    [fc1] sum1 = Gemm(hidden0, w1, b1)  [relu1] hidden1 = Relu(sum1)
    [fc2] logits = Gemm(hidden1, w2, b2)  [softmax] probabilities = Softmax(logits)
}"""


def main(folder: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        np.float32(pixels / 16), labels, test_size=0.5, random_state=0
    )
    network = MLPClassifier([64, 64], learning_rate_init=0.01, random_state=0).fit(train, train_labels)

    model = onnx.parser.parse_model(GRAPH)
    for layer, (weight, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{layer}"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(bias, f"b{layer}"))

    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "samples.npz", pixels=test[:32], probabilities=network.predict_proba(test[:32]))
    np.savez(folder / "test.npz", pixels=test, labels=test_labels)
    print(f"Wrote {folder}. In scikit-learn, its accuracy is {network.score(test, test_labels):.2%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
