"""The smallest of models, by which a target is tried before any other runs on it."""

import numpy as np
import onnx

# A convolution needs cuDNN as well as CUDA.
_TRIAL = """
<ir_version: 8, opset_import: ["" : 18]>
trial (float[1,1,2,2] x) => (float[1,1,1,1] y) { y = Conv(x, x) }
"""
TRIAL_INPUTS = {"x": np.ones((1, 1, 2, 2), np.float32)}


def trial_model() -> bytes:
    return onnx.parser.parse_model(_TRIAL).SerializeToString()
