import numpy as np
import pytest
from onnx import TensorProto, helper

from assay.errors import MissingValueError
from tests.runtime.inputs.made_up.trials import accepted, made_up, model, outputs, weights

ELEMENTS = [name for name, number in TensorProto.DataType.items() if number]
NOT_IN_THE_RUNTIME = ("COMPLEX", "FLOAT4", "FLOAT6")


def passing_on(element):
    proto = model("(float[64] x) => (string[64] y) { y = Cast<to = 8>(x) }", opset=25)
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.DataType.Value(element)
    return proto


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_element_type_gets_varied_finite_values(element):
    x = made_up(passing_on(element))["x"]
    assert x.dtype == helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(element))
    assert len(set(x.tolist())) > 1
    assert element == "STRING" or np.isfinite(np.array(x.tolist(), complex)).all()


@pytest.mark.parametrize("element", [name for name in ELEMENTS if not name.startswith(NOT_IN_THE_RUNTIME)])
def test_the_runtime_takes_every_element_type_it_knows(element):
    proto = passing_on(element)
    assert len(set(outputs(proto, made_up(proto))["y"].flat)) > 1


def test_strings_that_the_graph_parses_are_numbers():
    assert accepted(model("(string[n] x) => (float[] y) { y = Cast<to = 1>(x) }"))["x"][0].isdigit()


def test_strings_that_the_graph_splits_hold_its_delimiter():
    text = '(string[n] x) => (string[] y, int64[] n) { y, n = StringSplit<delimiter = ";">(x) }'
    assert all(";" in entry for entry in accepted(model(text))["x"])


@pytest.mark.parametrize(("kind", "keys"), [("string", '["red", "green"]'), ("int64", "[404, 500]")])
def test_categories_are_those_that_the_model_knows(kind, keys):
    proto = model(f"""({kind}[32] x) => (int64[] y) {{
        y = ai.onnx.ml.LabelEncoder<keys_{kind}s = {keys}, values_int64s = [1, 2]>(x) }}""")
    assert set(outputs(proto, accepted(proto))["y"].flat) == {1, 2}


@pytest.mark.parametrize(("kind", "keys"), [("string", '["age", "height"]'), ("int64", "[404, 500]")])
def test_a_map_has_the_keys_that_the_model_knows(kind, keys):
    proto = model(f"""(map({kind}, float) x) => (float[] y) {{
        y = ai.onnx.ml.DictVectorizer<{kind}_vocabulary = {keys}>(x) }}""")
    assert outputs(proto, accepted(proto))["y"].all()


def test_the_members_of_a_sequence_differ_and_share_a_shape():
    text = "(seq(float[n,2]) x) => (float[] y) { y = ConcatFromSequence<axis = 0, new_axis = 1>(x) }"
    first, second, _ = accepted(model(text))["x"]
    assert (first != second).all()


@pytest.mark.parametrize("position", [6, -7])
def test_a_sequence_reaches_the_position_that_is_read(position):
    text = "(seq(float[a,b]) x) => (float[] y) { m = SequenceAt(x, at) y = MatMul(m, w) }"
    assert len(accepted(model(text, at=position, w=weights(11, 2)))["x"]) == 7


@pytest.mark.parametrize(
    "text",
    [
        "(optional(int64[n]) x) => (float[] y) { i = OptionalGetElement(x) y = Gather(w, i) }",
        "(optional(seq(float[2])) x, int64 i) => (float[] y) "
        "{ s = OptionalGetElement(x) y = SequenceAt(s, i) }",
    ],
)
def test_an_optional_is_filled(text):
    assert accepted(model(text, w=weights(2, 2)))["x"] is not None


def test_an_input_with_an_initializer_is_left_to_it():
    proto = model("(float[2] x, float[2] w) => (float[] y) { y = Add(x, w) }", w=weights(2))
    assert list(accepted(proto)) == ["x"]


def test_a_type_that_cannot_be_made_asks_for_samples():
    with pytest.raises(MissingValueError, match=r"'x', of type sparse_tensor.*samples"):
        made_up(model("(sparse_tensor(float[2]) x) => (float[] y) { y = Identity(x) }"))


@pytest.mark.parametrize(
    "kind", ["float[100000,100000]", "string[4096,4096]", "float[0,4611686018427387904]"]
)
def test_inputs_beyond_the_size_limit_are_refused_before_they_are_made(kind):
    with pytest.raises(MissingValueError, match="limit is 1 GiB"):
        made_up(model(f"({kind} x) => (float[] y) {{ y = Identity(x) }}"))
