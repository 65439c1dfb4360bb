import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.fidelity.locate.networks import INPUTS, W, located, network
from tests.fleets import write

RECTIFIED = (
    ("LeakyRelu<alpha=0.1>", "Relu"),
    ("m0 = MatMul(x, w0)   a0 = Add(m0, b0)", "a0 = Gemm(x, w0, b0)"),
)


def static(folder, proto, **options):
    reader = type("Reader", (), {"get_next": staticmethod(iter([INPUTS, None]).__next__)})()
    quantization.quantize_static(write(folder / "float.onnx", proto), folder / "int8.onnx", reader, **options)
    return onnx.load(folder / "int8.onnx")


def test_the_error_of_a_quantizer_goes_to_the_node_that_it_was_put_there_for(tmp_path):
    found = located(tmp_path, network(), static(tmp_path, network(), op_types_to_quantize=["MatMul"]))
    assert {one.baseline_node for one in found.costliest} == {"node-m0", "node-m1", "node-m2"}


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_layer_whose_relu_was_folded_is_named_and_not_its_relu(tmp_path, form):
    source = network(*RECTIFIED, w0=W["w0"] * np.float32(np.arange(24) % 5 + 1))
    candidate = static(
        tmp_path, source, quant_format=quantization.QuantFormat[form], op_types_to_quantize=["Gemm", "Relu"]
    )
    found = located(tmp_path, source, candidate)
    assert {found.baseline_node, *(one.baseline_node for one in found.costliest)} == {"node-a0"}
