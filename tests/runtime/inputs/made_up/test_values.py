import numpy as np
import pytest

from tests.runtime.inputs.made_up.trials import TREE, accepted, model, outputs, weights


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("y = Gather(table, ids)", 0, 4),
        ("y = Gather<axis = 1>(table, ids)", 0, 2),
        ("a = Cast<to = 6>(ids) b = Transpose(a) y = Gather(table, b)", 0, 4),
        ("a = Add(ids, two) y = Gather(table, a)", 0, 2),
        ("a = Sub(ids, two) y = Gather(table, a)", 2, 6),
        ("a = Mul(ids, two) y = Gather(table, a)", 0, 2),
        ("y = Gather(table, ids) z = Gather<axis = 1>(table, ids)", 0, 2),
        ("t = Transpose(table) y = Gather(t, ids)", 0, 2),
        ("y = OneHot(ids, two, pair)", 0, 1),
        (
            "c = Constant<value = bool {1}>() y = If(c) <"
            "then_branch = a () => (float[] p) { p = Gather(table, ids) },"
            "else_branch = b () => (float[] q) { q = Gather<axis = 1>(table, ids) }>",
            0,
            2,
        ),
    ],
)
def test_indices_cover_the_tables_they_index_and_no_more(body, low, high):
    text = f"(int64[8,n] ids) => (float[] y) {{ {body} }}"
    ids = accepted(model(text, table=weights(5, 3), two=2, pair=weights(2)))["ids"]
    assert set(ids.flat) == set(range(low, high + 1))


def test_indices_are_followed_into_local_functions():
    text = """(int64[b,n] ids) => (float[] y) { y = local.Embed<along = 1>(table, ids) }
    <domain: "local", opset_import: ["" : 21]>
    Embed <along> (t, i) => (o) { o = Gather<axis: int = @along>(t, i) }"""
    assert set(accepted(model(text, table=weights(50, 3)))["ids"].flat) == {0, 1, 2}


def test_each_column_of_a_table_of_features_gets_its_own_bound():
    text = """(int64[64,2] x) => (float[] y, float[] z) {
        user = Gather<axis = 1>(x, zero)  y = Gather(users, user)
        item = Gather<axis = 1>(x, one)   z = Gather(items, item)
    }"""
    x = accepted(model(text, zero=0, one=1, users=weights(2, 4), items=weights(7, 4)))["x"]
    assert x.max(axis=0).tolist() == [1, 6]


def test_a_scatter_writes_no_cell_twice():
    text = "(float[3,4] x, int64[12,2] at, float[12] new) => (float[] y) { y = ScatterND(x, at, new) }"
    assert len(np.unique(accepted(model(text))["at"], axis=0)) == 12


@pytest.mark.parametrize(
    ("kind", "body", "open_value"),
    [
        ("int64", "f = Cast<to = 1>(m) g = Sub(one, f) h = Mul(g, low) s = Add(x, h)", 1),
        ("float", "g = Sub(one, m) h = Mul(g, low) s = Add(x, h)", 1),
        ("int64", "f = Cast<to = 1>(m) h = Mul(f, low) s = Add(x, h)", 0),
        ("bool", "s = Where(m, x, low)", 1),
        ("bool", "s = Where(m, low, x)", 0),
        ("int64", "e = Equal(m, zero) s = Where(e, low, x)", 1),
    ],
)
def test_a_mask_hides_nothing_whatever_its_name(kind, body, open_value):
    text = f"(float[b,n] x, {kind}[b,n] m) => (float[] y) {{ {body} y = Softmax(s) }}"
    assert (accepted(model(text, one=1.0, low=-1e4, zero=0))["m"] == open_value).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("attention_mask", [1] * 16),
        ("attentionMask", [1] * 16),
        ("key_padding_mask", [0] * 16),
        ("position_ids", list(range(16))),
    ],
)
def test_a_conventional_name_decides_where_the_graph_does_not(name, expected):
    inputs = accepted(model(f"(int64[batch,n] {name}) => (int64[] y) {{ y = Abs({name}) }}"))
    assert inputs[name].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("text", "axis"),
    [
        ("(float[t,b,3] x, int32[b] n) => (float[] y) { y = RNN<hidden_size = 2>(x, w, r, , n) }", 0),
        (
            "(float[b,t] x, int64[b] n) => (float[] y) "
            "{ y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, n) }",
            1,
        ),
        (
            """(float[b,t] x, int64[b,1] n) => (float[] y) {
                s = Shape(x)  end = Gather(s, one)  steps = Range(zero, end, one)
                inside = Less(steps, n)  f = Cast<to = 1>(inside)  y = Mul(x, f)
            }""",
            1,
        ),
        (
            """(float[b,t] x, int64[b] n) => (float[] y) {
                end = ReduceMax<keepdims = 0>(n)  steps = Range(zero, end, one)
                f = Cast<to = 1>(steps)  y = Mul(x, f)
            }""",
            1,
        ),
    ],
)
def test_a_length_matches_the_axis_it_describes(text, axis):
    inputs = accepted(model(text, w=weights(1, 2, 3), r=weights(1, 2, 2), zero=0, one=1))
    assert set(inputs["n"].flat) == {inputs["x"].shape[axis]} != {1}


def test_a_length_is_also_known_by_its_name():
    text = "(float[batch,80,time] audio, int64[batch] audio_lengths) => (float[] y) { y = Abs(audio) }"
    inputs = accepted(model(text))
    assert set(inputs["audio_lengths"].flat) == {inputs["audio"].shape[2]}


@pytest.mark.parametrize(
    "body",
    [
        "y = Log(x)",
        "y = Sqrt(x)",
        "y = Acosh(x)",
        "y = Pow(x, half)",
        "a = Sub(x, five) y = Log(a)",
        "a = Neg(x) y = Sqrt(a)",
        "a = Mul(x, five) y = Asin(a)",
        "a = ReduceMean<keepdims = 0>(x) y = Log(a)",
        "a = Log(x) b = Acos(x) y = Add(a, b)",
    ],
)
def test_numbers_vary_within_the_domain_of_what_reads_them(body):
    x = accepted(model(f"(float[200] x) => (float[] y) {{ {body} }}", half=0.5, five=5.0))["x"]
    assert len(set(x.flat)) > 190


def test_an_integer_divisor_is_never_zero():
    assert accepted(model("(int32[200] a, int32[200] b) => (int32[] y) { y = Div(a, b) }"))["b"].all()


def test_an_image_that_the_graph_divides_by_255_holds_pixels():
    x = accepted(model("(float[1,3,8,8] x) => (float[] y) { y = Div(x, full) }", full=255.0))["x"]
    assert 0 <= x.min() < 10
    assert 245 < x.max() <= 255


@pytest.mark.parametrize("kind", ["float", "int64"])
def test_features_fall_on_both_sides_of_a_trees_split(kind):
    proto = model(f"({kind}[32,2] x) => (float[] y) {{ f = Cast<to = 1>(x) y = {TREE}(f) }}")
    assert set(outputs(proto, accepted(proto))["y"].flat) == {1, 2}


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[1] k", "y, i = TopK(x, k)"),
        ("int64[2] s", "y = Reshape(x, s)"),
        ("int64[3] s", "y = Expand(x, s)"),
        ("int64[n] s", "y = Tile(x, s)"),
        ("int64[n] s", "y = Pad(x, s)"),
        ("int64[2] s", "y, z = Split(x, s)"),
        ("int64[1] a, int64[1] b, int64[1] c, int64[1] d", "y = Slice(x, a, b, c, d)"),
        ("int64[2] axes", "y = ReduceSum(x, axes)"),
        ("int64[1] axes", "y = Squeeze(x, axes)"),
        ("int64 axis", "y = CumSum(x, axis)"),
        ("float[3] scales", "y = Resize(x, , scales)"),
        ("float a, float b, float c", "y = Range(a, b, c)"),
    ],
)
def test_inputs_that_steer_a_node_get_values_it_accepts(inputs, body):
    assert accepted(model(f"(float[5,1,2] x, {inputs}) => (float[] y) {{ {body} }}"))


@pytest.mark.parametrize(("busy", "idle", "expected"), [("then", "else", True), ("else", "then", False)])
def test_a_switch_takes_the_branch_with_more_work(busy, idle, expected):
    text = f"""(bool c, float[2] x) => (float[] y) {{ y = If(c) <
        {busy}_branch = a () => (float[] p) {{ o = Abs(x) p = Exp(o) }},
        {idle}_branch = b () => (float[] q) {{ q = Identity(x) }}> }}"""
    assert accepted(model(text))["c"] == expected
