import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from assay.errors import InvalidModelError, RunError, UnsupportedModelError
from assay.formats.onnx_file import open_model
from assay.runtime.tracing.kernels import Kernels
from tests.fleets import model, save_with_data

X = np.array([1, -2, 3], np.float32)


def node(text):
    return onnx.parser.parse_node(text)


class Counting(Kernels):
    started = 0

    def start(self, model):
        self.started += 1
        return super().start(model)


def test_nodes_that_differ_in_names_and_extents_share_a_session():
    kernels = Counting(model())
    assert_array_equal(kernels.run(node("b = Relu(a)"), {"a": X})["b"], [1, 0, 3])
    assert_array_equal(kernels.run(node("d = Relu(c)"), {"c": X[:2]})["d"], [1, 0])
    assert kernels.started == 1
    assert kernels.run(node("b = Relu(a)"), {"a": X.astype(float)})["b"].dtype == float
    assert_array_equal(kernels.run(node("b = LeakyRelu<alpha=0.5>(a)"), {"a": X})["b"], [1, -1, 3])
    assert_array_equal(kernels.run(node("b = LeakyRelu<alpha=2.0>(a)"), {"a": X})["b"], [1, -4, 3])


def test_an_input_may_repeat_or_be_left_out():
    kernels, values = Kernels(model()), {"a": X, "top": np.array(2, np.float32)}
    assert_array_equal(kernels.run(node("b = Mul(a, a)"), values)["b"], [1, 4, 9])
    assert_array_equal(kernels.run(node("b = Clip(a, , top)"), values)["b"], [1, -2, 2])


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("value = int32[2] {1, 2}", np.array([1, 2], np.int32)),
        ("value_float = 0.5", np.array(0.5, np.float32)),
        ("value_ints = [3, 4]", np.array([3, 4], np.int64)),
        ('value_string = "a"', np.array("a", object)),
        ('value_strings = ["a", "b"]', np.array(["a", "b"], object)),
    ],
)
def test_each_form_of_constant_is_read(attribute, expected):
    result = Kernels(model()).run(node(f"c = Constant<{attribute}>()"), {})["c"]
    assert_array_equal(result, expected, strict=True)


def test_control_flow_and_functions_run_whole_with_their_external_data(tmp_path):
    proto = model(
        """(bool c, float[3] x) => (float[3] y) {
            y = If(c) <then_branch = t () => (float[3] a) { s = own.Twice(x)  a = Add(s, w) },
                       else_branch = e () => (float[3] b) { b = Neg(x) }>
        }
        <domain: "own", opset_import: ["" : 21]> Twice (p) => (q) { q = Add(p, p) }""",
        imports=', "own" : 1',
    )
    proto.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    save_with_data(tmp_path, proto)
    opened = open_model(tmp_path / "model.onnx")
    results = Kernels(opened).run(opened.proto.graph.node[0], {"c": np.array(True), "x": X})
    assert_array_equal(results["y"], [3, -6, 9])


def test_an_empty_sequence_keeps_its_element_type():
    kernels, values = Kernels(model()), {"n": np.array([7])}
    for text in ("e = SequenceEmpty<dtype=7>()", "f = Identity(e)", "s = SequenceInsert(f, n)"):
        values |= kernels.run(node(text), values)
    assert values["s"] == [7]


def test_random_nodes_differ_from_each_other_and_repeat_after_reseeding():
    kernels = Kernels(model())

    def draw():
        return [kernels.run(node(f"{y} = RandomNormalLike(a)"), {"a": X})[y].tolist() for y in "pqp"]

    first = draw()
    kernels.reseed()
    assert draw() == first
    assert len(set(map(tuple, first))) == 3


def test_errors_name_the_node_and_can_withhold_values():
    kernels, values = Kernels(model(imports=', "own" : 1')), {"a": X, "i": np.array(4321)}
    with pytest.raises(RunError, match=r"Gather node 'Gather\(b\)'.*4321"):
        kernels.run(node("b = Gather(a, i)"), values)
    with pytest.raises(RunError, match="withheld") as caught:
        kernels.run(node("b = Gather(a, i)"), values, private=True)
    assert "4321" not in str(caught.value)
    with pytest.raises(UnsupportedModelError, match=r"own\.Fancy node"):
        kernels.run(node("b = own.Fancy(a)"), values)
    with pytest.raises(InvalidModelError, match="reads 'z'"):
        kernels.run(node("b = Neg(z)"), values)
