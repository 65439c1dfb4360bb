"""Small models of the kinds that people export, and the edits that make each one faulty."""

import numpy as np

from tests.fleets import model

_RANDOM = np.random.default_rng(15)


def normal(*shape):
    return _RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


WEIGHTS = {
    "words": normal(2000, 8),
    "places": normal(64, 8),
    "wq": normal(8, 8) / 8,
    "wv": normal(8, 8),
    "kernel": normal(4, 3, 3, 3) / 4,
    "gain": normal(4) ** 2 + 1,
    "shift": normal(4),
    "head": normal(6, 5),
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "unit": np.float32(1),
    "nought": np.float32(0),
    "low": np.float32(-1e4),
    "half": np.float32(0.5),
    "six": np.float32(6),
    "yes": np.array(True),
}

ENCODER = """(int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)
    => (float[batch,sequence,8] hidden, float[batch,8] pooled) {
    length = Shape<start=1, end=2>(input_ids)
    p = Slice(places, zero, length, zero)
    w = Gather(words, input_ids)
    e = Add(w, p)
    m = Cast<to=1>(attention_mask)
    keys = Unsqueeze(m, one)
    off = Sub(unit, keys)
    bias = Mul(off, low)
    q = MatMul(e, wq)
    t = Transpose<perm=[0,2,1]>(e)
    scores = MatMul(q, t)
    masked = Add(scores, bias)
    a = Softmax<axis=-1>(masked)
    hidden = MatMul(a, e)
    real = Unsqueeze(m, two)
    kept = Mul(hidden, real)
    total = ReduceSum<keepdims=0>(kept, one)
    count = ReduceSum<keepdims=0>(real, one)
    pooled = Div(total, count)
}"""

_LAYER = """
    k{n} = Concat<axis=1>(past_{n}, h{n})
    t{n} = Transpose<perm=[0,2,1]>(k{n})
    q{n} = MatMul(h{n}, wq)
    s{n} = MatMul(q{n}, t{n})
    c{n} = Where(seen, s{n}, low)
    a{n} = Softmax<axis=-1>(c{n})
    h{next} = MatMul(a{n}, k{n})
    present_{n} = Identity(k{n})"""
DECODER = f"""(int64[batch,sequence] input_ids, float[batch,past,8] past_0, float[batch,past,8] past_1)
    => (float[batch,sequence,8] logits, float[batch,total,8] present_0, float[batch,total,8] present_1) {{
    before = Shape<start=1, end=2>(past_0)
    length = Shape<start=1, end=2>(input_ids)
    after = Add(before, length)
    p = Slice(places, before, after, zero)
    w = Gather(words, input_ids)
    h0 = Add(w, p)
    first = Squeeze(before) last = Squeeze(after) start = Squeeze(zero) step = Squeeze(one)
    queries = Range(first, last, step)
    all = Range(start, last, step)
    column = Unsqueeze(queries, one)
    seen = GreaterOrEqual(column, all)
    {_LAYER.format(n=0, next=1)}
    {_LAYER.format(n=1, next=2)}
    logits = MatMul(h2, wv)
}}"""

CNN = """(float[batch,3,height,width] image) => (float[batch,4,1,1] features) {
    c = Conv<pads=[1,1,1,1]>(image, kernel)
    n = BatchNormalization(c, gain, shift, shift, gain)
    r = Relu(n)
    features = GlobalAveragePool(r)
}"""

SWITCHED = """(float[2,6] x, int64[1] mode) => (float[2,6] y) {
    wanted = Constant<value = int64[1] {7}>()
    is_seven = Equal(mode, wanted)
    y = If(is_seven) <
        then_branch = seven () => (float[2,6] a) { a = Sin(x) },
        else_branch = other () => (float[2,6] b) { t = Tanh(x) b = Neg(t) }>
}"""

NESTED = """(float[2,6] x, bool[1] a, bool[1] b) => (float[2,6] y) {
    y = If(a) <
        then_branch = outer () => (float[2,6] p) {
            t = Sin(x) u = Cos(t) v = Neg(u) w = Exp(v) z = Neg(w) p = Neg(z) },
        else_branch = other () => (float[2,6] q) { q = If(b) <
            then_branch = inner () => (float[2,6] r) { r = Tanh(x) },
            else_branch = last () => (float[2,6] s) { s = Abs(x) }> }>
}"""

BY_LENGTH = """(float[batch,sequence] x) => (float[batch,sequence] y) {
    n = Shape<start=1>(x) most = Constant<value = int64[1] {40}>() is_most = Equal(n, most)
    y = If(is_most) <
        then_branch = whole () => (float[batch,sequence] a) { a = Sin(x) },
        else_branch = other () => (float[batch,sequence] b) { b = Tanh(x) }>
}"""

DETECTOR = """(float[12,6] queries) => (float[12,6] boxes, float[12] scores) {
    logits = MatMul(queries, head)
    best = ReduceMax<keepdims=0>(logits, one)
    rounded = Round(best)
    k = Constant<value = int64[1] {12}>()
    scores, places_ = TopK(rounded, k)
    boxes = Gather(queries, places_)
}"""
BACKWARDS = (
    "scores, places_ = TopK(rounded, k)\n    boxes = Gather(queries, places_)",
    """order = Constant<value = int64[12] {11,10,9,8,7,6,5,4,3,2,1,0}>()
    turned = Gather(rounded, order) rows = Gather(queries, order)
    scores, places_ = TopK(turned, k) boxes = Gather(rows, places_)""",
)

NO_MASK = ("Add(scores, bias)", "Identity(scores)"), ("Cast<to=1>(attention_mask)", "Cast<to=1>(ones)")
NO_MASK += (("length = ", "ones = Equal(input_ids, input_ids) length = "),)
OTHER_FILL = ("bias = Mul(off, low)", "lower = Mul(low, six) bias = Mul(off, lower)")
PADDING_ZEROED = (
    ("hidden = MatMul(a, e)", "raw = MatMul(a, e) shown = Unsqueeze(m, two) hidden = Mul(raw, shown)"),
)


def network(text, *edits, **weights):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    used = set(text.replace("(", " ").replace(")", " ").replace(",", " ").split())
    return model(text, **{name: value for name, value in (WEIGHTS | weights).items() if name in used})


def zeroed(name, rows):
    weight = WEIGHTS[name].copy()
    weight[rows] = 0
    return {name: weight}
