"""The smallest of models, by which a target is tried before any other runs on it, and after any error."""

from collections.abc import Mapping

import numpy as np
import onnx

# On CUDA, Relu and Add are ONNX Runtime's own kernels, which a wheel has only for some GPUs. Conv is cuDNN's,
# and MatMul cuBLAS's. The order keeps the optimizer from fusing one into another.
_TRIAL = """
<ir_version: 8, opset_import: ["" : 18]>
trial (float[1,1,2,2] x) => (float[1,1,2,2] y) {
    positive = Relu(x)
    energy = Conv(positive, positive)
    square = MatMul(x, x)
    y = Add(square, energy)
}
"""
TRIAL_INPUTS = {"x": np.array([[[[1, -2], [3, 2]]]], np.float32)}
# Small integers, which every type of float holds exactly.
_ANSWER = np.array([[[[9, 8], [23, 12]]]], np.float32)


def trial_model() -> bytes:
    return onnx.parser.parse_model(_TRIAL).SerializeToString()


def is_trial_answer(outputs: Mapping[str, object]) -> bool:
    """It leaves room for a provider that computes in 8 bits."""
    y = np.asarray(outputs["y"], np.float32)
    return y.shape == _ANSWER.shape and bool(np.allclose(y, _ANSWER, rtol=0, atol=0.5))
