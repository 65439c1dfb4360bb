from typing import get_args

import ml_dtypes
import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import assay
from assay.protocol.model.quantization import AffineScheme, CodeType
from assay.runtime.workloads.affine import Affine, dynamic_round_trip
from tests.rules import builders as b
from tests.rules import overlays as o
from tests.runtime.workloads.drafting import W, X, layer, unary

OPSET = 25
SHAPE = (3, 5)
# A granularity, the shape of its parameters, and the parameter that serves the element (i, j).
GRANULARITIES = {
    "tensor": (o.PER_TENSOR, (), lambda i, j: ()),
    "rows": (o.per_axis(0), (3,), lambda i, j: i),
    "columns": (o.per_axis(-1), (5,), lambda i, j: j),
    "blocks": (o.blocked(1, 2), (3, 3), lambda i, j: (i, j // 2)),
}
EVERY_SCHEME = pytest.mark.parametrize(
    ("code", "granularity"), [(code, name) for code in get_args(CodeType) for name in GRANULARITIES]
)


def spelled(element, shape):
    return f"{element}[{','.join(map(str, shape))}]"


class Scheme:
    """Quantizes one element at a time, in Python's numbers."""

    def __init__(self, code, granularity):
        self.code, (self.granularity, shape, self.index) = code, GRANULARITIES[granularity]
        counting = np.arange(int(np.prod(shape))).reshape(shape)
        self.scale = np.float32(0.25 * (1 + counting % 3))
        self.zero = (counting + 1) % 2 * (code != "float8e4m3fn")
        self.tensors = {
            "scale": (spelled("float", shape), self.scale.ravel().tolist()),
            "zero": (spelled(code, shape), self.zero.ravel().tolist()),
        }
        self.parameters = {name: o.public(name, stated) for name, (stated, _) in self.tensors.items()}
        self.terms = {"code": code, "granularity": self.granularity, "opset": OPSET}

    def quantize(self, array):
        codes = np.zeros(SHAPE)
        for at in np.ndindex(SHAPE):
            steps = float(array[at] / self.scale[self.index(*at)])
            if self.code == "float8e4m3fn":
                codes[at] = ml_dtypes.float8_e4m3fn(min(max(steps, -448), 448))
            else:
                limits = ml_dtypes.iinfo(getattr(ml_dtypes, self.code, None) or self.code)
                codes[at] = min(max(round(steps) + int(self.zero[self.index(*at)]), limits.min), limits.max)
        return codes

    def dequantize(self, codes):
        flat = [
            (codes[at] - self.zero[self.index(*at)]) * self.scale[self.index(*at)] for at in np.ndindex(SHAPE)
        ]
        return np.float32(flat).reshape(SHAPE)


# Ties, values in between, and values that saturate every code type.
VALUES = np.float32(
    [[0.125, 0.375, -0.625, 0.25, 1.125], [0.3, -0.9, 7.7, -20.1, 0], [1e9, -1e9, 40.2, -0.01, 1.875]]
)


@EVERY_SCHEME
def test_a_static_value_is_rounded_and_saturated_as_onnx_defines(draft, code, granularity):
    scheme, bundle = Scheme(code, granularity), draft(unary("Identity", "float[3,5]", OPSET))
    entry = o.static(**scheme.parameters, **scheme.terms)
    bundle.request["files"][o.TENSOR_FILE] = o.tensor_file(**scheme.tensors)
    bundle.main["quantization"] = {"values": {"x": entry}}
    expected = scheme.dequantize(scheme.quantize(VALUES))
    assert_array_equal(bundle.session().call("run", {"x": VALUES})["y"], expected)
    # Torch graphs use the same arithmetic in numpy.
    affine = Affine(
        msgspec.convert(entry["scheme"], AffineScheme), np.asarray(scheme.scale), np.asarray(scheme.zero), "x"
    )
    assert_array_equal(affine.round_trip(VALUES), expected)


@EVERY_SCHEME
def test_a_weight_is_its_codes_less_the_zero_point_times_the_scale(draft, code, granularity):
    scheme = Scheme(code, granularity)
    main = b.graph({"w": "float[3,5]"}, {"y": "float[3,5]"}, [b.node("Neg", "w", "y")])
    bundle, codes = (
        draft(b.request_for(b.document(main, opset=OPSET), weights=["w"])),
        scheme.quantize(VALUES),
    )
    listed = [number if code == "float8e4m3fn" else int(number) for number in codes.ravel().tolist()]
    bundle.request["files"][o.TENSOR_FILE] = o.tensor_file(
        codes=(spelled(code, SHAPE), listed), **scheme.tensors
    )
    entry = o.weight(o.public("codes", spelled(code, SHAPE)), **scheme.parameters, **scheme.terms)
    bundle.main["quantization"] = {"weights": {"w": entry}}
    assert_array_equal(bundle.session().call("run", {})["y"], -scheme.dequantize(codes))


@pytest.mark.parametrize(
    ("element", "dtype", "opset"),
    [("float", np.float32, 10), ("float16", np.float16, 21), ("bfloat16", ml_dtypes.bfloat16, 21)],
)
def test_a_value_of_any_float_type_is_divided_in_that_type(draft, element, dtype, opset):
    bundle = draft(unary("Identity", f"{element}[N]", opset))
    bundle.request["files"][o.TENSOR_FILE] = o.tensor_file(scale=(f"{element}[]", [0.375]))
    bundle.main["quantization"] = {
        "values": {"y": o.static(o.public("scale", f"{element}[]"), code="uint8", opset=opset)}
    }
    x, scale = np.linspace(-1, 99, 4000).astype(dtype), dtype(0.375)
    expected = (np.clip(np.rint((x / scale).astype(float)), 0, 255) * 0.375).astype(dtype)
    assert_array_equal(bundle.session().call("run", {"x": x})["y"].astype(float), expected.astype(float))


def test_dynamic_parameters_follow_each_call(draft):
    bundle = draft(unary(opset=21))
    bundle.main["quantization"] = {"values": {"x": o.dynamic()}}
    session, scheme = bundle.session(), msgspec.convert(o.scheme("uint8"), AffineScheme)
    for x, expected in [([-55, 0.4, 1.6, 200], [-55, 0, 2, 200]), ([2.9, 510], [2, 510]), ([0, 0], [0, 0])]:
        assert_allclose(session.call("run", {"x": np.float32(x)})["y"], expected)
        assert_allclose(dynamic_round_trip(scheme, np.float32(x)), expected)


def test_a_value_overlay_reaches_outputs_and_captures_and_finds_local_tensors_under_the_group(draft):
    def branch(operator):
        return b.attribute("graph", b.graph({}, {"r": "float[4]"}, [b.node(operator, "h c", "r")]))

    nodes = [
        b.node("Add", "x w", "h"),
        b.node("If", "flag", "y", then_branch=branch("Add"), else_branch=branch("Sub")),
    ]
    inputs = {"x": "float[4]", "flag": "bool[]", "w": "float[4]"}
    main = b.graph(inputs, dict.fromkeys("hy", "float[4]"), nodes, [b.tensor("c", "float[4]", [0.7] * 4)])
    bundle = draft(b.request_for(b.document(main, opset=21), weights=["w"]))
    bundle.main["quantization"] = {"values": dict.fromkeys("hcw", o.static())}
    group = bundle.local("all", {"w": W[0], "h.scale": np.float32(1)})
    bundle.example({"x": X[0], "flag": np.array(True)}, weights={"*": group})
    outputs = bundle.session().call("run", {"x": X[0], "flag": np.array(True)})
    assert_array_equal(outputs["h"], np.rint(X[0] + np.rint(W[0])))
    assert_array_equal(outputs["y"], outputs["h"] + 1)


CODES = np.clip(np.rint(W * 3), -8, 7).astype(np.int8)
LOCAL = {"w.codes": CODES, "w.scale": np.float32(1 / 3)}


def quantized_layer(draft, request, function):
    b.document_of(request)["operator_system"]["opsets"][0]["version"] = 21
    request["functions"][function]["quantization"] = {"weights": {"w": o.weight("int4[4,4]", code="int4")}}
    return draft(b.register_operators(request))


def test_each_step_finds_its_codes_under_the_source_of_its_slot(draft):
    bundle = quantized_layer(draft, b.steps_request(), "layer")
    sources = {
        "/weights/w0": bundle.local("a", LOCAL),
        "/weights/w1": bundle.local("b", LOCAL | {"w.codes": -CODES}),
    }
    bundle.example({"x": X}, weights=sources)
    assert_allclose(
        bundle.session().call("run", {"x": X})["y"], layer(layer(X, CODES / 3), CODES / -3), atol=1e-5
    )
    bundle.local("b", LOCAL | {"w.codes": CODES * 9})
    with pytest.raises(assay.InvalidModelError, match=r"codes of the weight 'w' of layer is int8\[4,4\]"):
        bundle.session().call("run", {"x": X})


@pytest.mark.parametrize("floats", [{}, {"w": W}])
def test_the_quantized_function_is_measured_against_the_float_one_when_that_can_run(draft, floats):
    bundle = quantized_layer(draft, b.graph_request(), "main")
    bundle.example({"x": X}, weights={"*": bundle.local("all", LOCAL | floats)})
    outcome = bundle.run()
    assert (outcome.status, outcome.compared) == ("pass", False)
    rows = [(row.comparison, row.value, row.limit) for row in outcome.metrics if row.metric == "max_abs"]
    difference = pytest.approx(abs(layer(X, CODES / 3) - layer(X)).max(), rel=1e-4)
    assert rows == ([("baseline", difference, None)] if floats else [])


def test_overlays_apply_to_a_torch_graph(draft):
    torch = pytest.importorskip("torch")
    bundle = draft(b.torch_request())
    bundle.main["weights"]["w"]["private"] = True
    bundle.request["environments"]["cpu"]["packages"]["torch"] = str(torch.__version__)
    bundle.main["quantization"] = {"weights": {"w": o.weight("int8[4,4]")}, "values": {"h": o.static()}}
    bundle.example({"x": X}, weights={"*": bundle.local("all", LOCAL | {"h.scale": np.float32(0.7)})})
    expected = np.maximum(np.rint(X @ CODES.T / 3 / 0.7) * 0.7, 0)
    assert_allclose(bundle.session().call("run", {"x": X})["y"], expected, atol=1e-5)
