import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from assay.errors import InvalidModelError, OutsideFaultError, RunError, UnsupportedModelError, UsageError
from assay.runtime.engines import load
from assay.runtime.engines.ort.devices import choose_device
from assay.runtime.target import CUDA, Target
from tests.fleets import DOUBLE, model

ML = ', "ai.onnx.ml" : 3'
without_cuda = pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="needs the CPU build")


def session(text, **header):
    return load(model(text, **header).SerializeToString(), Target())


ELEMENTS = """float double float16 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0
    int2 uint2 int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool"""


@pytest.mark.parametrize("element", ELEMENTS.split())
def test_every_element_type_goes_in_and_comes_out(element):
    number = onnx.TensorProto.DataType.Value(element.upper())
    values = np.array([1, 2, 4] if element == "float8e8m0" else [1, 0, 1], np.float32)
    typed = values.astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    text = f"""({element}[3] a, float[3] b) => (float[3] c, {element}[3] d) {{
        c = Cast<to=1>(a) d = Cast<to={number}>(b)
    }}"""
    outputs = session(text, opset=25, ir_version=13).run({"a": typed, "b": values})
    np.testing.assert_array_equal(outputs["c"], values, strict=True)
    assert (outputs["d"].dtype, outputs["d"].tolist()) == (typed.dtype, typed.tolist())


def test_strings_and_sequences_can_feed_a_model_that_returns_bfloat16():
    text = """(string[2] s, seq(float[1]) q, seq(float[1]) none)
    => (string[2] t, bfloat16[2] a, bfloat16[2] b) {
        t = Identity(s)
        f = Cast<to=1>(s)
        a = Cast<to=16>(f)
        joined = ConcatFromSequence<axis=0>(q)
        b = Cast<to=16>(joined)
    }"""
    one = np.ones(1, np.float32)
    outputs = session(text).run({"s": np.array(["1.5", "2"], object), "q": [one, 3 * one], "none": []})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "t": ["1.5", "2"],
        "a": [1.5, 2],
        "b": [1, 3],
    }
    assert outputs["a"].dtype == ml_dtypes.bfloat16


def test_maps_go_in_and_come_out():
    text = """(map(string, float) m) => (seq(map(int64, float)) z) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(m)
        z = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(row)
    }"""
    (zipped,) = session(text, imports=ML).run({"m": {"b": np.array(0.5, np.float32)}})["z"]
    assert (zipped, zipped[9].dtype) == ({7: 0, 9: 0.5}, np.float32)


@pytest.mark.parametrize("value", [None, np.ones(1, np.float32)])
def test_an_optional_may_be_empty(value):
    text = "(optional(float[1]) o) => (optional(float[1]) p) { p = Identity(o) }"
    assert session(text).run({"o": value}) == {"p": value}


@pytest.mark.parametrize(
    ("text", "header", "kind", "words"),
    [
        (DOUBLE, {"opset": 99}, UnsupportedModelError, "imports opset 99"),
        (DOUBLE, {"ir_version": 99}, UnsupportedModelError, "IR version 99"),
        (
            DOUBLE.replace("Add", "acme.Mix"),
            {"imports": ', "acme" : 1'},
            UnsupportedModelError,
            "Mix of the domain acme",
        ),
        ("(bfloat16[1] x) => (bfloat16[1] y) { y = Cosh(x) }", {"opset": 22}, UnsupportedModelError, "Cosh"),
        ("(complex64[1] x) => (complex64[1] y) { y = Identity(x) }", {}, UnsupportedModelError, "complex64"),
        (DOUBLE.replace("Add", "Addd"), {}, InvalidModelError, "Addd, which its ONNX opset does not define"),
        (DOUBLE.replace("(x, x)", "(x, ghost)"), {}, InvalidModelError, "ghost"),
        (DOUBLE.replace("Add", "And"), {}, InvalidModelError, "tensor\\(float\\)"),
    ],
)
def test_a_model_that_does_not_load_is_invalid_or_unsupported(text, header, kind, words):
    with pytest.raises(kind, match=words) as caught:
        session(text, **header)
    assert ".cc:" not in str(caught.value)


@pytest.mark.parametrize("private", [False, True])
def test_a_failing_kernel_quotes_an_input_only_if_it_is_public(private):
    lookup = session("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=np.ones(2, np.float32))
    with pytest.raises(RunError, match="Gather") as caught:
        lookup.run({"i": np.array([987654])}, private=private)
    assert ("987654" in str(caught.value)) is not private


def test_a_path_that_is_not_text_is_named_as_the_cause(tmp_path):
    with pytest.raises(InvalidModelError, match="not UTF-8"):
        load(tmp_path / "caf\udce9.onnx", Target())


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_cuda_session_never_falls_back_to_the_cpu():
    with pytest.raises(OutsideFaultError, match="could not start CUDA"):
        load(model().SerializeToString(), Target("cuda"))


@without_cuda
def test_auto_takes_the_cpu_where_cuda_is_refused():
    assert choose_device("auto") == ("cpu", onnxruntime.__version__, "This is the CPU build of ONNX Runtime.")
    with pytest.raises(UsageError, match="assay doctor --install cuda"):
        choose_device("cuda")
