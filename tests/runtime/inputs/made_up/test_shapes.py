import numpy as np
import pytest

from tests.runtime.inputs.made_up.trials import accepted, made_up, model, shapes, weights


def test_open_dimensions_are_above_one_and_differ_by_name():
    text = "(float[batch,rows,columns] x, float[batch,rows,1] z) => (float[] y) { y = Add(x, z) }"
    made = shapes(accepted(model(text)))
    assert len({1, *made["x"]}) == 4
    assert made["z"] == (*made["x"][:2], 1)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[a,b] x, float[c,d] z", "y = MatMul(x, z)"),
        ("float[a,b] x, float[c,d] z", "y = Add(x, z)"),
        ("float[?,?] x, float[?,?] z", "t = Transpose(z) y = Add(x, t)"),
        ("float[a,b] x, float[c,d] z", "y = Concat<axis = 1>(x, z)"),
        ("float[a,b] x, float[c,d] z", "t = Concat<axis = 1>(x, x) y = Mul(t, z)"),
        ("float[a,b] x, float[c,d] z", 'y = Einsum<equation = "ij,kj->ik">(x, z)'),
        ("float[a,b] x, float[c,d] z", "s = Shape(z) y = Reshape(x, s)"),
        ("float[a,b] x", "y = MatMul(x, matrix)"),
        ("float[a,b] x", "y = Gemm<transB = 1>(x, matrix)"),
        ("float[a,b] x", "y = Reshape(x, sevens)"),
        ("float[a,b] x", "y = Gather<axis = 1>(x, far)"),
        ("float[a,b] x", "y = Slice(x, far, end)"),
        ("float[a,b] x", "y, i = TopK(x, far)"),
        ("float[n,n] x, float[n] z", "t = Concat<axis = 1>(x, x) y = Add(t, z)"),
    ],
)
def test_dimensions_that_the_graph_relates_fit_each_other(inputs, body):
    stored = {"matrix": weights(11, 13), "sevens": [-1, 7], "far": [99], "end": [2**62]}
    made = shapes(accepted(model(f"({inputs}) => (float[] y) {{ {body} }}", **stored)))
    assert min(min(shape) for shape in made.values()) > 1


def test_a_name_that_spells_a_formula_is_obeyed():
    proto = model("(float[n] x, float[m] z) => (float[] y) { y = Concat<axis = 0>(x, z) }")
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n + 3"
    made = shapes(accepted(proto))
    assert made["z"][0] == 2 * made["x"][0] + 3


@pytest.mark.parametrize("stride", [2, 7, 48, 128])
def test_an_image_divides_by_the_stride_of_a_skip_connection(stride):
    text = f"""(float[batch,c,height,width] x) => (float[] y) {{
        down = Conv<strides = [{stride}, {stride}]>(x, kernel)
        up = ConvTranspose<strides = [{stride}, {stride}]>(down, kernel)
        y = Concat<axis = 1>(x, up)
    }}"""
    _, channels, height, width = accepted(model(text, kernel=weights(1, 3, stride, stride)))["x"].shape
    assert (channels, height % stride, width % stride) == (3, 0, 0)
    assert min(height, width) > stride


def test_an_image_divides_into_windows_that_the_graph_computes_from_its_shape():
    text = """(float[1,h,w] x) => (float[] y) {
        hs = Shape<start = 1, end = 2>(x)  rows = Div(hs, window)
        ws = Shape<start = 2>(x)           columns = Div(ws, window)
        target = Concat<axis = 0>(rows, window, columns, window)
        y = Reshape(x, target)
    }"""
    _, height, width = accepted(model(text, window=[14]))["x"].shape
    assert (height % 14, width % 14) == (0, 0)


def test_an_image_has_the_size_that_a_later_dense_layer_was_trained_for():
    text = """(float[n,1,h,w] x) => (float[] y) {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  f = Flatten(p)  y = MatMul(f, dense)
    }"""
    assert accepted(model(text, dense=weights(196, 2)))["x"].shape[2:] in {(28, 28), (29, 29)}


def test_audio_is_long_enough_for_several_frames():
    text = "(float[batch,1,samples] x) => (float[] y) { y = Conv<strides = [320]>(x, kernel) }"
    assert 400 + 320 <= accepted(model(text, kernel=weights(2, 1, 400)))["x"].shape[2] < 16_000


def test_a_sequence_is_no_longer_than_its_table_of_positions():
    text = """(float[batch,tokens,4] x) => (float[] y) {
        s = Shape(x)  n = Gather(s, one)  at = Range(zero, n, one)  p = Gather(table, at)  y = Add(x, p)
    }"""
    assert 1 < accepted(model(text, zero=0, one=1, table=weights(6, 4)))["x"].shape[1] <= 6


@pytest.mark.parametrize(
    ("body", "rank"),
    [("y = Conv(x, kernel)", 4), ("r = Relu(x) y = Transpose<perm = [2, 0, 1]>(r)", 3), ("y = Abs(x)", 2)],
)
def test_an_input_without_a_shape_gets_the_rank_its_readers_need(body, rank):
    proto = model(f"(float[] x) => (float[] y) {{ {body} }}", kernel=weights(2, 5, 3, 3))
    assert accepted(proto)["x"].ndim == rank


def test_negative_and_placeholder_dimensions_are_open_and_unrelated():
    proto = model("(float[a,b,c,0] x) => (float[] y) { y = Abs(x) }")
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_value, dims[1].dim_param, dims[2].dim_param = -1, "?", "?"
    *open_extents, empty = made_up(proto)["x"].shape
    assert (len({1, *open_extents}), empty) == (4, 0)


def test_unsorted_nodes_give_the_same_inputs():
    text = "(float[a,b] x) => (float[] y) {{ {} {} }}"
    nodes = "r = Relu(x)", "y = MatMul(r, w)"
    one, other = (accepted(model(text.format(*order), w=weights(11, 2))) for order in (nodes, nodes[::-1]))
    np.testing.assert_array_equal(one["x"], other["x"])


def test_extents_stay_modest_when_nothing_can_satisfy_the_graph():
    text = "(float[a,b] x) => (float[] y, float[] z) { y = MatMul(x, three) z = MatMul(x, five) }"
    assert made_up(model(text, three=weights(3, 2), five=weights(5, 2)))["x"].shape[1] in (3, 5)
