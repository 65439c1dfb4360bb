"""The tracer against one ONNX Runtime session over the whole graph."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from assay.formats.values import describe_value
from assay.runtime.engines import load
from assay.runtime.target import Target
from assay.tracing import RunError, RuntimeContext
from tests.fleets import X, model

LOOP = """(int64 n, float[2,3] x) => (float[2,3] y, float[?,2,3] all) {
    k = Abs(x)
    y, all = Loop(n, , x) <body = b (int64 i, bool go, float[2,3] a)
        => (bool on, float[2,3] c, float[2,3] d) {
        three = Constant<value_int = 3>()  on = Less(i, three)  c = Add(a, k)  d = Neg(c) }>
}"""
SCAN = """(float[2] s, float[?,?] x) => (float[2] t, float[2,?] y) {
    t, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[2] a, float[2] e) => (float[2] c, float[2] d) { c = Add(a, e)  d = Mul(c, e) }>
}"""
BATCHED_SCAN = """(int64[2] n, float[2,1] s, float[2,3,1] x) => (float[2,1] t, float[2,3,1] y) {
    t, y = Scan(n, s, x) <num_scan_inputs = 1, directions = [1],
        body = b (float[1] a, float[1] e) => (float[1] c, float[1] d) { c = Add(a, e)  d = Neg(c) }>
}"""
MAP = """(seq(float[?]) s, float[1] k) => (seq(float[?]) t, int64 n) {
    t = SequenceMap(s, k) <body = b (float[?] e, float[1] f) => (float[?] g) { g = Mul(e, f) }>
    n = SequenceLength(t)
}"""
GATHERING = """(int64 n) => (int64[?] y) {
    none = SequenceEmpty<dtype = 7>()
    s = Loop(n, , none) <body = b (int64 i, bool go, seq(int64) a) => (bool on, seq(int64) c) {
        on = Identity(go)  c = SequenceInsert(a, i) }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(s)
}"""
OPTIONAL = "(optional(float[2,3]) o) => (bool has) { has = OptionalHasElement(o) }"
WRAPPED = "(float[2,3] x) => (float[2,3] y) { o = Optional(x)  y = OptionalGetElement(o) }"
MAPS = """(map(string, float) m) => (seq(map(int64, float)) z) {
    v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
    z = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(v)
}"""
RESIZE = "(float[2,3] x, int64[2] n) => (float[?,?] y) { y = Resize(x, , , n) }"
HALF = """(float16[2,3] x) => (float16[2,3] y, float[2,3] z) {
    e = Exp(x)  l = Log(e)  y = Sqrt(l)  r = Sqrt(e)  z = Cast<to = 1>(r)
}"""
BFLOAT = "(float[2,3] x) => (float[2,3] y) { b = Cast<to = 16>(x)  c = Identity(b)  y = Cast<to = 1>(c) }"

CASES = {
    "loop that its count ends": (LOOP, 21, {"n": np.array(2), "x": X}),
    "loop that its body ends": (LOOP, 21, {"n": np.array(9), "x": X}),
    "loop of no steps": (LOOP, 21, {"n": np.array(0), "x": X}),
    "scan with axes and directions": (SCAN, 21, {"s": X[0, :2], "x": X}),
    "scan of a batch": (BATCHED_SCAN, 8, {"n": np.array([3, 2]), "s": X[:, :1], "x": X[..., None]}),
    "sequence map": (MAP, 21, {"s": [X[0], X[1, :2]], "k": X[1, :1]}),
    "sequence map of nothing": (MAP, 21, {"s": [], "k": X[1, :1]}),
    "sequence that starts empty": (GATHERING, 21, {"n": np.array(3)}),
    "empty optional": (OPTIONAL, 15, {"o": None}),
    "present optional": (OPTIONAL, 15, {"o": X}),
    "optional between nodes": (WRAPPED, 15, {"x": X}),
    "maps": (MAPS, 21, {"m": {"b": np.array(2, np.float32)}}),
    "operator that needs extents": (RESIZE, 19, {"x": X, "n": np.array([4, 6])}),
    "float16 that would overflow if rounded": (HALF, 21, {"x": 3 * abs(X).astype(np.float16)}),
    "bfloat16": (BFLOAT, 21, {"x": X / 7}),
}


@pytest.mark.parametrize(("text", "opset", "inputs"), CASES.values(), ids=CASES)
def test_the_tracer_agrees_with_a_whole_graph_run(text, opset, inputs):
    proto = model(text, opset=opset, imports=', "ai.onnx.ml" : 3')
    whole = load(proto.SerializeToString(), Target()).run(inputs)
    traced = RuntimeContext(proto, release_intermediates=True, record_events=True).run(inputs)
    assert_equal(traced, whole)
    assert list(map(describe_value, traced.values())) == list(map(describe_value, whole.values()))


def test_steps_that_cannot_be_stacked_are_explained():
    text = """(int64 n) => (int64[?,?] y) {
        y = Loop(n, ) <body = b (int64 i, bool go) => (bool on, int64[?] r) {
            on = Identity(go)  zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
            r = Range(zero, i, one) }>
    }"""
    with pytest.raises(RunError, match=r"cannot stack 'r', which is int64\[0\] and then int64\[1\]"):
        RuntimeContext(model(text)).run({"n": 2})
