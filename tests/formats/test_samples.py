import io
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from assay.errors import InvalidModelError
from assay.formats.onnx_file import open_model
from assay.formats.samples.reading import read_example
from assay.formats.samples.sets import sample_sets
from assay.formats.samples.tolerance_file import read_tolerances
from assay.formats.tensor_files import decode_value, encode_value
from tests.fleets import X, data_set, files_of, model, save, write

SUBTRACT = "(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"
ONE, TWO = np.ones(1, np.float32), np.full(1, 2, np.float32)


def read(folder, proto=None):
    opened = open_model(save(folder, proto))
    (samples,) = sample_sets(name for name in files_of(folder) if name != "model.onnx")
    return read_example(opened, samples)


@pytest.mark.parametrize(
    "inputs",
    [[ONE, TWO], [("b", TWO), ("a", ONE)], [("b", ONE), ("other", TWO)], [("a", ONE), ("a", TWO)]],
    ids=["unnamed", "all names fit", "one name fits", "one name twice"],
)
def test_files_match_by_name_when_all_names_fit_and_else_by_number(tmp_path, inputs):
    data_set(tmp_path, inputs)
    assert read(tmp_path, model(SUBTRACT)).inputs == {"a": 1, "b": 2}


def test_numbers_skip_the_inputs_that_have_initializers(tmp_path):
    data_set(tmp_path, [TWO])
    assert read(tmp_path, model(SUBTRACT, a=ONE)).inputs == {"b": 2}


@pytest.mark.parametrize(
    ("outputs", "references"), [((1, 2), {"y": 1, "z": 2}), ((1,), {"y": 1}), ((0, 1), {"y": 0, "z": 1})]
)
def test_files_may_be_numbered_from_one(tmp_path, outputs, references):
    for side, numbers in (("input", (1, 2)), ("output", outputs)):
        for number in numbers:
            write(tmp_path / f"test_data_set_1/{side}_{number}.pb", numpy_helper.from_array(ONE * number))
    text = "(float[1] a, float[1] b) => (float[1] y, float[1] z) { y = Neg(a) z = Neg(b) }"
    example = read(tmp_path, model(text))
    assert (example.inputs, example.references) == ({"a": 1, "b": 2}, references)


def test_the_tenth_file_comes_after_the_ninth(tmp_path):
    names = [f"v{number}" for number in range(12)]
    inputs = ", ".join(f"float[1] {name}" for name in names)
    text = f"({inputs}) => (float[1] y) {{ y = Sum({', '.join(names)}) }}"
    data_set(tmp_path, [ONE * number for number in range(12)])
    assert read(tmp_path, model(text)).inputs == {name: number for number, name in enumerate(names)}


def test_the_graph_says_which_message_a_file_holds(tmp_path):
    text = (
        "(seq(float[1]) s, optional(float[1]) o, optional(float[1]) p) => (int64 n) { n = SequenceLength(s) }"
    )
    data_set(tmp_path, [numpy_helper.from_list([ONE, TWO]), TWO, onnx.OptionalProto(name="p")])
    assert read(tmp_path, model(text)).inputs == {"s": [1, 2], "o": 2, "p": None}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("input_1.pb", numpy_helper.from_array(X), "input_1.pb matches nothing"),
        ("output_1.pb", numpy_helper.from_array(X), "output_1.pb matches nothing"),
        ("ouput_0.pb", numpy_helper.from_array(X), "ouput_0.pb matches nothing"),
        ("output_0.npy", b"\x93NUMPY", "output_0.npy is not usable"),
        ("input_00.pb", numpy_helper.from_array(X), "same number"),
        ("output_0.pb", b"", "output_0.pb is not usable. It is empty"),
        ("output_0.pb", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("output_0.pb", numpy_helper.from_array(X).SerializeToString()[:-3], "truncated"),
        ("output_0.pb", numpy_helper.from_list([X]), "not a TensorProto"),
        ("output_0.pb", onnx.TensorProto(data_type=1, dims=[2**40], raw_data=b"abcd"), "does not fit"),
        (
            "input_0.pb",
            numpy_helper.from_array(X.T),
            r"float\[3,2\] for the input 'x', which takes float\[N,3\]",
        ),
        ("input_0.pb", numpy_helper.from_array(X.astype(float)), r"gives double\[2,3\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_matched_is_never_ignored(tmp_path, name, content, cause):
    data_set(tmp_path, [X])
    write(tmp_path / "test_data_set_0" / name, content)
    with pytest.raises(InvalidModelError, match=cause):
        read(tmp_path)


def test_a_missing_input_is_named(tmp_path):
    data_set(tmp_path, [ONE], [ONE])
    with pytest.raises(InvalidModelError, match="no value for the input 'b'"):
        read(tmp_path, model(SUBTRACT))


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": 2 * X},
        {"arr_0": X, "arr_1": 2 * X},
        {"input_0": X, "output_0": 2 * X},
        {"x": np.asfortranarray(X), "y": (2 * X).astype(">f4")},
        {"x": X, "y": 2 * X.astype(np.float64)},
    ],
    ids=["names", "positions", "numbers", "other layouts", "float64 reference"],
)
def test_an_npz_reads_as_people_save_it(tmp_path, arrays):
    np.savez_compressed(tmp_path / "samples.npz", **arrays)
    example = read(tmp_path)
    np.testing.assert_array_equal(example.inputs["x"], X, strict=True)
    np.testing.assert_array_equal(example.references["y"], 2 * X, strict=True)


def test_a_reference_is_not_rounded_up_to_infinity(tmp_path):
    np.savez(tmp_path / "samples.npz", x=np.array([60000], np.float16), y=np.array([120000.0]))
    assert read(tmp_path, model("(float16[1] x) => (float16[1] y) { y = Add(x, x) }")).references == {
        "y": 120000
    }


def test_an_npz_gives_back_strings_and_bfloat16(tmp_path):
    np.savez(tmp_path / "samples.npz", s=np.array(["é".encode()]), b=np.array([1.5], ml_dtypes.bfloat16))
    inputs = read(tmp_path, model("(string[1] s, bfloat16[1] b) => (string[1] y) { y = Identity(s) }")).inputs
    assert (inputs["s"].tolist(), inputs["b"].dtype, inputs["b"]) == (["é"], ml_dtypes.bfloat16, 1.5)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [({"x": X, "Y": X}, "'Y', which is no input or output. Did you mean 'y'"), ({"x": [{}]}, "pickled")],
)
def test_an_npz_that_does_not_fit_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(InvalidModelError, match=cause):
        read(tmp_path)


def test_a_huge_declared_shape_is_refused_before_it_is_allocated(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)})
    with zipfile.ZipFile(tmp_path / "samples.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InvalidModelError, match="fewer bytes than its shape needs"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tolerances_read_in_any_common_encoding(tmp_path, encoding):
    path = write(tmp_path / "data.json", '{"model_name": "m",\r\n"rtol": 1e-2, "atol": 0}'.encode(encoding))
    assert read_tolerances(path) == {"rtol": 0.01, "atol": 0}


@pytest.mark.parametrize(
    "text",
    [
        '{"rtol": 0.',
        "rtol = 0.1",
        '{"abs_tol": 1}',
        '{"rtol": Infinity}',
        '{"atol": NaN}',
        '{"rtol": -1}',
        '{"RTOL": 1}',
        '{"rtol": 0, "rtol": 9}',
    ],
)
def test_tolerances_that_could_mislead_are_refused(tmp_path, text):
    with pytest.raises(InvalidModelError, match=r"data\.json is not usable"):
        read_tolerances(write(tmp_path / "data.json", text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1, 2]",
        '{"a": 1}\n{"a": 2}',
        '{"tol": 0.1, "tolerance": "high", "toll": 3, "a": 1, "a": 2}',
        '{"solver": {"rtol": "auto"}}',
        "version https://git-lfs.github.com/spec/v1",
        b"\xff\x00\x81",
    ],
)
def test_a_data_json_of_another_program_states_no_tolerance(tmp_path, text):
    assert read_tolerances(write(tmp_path / "data.json", text)) == {}


@pytest.mark.parametrize(
    "value",
    [
        X.T,
        np.array(True),
        np.array([1, -8, 7], ml_dtypes.int4),
        np.array([1.5], ml_dtypes.float8_e5m2),
        np.array([["a\0", "é"]], object),
        [],
        [[ONE], [TWO, ONE]],
        [{"a": np.array(1.0)}],
        {7: np.array("x", object)},
        None,
    ],
    ids=repr,
)
def test_every_kind_of_value_survives_its_stored_encoding(value):
    assert repr(decode_value(encode_value(value))) == repr(value)
