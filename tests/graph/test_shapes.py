"""Each shape rule against ONNX Runtime: the same shape, and the same verdict on extents that do not fit."""

import numpy as np
import pytest

from assay.errors import RunError
from assay.graph.extents import evaluate, symbol
from assay.graph.loading import load_graph
from assay.graph.shapes.facts import Fact
from assay.graph.shapes.inference import infer_shapes
from assay.runtime.engines import load
from assay.runtime.target import Target
from tests.runtime.inputs.made_up.trials import model, weights

AXES = ("n", "c", "h", "w")
EXTENTS = [(2, 4, 8, 12), (1, 4, 7, 7), (3, 6, 9, 4), (2, 4, 2, 5), (4, 8, 6, 6)]
STORED = {
    "kernel": weights(4, 2, 3, 3),
    "vector": weights(4),
    "matrix": weights(12, 5),
    "scales": np.array([1, 1, 1.5, 0.5], np.float32),
    "pads": [0, 0, 1, 4, 0, 0, 0, 2],
    "zero": 0,
    "one": 1,
    "two": [2],
    "three": [3],
    "last": [-1],
    "back": [-2],
    "endless": [2**62],
    "before": [-(2**62)],
    "thirds": [0, 3, -1],
    "fours": [4, -1],
    "twice": [1, 2, 1, 2],
}


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<group = 2, strides = [2, 3], pads = [1, 0, 1, 0], dilations = [1, 2]>(x, kernel)",
        'y = Conv<group = 2, strides = [2, 2], auto_pad = "SAME_UPPER">(x, kernel)',
        "y = ConvTranspose<strides = [2, 3], output_padding = [1, 0], pads = [1, 1, 1, 1]>(x, kernel)",
        "y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)",
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
        "y = GlobalAveragePool(x)",
        "y = Resize(x, , scales)",
        "y = InstanceNormalization(x, vector, vector)",
        "y = LayerNormalization(x, vector)",
        "y = MatMul(x, matrix)",
        "y = MatMul(x, x)",
        "y = MatMul(x, vector)",
        "f = Flatten<axis = 3>(x) y = Gemm(f, matrix)",
        'y = Einsum<equation = "...ij,jk">(x, matrix)',
        "y = Add(x, vector)",
        "y = Reshape(x, thirds)",
        "y = Reshape(x, fours)",
        "p = GlobalMaxPool(x) y = Squeeze(p, last)",
        "u = Unsqueeze(x, last) y = Transpose<perm = [4, 0, 3, 1, 2]>(u)",
        "y = Tile(x, twice)",
        "t = Transpose<perm = [0, 1, 3, 2]>(x) y = Concat<axis = 1>(x, t)",
        "a, b, y = Split<axis = 3, num_outputs = 3>(x)",
        "y = Slice(x, three, endless, two, two)",
        "y = Slice(x, back, before, three, back)",
        "y = Slice(x, two, last, three)",
        'y = Pad<mode = "reflect">(x, pads)',
        "y = Gather<axis = 2>(x, three)",
        "y, i = TopK<axis = 2>(x, three)",
        "y = ReduceMean<keepdims = 0>(x, back)",
        "y = DepthToSpace<blocksize = 2>(x)",
        "y = SpaceToDepth<blocksize = 2>(x)",
        "s = Shape(x) m = Mul(s, twice) d = Div(m, two) y = ConstantOfShape(d)",
        "s = Size(x) r = Range(one, s, one) y = Cast<to = 1>(r)",
        "s = Shape<start = 2>(x) y = Expand(vector, s)",
        "y = Scan<num_scan_inputs = 1, body = b (float[] p) => (float[] q) { q = MatMul(p, matrix) }>(x)",
    ],
)
def test_a_rule_agrees_with_the_runtime(body):
    proto = model(f"(float[n,c,h,w] x) => (float[] y) {{ {body} }}", **STORED)
    graph = load_graph(proto)
    shapes = infer_shapes(graph, {graph.inputs[0]: Fact(tuple(map(symbol, AXES)))}, {})
    session = load(proto.SerializeToString(), Target())
    for extents in EXTENTS:
        values = dict(zip(AXES, extents, strict=True))
        inferred = tuple(evaluate(dim, values) for dim in shapes.fact(graph.outputs[0]).shape)
        fits = all(relation.holds(values) for relation in shapes.lineage.required)
        try:
            actual = session.run({"x": np.ones(extents, np.float32)})["y"].shape
        except RunError:
            actual = None
        assert (inferred if fits else None) == actual, extents
