"""Small networks, and their variants as ONNX Runtime's own tools make them."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16
from onnxruntime.transformers.onnx_model import OnnxModel

import assay
from tests.fleets import model, save

DENSE = """(float[N,32] x) => (float[N,32] y) {
    [first] m0 = MatMul(x, w0)    [bias0] a0 = Add(m0, b0)  [relu] r0 = Relu(a0)
    [second] m1 = MatMul(r0, w1)  [bias1] a1 = Add(m1, b1)  [leaky] r1 = LeakyRelu<alpha=0.3>(a1)
    [third] m2 = MatMul(r1, w2)   [bias2] y = Add(m2, b2)
}"""
CONVOLUTIONAL = """(float[N,3,8,8] x) => (float[N,32] y) {
    [stem] c0 = Conv<pads=[1,1,1,1]>(x, k0, b0)     [relu] r0 = Relu(c0)
    [block] c1 = Conv<pads=[1,1,1,1]>(r0, k1, b1)   [skip] s = Add(c1, r0)  [gate] g = Sigmoid(s)
    [pool] p = GlobalMaxPool(g)  [flat] f = Flatten(p)  [head] y = Gemm<transB=1>(f, w2, b2)
}"""
ATTENTION = """(int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)
    => (float[batch,sequence,32] y) <float one = {1}, float least = {-3.4e38}, int64[1] axis = {1}> {
    [embed] e = Gather(table, input_ids)
    [query] q = MatMul(e, w0)  [key] k = MatMul(e, w1)  [turn] t = Transpose<perm=[0,2,1]>(k)
    [score] s = MatMul(q, t)   [cast] m = Cast<to=1>(attention_mask)  [widen] u = Unsqueeze(m, axis)
    [invert] i = Sub(one, u)   [fill] b = Mul(i, least)  [mask] z = Add(s, b)  [soft] p = Softmax<axis=-1>(z)
    [mix] v = MatMul(p, e)     [project] o = MatMul(v, w2)  [skip] r = Add(o, e)
    [norm] y = LayerNormalization(r, gain, b2)
}"""
BRANCHED = """(float[N,32] x, bool other) => (float[N,32] y) {
    [first] m0 = MatMul(x, w0)
    [choice] y = If(other) <
        then_branch = g1 () => (float[N,32] t) { [rare] t = MatMul(m0, w1) },
        else_branch = g2 () => (float[N,32] e) { [usual] e = MatMul(m0, w2) }>
}"""
LOOPED = """(float[N,32] x) => (float[N,32] y) <int64 three = {3}, bool always = {1}> {
    [loop] y = Loop(three, always, x) <body = step
        (int64 i, bool go, float[N,32] a) => (bool on, float[N,32] b) {
        [go] on = Identity(go)  [inner] m = MatMul(a, w1)  [squash] b = Tanh(m)
    }>
}"""
RECURRENT = "(float[6,N,32] x) => (float[1,N,8] h) { [lstm] all, h = LSTM<hidden_size=8>(x, wx, wh) }"

_DRAWS = np.random.default_rng(16)
_SHAPES = {"w0": (32, 32), "w1": (32, 32), "w2": (32, 32), "k0": (32, 3, 3, 3), "k1": (32, 32, 3, 3)}
_SHAPES |= {"b0": (32,), "b1": (32,), "b2": (32,), "wx": (1, 32, 32), "wh": (1, 32, 8)}
W = {name: _DRAWS.normal(0, 0.2, shape).astype(np.float32) for name, shape in _SHAPES.items()}
W |= {"table": _DRAWS.normal(0, 1, (200, 32)).astype(np.float32), "gain": 1 + W["b0"], "k1": W["k1"] / 3}
ROWS = _DRAWS.normal(0, 1, (64, 32)).astype(np.float32)
PICTURES = _DRAWS.normal(0, 1, (16, 3, 8, 8)).astype(np.float32)
PADDED = {
    "input_ids": _DRAWS.integers(0, 100, (3, 9)),
    "attention_mask": (np.arange(9) < np.array([[9], [5], [2]])).astype(np.int64),
}
NETWORKS = {
    "dense": (DENSE, {"x": ROWS}),
    "convolutional": (CONVOLUTIONAL, {"x": PICTURES}),
    "attention": (ATTENTION, PADDED),
    "branched": (BRANCHED, {"x": ROWS, "other": np.array(False)}),
    "looped": (LOOPED, {"x": ROWS}),
    "recurrent": (RECURRENT, {"x": ROWS[:12].reshape(6, 2, 32)}),
}


def network(name="dense", *replacements, **changed):
    text = NETWORKS[name][0] if name in NETWORKS else name
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    arrays = {key: np.float32(one) for key, one in (W | changed).items() if key in text}
    return model(text, opset=17, ir_version=9, **arrays)


def _through_files(tool, proto, _):
    with TemporaryDirectory() as scratch:
        onnx.save(proto, source := Path(scratch, "source.onnx"))
        tool(source, source.with_name("target.onnx"))
        return onnx.load(source.with_name("target.onnx"))


def _dynamic(**options):
    tool = partial(quantization.quantize_dynamic, extra_options={"EnableSubgraph": True}, **options)
    return partial(_through_files, tool)


def _static(form, **options):
    def convert(proto, inputs):
        reader = type("Reader", (), {"get_next": staticmethod(iter([inputs, None]).__next__)})()
        tool = partial(quantization.quantize_static, calibration_data_reader=reader, quant_format=form)
        return _through_files(partial(tool, activation_type=QuantType.QUInt8, **options), proto, None)

    return convert


def _packed(tool, *arguments, **options):
    def convert(proto, _):
        quantizer = tool(proto, *arguments, **options)
        quantizer.process()
        quantizer.model.topological_sort()
        return quantizer.model.model

    return convert


def half(proto, _=None, **options):
    converted = OnnxModel(float16.convert_float_to_float16(proto, **{"keep_io_types": True} | options))
    converted.topological_sort()
    return converted.model


FORMS = {
    "float16": half,
    "float16 ports": partial(half, keep_io_types=False),
    "dynamic": _dynamic(weight_type=QuantType.QUInt8),
    "dynamic by channel": _dynamic(per_channel=True, reduce_range=True),
    "QDQ": _static(QuantFormat.QDQ, weight_type=QuantType.QUInt8),
    "QDQ by channel": _static(QuantFormat.QDQ, per_channel=True, reduce_range=True),
    "operators": _static(QuantFormat.QOperator, weight_type=QuantType.QUInt8),
    "operators by channel": _static(QuantFormat.QOperator, per_channel=True, reduce_range=True),
    "4 bits": _packed(MatMulNBitsQuantizer, block_size=16, is_symmetric=False),
    "4 bits with tables": _packed(
        MatMulNBitsQuantizer, block_size=16, op_types_to_quantize=("MatMul", "Gather")
    ),
    "4 bits as QDQ": _packed(MatMulNBitsQuantizer, block_size=16, quant_format=QuantFormat.QDQ),
    "NF4": _packed(MatMulBnb4Quantizer, 1, 16),
    "FP4": _packed(MatMulBnb4Quantizer, 0, 16),
}


def converted(form, proto, name="dense"):
    """`name` chooses the inputs to calibrate on."""
    return FORMS[form](proto, NETWORKS[name][1])


@cache
def _variant(name, form):
    return converted(form, network(name), name).SerializeToString()


def variant(name, form):
    return onnx.load_from_string(_variant(name, form))


def weights_of(proto):
    return {one.name: numpy_helper.to_array(one) for one in proto.graph.initializer}


def edited(proto, name, change):
    tensor = next(one for one in proto.graph.initializer if one.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(array)).astype(array.dtype), name))
    return proto


def compared(folder, baseline, candidate, samples=None, **options):
    paths = save(folder, baseline, **samples or {}), save(folder, candidate, name="model_int8.onnx")
    return assay.compare(*paths, **options)
