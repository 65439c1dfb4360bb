"""A model that some releases of ONNX Runtime get wrong, from 1.20.0 on: a MaxPool takes over its Pad."""

import numpy as np

from tests.fleets import model

NEGATIVE = -np.ones((1, 1, 4, 4), np.float32)


def padded_pool():
    text = """(float[1,1,4,4] x) => (float[1,1,5,5] y) {
        [scale] a = Mul(x, two)
        [pad] p = Pad<mode="constant">(a, pads)
        [pool] m = MaxPool<kernel_shape=[2,2]>(p)
        [shift] y = Add(m, two)
    }"""
    return model(text, opset=17, ir_version=8, pads=np.array([0, 0, 1, 1] * 2), two=np.float32([2]))
