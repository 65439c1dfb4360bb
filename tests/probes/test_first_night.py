"""What a model shows of itself, with no reference and no history."""

import numpy as np
import onnxruntime as ort
import pytest

import assay
from assay import ModelSettings, Settings
from tests.fleets import X, save
from tests.probes.networks import CNN, DECODER, ENCODER, NO_MASK, SWITCHED, WEIGHTS, ints, network

pytestmark = pytest.mark.usefixtures("in_process")

WITH_NAN = WEIGHTS["words"].copy()
WITH_NAN[1999, 3] = -np.nan
LENGTHS = """(float[batch,time,6] frames, int64[batch] lengths) => (float[batch,6] total) {
    n = Shape<start=1, end=2>(frames) last = Squeeze(n) first = Squeeze(zero) step = Squeeze(one)
    times = Range(first, last, step) column = Unsqueeze(lengths, one) real = Less(times, column)
    weights = Cast<to=1>(real) each = Unsqueeze(weights, two) kept = Mul(frames, each)
    total = ReduceSum<keepdims=0>(kept, one)
}"""
QUANTIZED = """(float[1,3,8,8] x) => (float[1,4,6,6] y) {
    c = Conv(x, kernel)
    q = QuantizeLinear(c, first, middle) d = DequantizeLinear(q, first, middle)
    r = QuantizeLinear(d, second, middle) e = DequantizeLinear(r, second, middle)
    y = Tanh(e)
}"""
ADDED = """(float[batch,time,6] x, float[batch,time] attention_mask) => (float[batch,time,6] y) {
    t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) m = Unsqueeze(attention_mask, one) b = Add(s, m)
    a = Softmax<axis=-1>(b) y = MatMul(a, x)
}"""
STEPS = {"second": np.float32(0.02), "middle": np.uint8(128)}

HEALTHY = {
    "encoder": network(ENCODER),
    "first position pooled": network(
        ENCODER, ("Div(total, count)", "Gather<axis=1>(hidden, first)"), first=np.int64(0)
    ),
    "as many features as positions": network(ENCODER, ("batch", "2"), ("sequence", "8")),
    "a sequence of rows": network("(seq(float[N]) x) => (float[M] y) { y = ConcatFromSequence<axis=0>(x) }"),
    "an added mask": network(ADDED),
    "a row of NaN as a filler": network(
        "(float[N,3] x) => (bool[N,3] y) { p = Less(x, half) g = Unsqueeze(gap, zero) "
        "f = Where(p, x, g) y = IsNaN(f) }",
        gap=np.full(3, np.nan, np.float32),
    ),
    "decoder": network(DECODER),
    "cnn": network(CNN),
    "switched": network(SWITCHED),
    "lengths": network(LENGTHS),
    "quantized": network(QUANTIZED, first=np.float32(0.02), **STEPS),
    "NaN as a filler": network(
        "(float[N,3] x) => (bool[N,3] y) { p = Less(x, half) f = Where(p, x, gap) y = IsNaN(f) }",
        gap=np.float32("nan"),
    ),
}
FAULTY = {
    "mask ignored": (network(ENCODER, *NO_MASK), "fail", "'attention_mask' has no effect"),
    "mask times infinity": (
        network(ENCODER, ("Mul(off, low)", "Div(off, keys)")),
        "fail",
        "Look for an infinity",
    ),
    "mean over padding": (network(ENCODER, ("Mul(hidden, real)", "Identity(hidden)")), "pass", "a mean"),
    "mean by the padded length": (
        network(ENCODER, ("ReduceSum<keepdims=0>(real, one)", "Cast<to=1>(length)")),
        "pass",
        "Padding on the right",
    ),
    "lengths unused": (
        network(LENGTHS, ("Mul(frames, each)", "Identity(frames)")),
        "fail",
        "'lengths' has no",
    ),
    "NaN in a rare row": (network(ENCODER, words=WITH_NAN), "fail", "The weight 'words'"),
    "length baked": (
        network(ENCODER, ("e = Add(w, p)", "v = Add(w, p) e = Reshape(v, baked)"), baked=ints(0, 10, 8)),
        "pass",
        "'sequence' is declared open, and the model runs only when it is 10",
    ),
    "batch baked": (
        network(
            CNN,
            ("features = GlobalAveragePool(r)", "g = GlobalAveragePool(r) features = Reshape(g, s)"),
            s=ints(1, 4, 1, 1),
        ),
        "pass",
        "'batch' is declared open",
    ),
    "softmax over the batch": (
        network(CNN, ("Relu(n)", "Softmax<axis=0>(n)")),
        "pass",
        "alone than in a batch",
    ),
    "BatchNormalization training": (
        network(CNN, ("n = BatchNormalization(", "n, mean, var = BatchNormalization<training_mode=1>(")),
        "pass",
        "is in training mode",
    ),
    "Dropout training": (
        network(CNN, ("Relu(n)", "Dropout(n, half, yes)")),
        "pass",
        "drops values at random",
    ),
    "positions restart": (
        network(DECODER, ("Slice(places, before, after", "Slice(places, zero, length")),
        "fail",
        "with the cache than without",
    ),
    "causal mask lost": (
        network(DECODER, ("GreaterOrEqual(column, all)", "GreaterOrEqual(last, all)")),
        "pass",
        "depends on later tokens",
    ),
    "quantizers merged": (network(QUANTIZED, first=np.float32(0.7), **STEPS), "pass", "optimizer off"),
    "dead": (network(CNN, ("Relu(n)", "Mul(n, nought)")), "pass", "empty or constant"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_passes_in_silence(tmp_path, name):
    run = assay.run(save(tmp_path, HEALTHY[name]))
    assert (run.status, run.warnings, run.compared) == ("pass", (), False)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_and_only_what_cannot_be_meant_fails(tmp_path, name):
    proto, status, words = FAULTY[name]
    run = assay.run(save(tmp_path, proto))
    assert run.status == status, run.message
    assert words in (run.message if status == "fail" else " ".join(run.warnings))


@pytest.mark.parametrize(
    ("name", "checks"),
    [
        (
            "encoder",
            {"a row alone", "other padding on the right", "other padding on the left", "less padding"},
        ),
        ("decoder", {"a row alone", "cache"}),
    ],
)
def test_each_invariance_that_held_has_a_row(tmp_path, name, checks):
    rows = assay.run(save(tmp_path, HEALTHY[name])).metrics
    assert {row.example for row in rows if row.comparison == "invariance" and row.passed} == {
        f"invariance({check})" for check in (*checks, "optimizer off")
    }


def test_a_sample_of_one_short_row_excuses_nothing(tmp_path):
    path = save(
        tmp_path, FAULTY["mask ignored"][0], input_ids=ints([5, 9, 11]), attention_mask=ints([1, 1, 1])
    )
    assert assay.run(path).status == "fail"


@pytest.mark.parametrize(
    "settings", [Settings(probes=False), Settings(models={"*": ModelSettings(probes=False)})]
)
def test_without_probes_there_is_no_invariance(tmp_path, settings):
    run = assay.run(save(tmp_path, FAULTY["mask ignored"][0]), settings=settings)
    assert (run.status, run.metrics) == ("pass", ())


def test_nan_from_weights_fails_even_without_probes(tmp_path):
    path = save(
        tmp_path, network(CNN, kernel=np.full((4, 3, 3, 3), np.nan, np.float32), gain=WEIGHTS["gain"])
    )
    assert assay.run(path).status == "fail"
    path = save(tmp_path, network(ENCODER, wq=np.full((8, 8), np.nan, np.float32)))
    assert assay.run(path, settings=Settings(probes=False)).status == "fail"


def test_a_mask_whose_name_misleads_hides_no_real_position_from_its_references(tmp_path):
    text = """(float[batch,time,6] x, int32[batch,time] padding_mask) => (float[batch,time,6] y) {
        m = Cast<to=1>(padding_mask) each = Unsqueeze(m, two) y = Mul(x, each) }"""
    mask, x = np.int32([[1, 1, 1, 0, 0]]), np.ones((1, 5, 6), np.float32)
    assert (
        assay.run(save(tmp_path, network(text), x=x, padding_mask=mask, y=mask[..., None] * x * 9)).status
        == "fail"
    )


def test_as_many_classes_as_fixed_positions_are_all_held_to_their_references(tmp_path):
    proto = network(ENCODER, ("batch", "1"), ("sequence", "8"))
    inputs = {"input_ids": ints(range(8)), "attention_mask": ints([1] * 4 + [0] * 4)}
    (pooled,) = ort.InferenceSession(proto.SerializeToString()).run(["pooled"], inputs)
    pooled[0, 4:] += 100
    assert assay.run(save(tmp_path, proto, **inputs, pooled=pooled)).status == "fail"


def test_the_rows_that_grow_from_one_row_of_tokens_differ(tmp_path):
    text = """(int64[batch,3] ids) => (float[batch,3,8] y) {
        w = Gather(words, ids) mean = ReduceMean(w, zero) y = Add(w, mean) }"""
    assert (
        "alone than in a batch" in assay.run(save(tmp_path, network(text), ids=ints([4, 5, 6]))).warnings[0]
    )


def test_slight_randomness_excuses_no_great_miss(tmp_path):
    text = "(float[N,3] x) => (float[N,3] y) { n = RandomNormalLike<scale=0.01>(x) y = Add(x, n) }"
    statuses = [assay.run(save(tmp_path, network(text), x=X, y=X + miss)).status for miss in (0, 10)]
    assert statuses == ["inconclusive", "fail"]
