import numpy as np
import pytest

from tests.runtime.inputs.made_up.trials import accepted, model, outputs, weights

STEP = """
    words = Gather(vocabulary, {ids})  places = Gather(positions, position_ids)  h = Add(words, places)
    heads = Reshape(h, split)  q = Transpose<perm = [0, 2, 1, 3]>(heads)
    present = Concat<axis = 2>({past}, q)
    keys = Transpose<perm = [0, 1, 3, 2]>(present)  scores = MatMul(q, keys)
    wide = Unsqueeze({mask}, middle)  seen = Cast<to = 1>(wide)  unseen = Sub(one, seen)
    bias = Mul(unseen, low)  masked = Add(scores, bias)  shares = Softmax(masked)
    y = MatMul(shares, present)
"""
STORED = {"split": [0, 0, 2, 4], "middle": [1, 2], "one": 1.0, "low": -1e9}


def decoder(total="total", *, ids="input_ids", past="past_key", mask="attention_mask"):
    proto = model(
        f"(int64[batch,n] {ids}, int64[batch,m] {mask}, int64[batch,n] position_ids, "
        f"float[batch,2,past,4] {past}) => (float[] y, float[] present) "
        f"{{ {STEP.format(ids=ids, past=past, mask=mask)} }}",
        vocabulary=weights(30, 8),
        positions=weights(64, 8),
        **STORED,
    )
    proto.graph.input[1].type.tensor_type.shape.dim[1].dim_param = total
    return proto


@pytest.mark.parametrize("total", ["total", "past + n", "past + 1", "n", ""])
def test_the_mask_covers_past_and_current_tokens_however_its_length_is_declared(total):
    inputs = accepted(decoder(total))
    (batch, current), past = inputs["input_ids"].shape, inputs["past_key"].shape[2]
    assert min(batch, current, past) > 1
    assert inputs["attention_mask"].tolist() == [[1] * (past + current)] * batch
    assert inputs["position_ids"].tolist() == [list(range(past, past + current))] * batch


def test_the_graph_alone_tells_the_masks_length():
    inputs = accepted(decoder(ids="a", past="b", mask="c"))
    assert inputs["c"].shape[1] == inputs["a"].shape[1] + inputs["b"].shape[2]


@pytest.mark.parametrize(("bound", "length"), [({"past": 0, "n": 3}, 3), ({"past": 9, "n": 1}, 10)])
def test_the_mask_follows_the_lengths_in_the_settings(bound, length):
    assert accepted(decoder(), dimensions=bound)["attention_mask"].shape[1] == length


def test_the_cache_and_every_table_make_a_difference():
    proto = decoder()
    inputs = accepted(proto)
    usual = outputs(proto, inputs)["y"]
    for name in inputs:
        changed = inputs | {name: np.zeros_like(inputs[name])}
        assert np.abs(outputs(proto, changed)["y"] - usual).max() > 0.01, name


def test_names_tell_the_masks_length_where_the_graph_hides_it():
    text = """(int64[batch,n] input_ids, int64[batch,m] attention_mask, float[batch,2,p,4] past_key)
        => (int64[] y) { y = Abs(input_ids) }"""
    inputs = accepted(model(text))
    assert inputs["attention_mask"].shape[1] == inputs["input_ids"].shape[1] + inputs["past_key"].shape[2]


def test_a_merged_decoder_takes_its_first_step():
    text = """(float[batch,n] x, int64[batch,m] attention_mask, float[batch,p,1] past_key,
        bool[1] use_cache_branch) => (float[] y) {
        seen = Cast<to = 1>(attention_mask)
        y = If(use_cache_branch) <
            then_branch = later () => (float[] a) {
                old = Flatten(past_key)  both = Concat<axis = 1>(old, x)  a = Mul(both, seen)
            },
            else_branch = first () => (float[] b) { b = Mul(x, seen) }>
    }"""
    inputs = accepted(model(text))
    assert not inputs["use_cache_branch"].any()
    assert inputs["attention_mask"].shape == inputs["x"].shape


GROUPED = """y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
    q, k, v, past_key, past_value, last, total)"""
GROUPED_INPUTS = """float[batch,n,32] q, float[batch,n,16] k, float[batch,n,16] v,
    float[batch,1,p,16] past_key, float[batch,1,p,16] past_value"""


def test_fused_attention_gets_the_lengths_it_takes_as_inputs():
    inputs = accepted(
        model(f"({GROUPED_INPUTS}, int32[batch] last, int32 total) => (float[] y) {{ {GROUPED} }}")
    )
    total = inputs["q"].shape[1] + inputs["past_key"].shape[2]
    assert (inputs["total"], set(inputs["last"].flat)) == (total, {total - 1})


def test_fused_attention_gets_the_lengths_it_derives_from_a_mask():
    text = f"""({GROUPED_INPUTS}, int64[batch,m] attention_mask) => (float[] y) {{
        count = ReduceSum(attention_mask, second)  less = Sub(count, second)  last = Cast<to = 6>(less)
        s = Shape(attention_mask)  width = Gather(s, one)  total = Cast<to = 6>(width)
        {GROUPED}
    }}"""
    inputs = accepted(model(text, second=[1], one=1))
    assert inputs["attention_mask"].sum(axis=1).tolist() == [
        inputs["q"].shape[1] + inputs["past_key"].shape[2]
    ]


@pytest.mark.parametrize(
    ("kind", "node"),
    [
        ("int32[b,m]", "com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , c, , k, v)"),
        ("bool[n,m]", "Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x, c, k, v)"),
    ],
)
def test_a_fused_operators_mask_is_open_and_covers_its_cache(kind, node):
    text = f"""(float[b,n,8] x, float[b,2,p,4] k, float[b,2,r,4] v, {kind} c) => (float[] y) {{
        y, pk, pv = {node} }}"""
    inputs = accepted(model(text, opset=23))
    assert inputs["c"].all()
    assert inputs["c"].shape[1] == inputs["x"].shape[1] + inputs["k"].shape[2]
