"""A small network, and the edits and rewrites that happen to real ones."""

import numpy as np
import onnx
from onnx import numpy_helper

from assay.fidelity.locate.search import locate
from assay.fidelity.locate.stepwise import Side
from assay.formats.onnx_file import open_model
from assay.runtime.target import Target
from tests.fleets import model, write

WIDTH = 24
INPUTS = {"x": np.random.default_rng(1).normal(0, 1, (8, WIDTH)).astype(np.float32)}
TEXT = """(float[N,24] x) => (float[N,24] y) {
    m0 = MatMul(x, w0)   a0 = Add(m0, b0)  r0 = LeakyRelu<alpha=0.1>(a0)
    m1 = MatMul(r0, w1)  a1 = Add(m1, b1)  r1 = Tanh(a1)  s1 = Add(r1, r0)
    m2 = MatMul(s1, w2)  y = Add(m2, b2)
}"""


def weights():
    draws = np.random.default_rng(2)
    shapes = {f"{kind}{layer}": (WIDTH,) * rank for layer in range(3) for kind, rank in (("w", 2), ("b", 1))}
    return {name: draws.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


W = weights()


def named(proto):
    """Each node is called after its result: `m0` comes from `node-m0`."""
    for node in proto.graph.node:
        node.name = f"node-{node.output[0]}"
    return proto


def network(*replacements, text=TEXT, **changed):
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    arrays = {name: np.asarray(array) for name, array in (W | changed).items() if name in text}
    return named(model(text, **arrays))


def numbered(proto):
    """As an exporter that numbers its values would write it. The nodes keep their names."""
    names = {"x": "x", "y": "y", "": ""}
    for tensor in proto.graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"p{len(names)}")
    count = len(names)
    for node in proto.graph.node:
        for listed in (node.input, node.output):
            listed[:] = [names.setdefault(name, str(len(names) - count)) for name in listed]
    del proto.graph.value_info[:]
    return proto


def halved(proto):
    """Computing in float16, between two casts."""
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
        )
    for node in proto.graph.node:
        for listed in (node.input, node.output):
            listed[:] = [f"{name}_fp16" for name in listed]
    for tensor in proto.graph.initializer:
        tensor.name += "_fp16"
    proto.graph.node.insert(0, onnx.helper.make_node("Cast", ["x"], ["x_fp16"], "down", to=10))
    proto.graph.node.append(onnx.helper.make_node("Cast", ["y_fp16"], ["y"], "up", to=1))
    return proto


def quantized(proto, folder, form="dynamic"):
    """By ONNX Runtime's own quantizer."""
    from onnxruntime import quantization

    source, target = write(folder / "float.onnx", proto), folder / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
    else:
        reader = type("Reader", (), {"get_next": staticmethod(iter([INPUTS, None]).__next__)})()
        unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
        quantization.quantize_static(source, target, reader, quantization.QuantFormat[form], **unsigned)
    return onnx.load(target)


def located(folder, baseline, candidate, inputs=INPUTS, *, levels=("all", "all"), differ=True, **more):
    sides = [
        side_of(write(folder / f"{name}.onnx", proto), inputs, Target(optimizer=level))
        for name, proto, level in zip("ab", (baseline, candidate), levels, strict=True)
    ]
    return locate(*sides, folder / "scratch", outputs_differ=differ, **more)


def side_of(path, inputs, target):
    return Side.of(open_model(path), inputs, target)
