"""A change that only a probe shows is caught between two nights, by `compare`, and against a baseline."""

import numpy as np
import onnxruntime as ort
import pytest

import assay
from assay import ModelSettings, Settings
from tests.fleets import model, save
from tests.probes.networks import (
    BACKWARDS,
    BY_LENGTH,
    CNN,
    DECODER,
    DETECTOR,
    ENCODER,
    NESTED,
    NO_MASK,
    OTHER_FILL,
    PADDING_ZEROED,
    SWITCHED,
    WEIGHTS,
    ints,
    network,
    zeroed,
)

pytestmark = pytest.mark.usefixtures("in_process")

ONE = Settings(workers=1)
PIXELS = ("c = Conv<pads=[1,1,1,1]>(image", "centred = Sub(image, means) c = Conv<pads=[1,1,1,1]>(centred")
MEANS = {"means": np.float32([123.7, 116.8, 103.9]).reshape(3, 1, 1)}
NORMALIZED = (
    "(float[N,8] x) => (float[N,8] y) { h = MatMul(x, wq) y = LayerNormalization<epsilon=1e-12>(h, g) }"
)
GAINS = {"g": np.ones(8, np.float32)}
RARE = "(float[1,6] x) => (float[1,5] y) { h = MatMul(x, head) s = Add(h, far) y = Relu(s) }"
NOISY = "(float[N,6] x) => (float[N,6] y) { n = RandomNormalLike(x) y = Add(x, n) }"
DETOUR = ("n = RandomNormalLike(x)", "i = Neg(x) j = Neg(i) n = RandomNormalLike(j)")
UNMASKED = ("Add(scores, bias)", "Identity(scores)")
CUBE = (
    ("int64[batch,sequence] attention_mask", "int64[batch,1,sequence] attention_mask"),
    ("m = Cast<to=1>(attention_mask)", "flat = Squeeze(attention_mask, one) m = Cast<to=1>(flat)"),
)
TABLE = ("float[12] scores) {", "float[12] scores, float[12,5] table) { table = Identity(logits)")
SORTED = "(float[N,6] x) => (int64[N,1] y) { h = MatMul(x, head) s = Sigmoid(h) y = ArgMax<axis=1>(s) }"
FAR = {"far": np.float32(-1e3)}

FAULTS = {
    "mask": (
        network(ENCODER),
        network(ENCODER, ("Add(scores, bias)", "Identity(scores)")),
        "attention_mask hides",
    ),
    "positions": (network(ENCODER), network(ENCODER, **zeroed("places", slice(60, None))), "sequence=64"),
    "length": (
        network(ENCODER),
        network(ENCODER, ("Div(total, count)", "Div(total, n)"), n=np.float32(16)),
        "extent that the export fixed",
    ),
    "word": (network(ENCODER), network(ENCODER, **zeroed("words", 101)), "weight 'words'"),
    "word and rounding": (
        network(ENCODER),
        network(ENCODER, words=np.nextafter(zeroed("words", 101)["words"], np.float32(9))),
        "weight 'words'",
    ),
    "branch": (network(SWITCHED), network(SWITCHED, ("Sin", "Cos")), "mode=7"),
    "inner branch": (network(NESTED), network(NESTED, ("Abs", "Neg")), "a=0, b=0"),
    "branch by length": (network(BY_LENGTH), network(BY_LENGTH, ("Sin", "Cos")), "sequence=40"),
    "mask of three axes": (
        network(ENCODER, *CUBE),
        network(ENCODER, *CUBE, UNMASKED),
        "attention_mask hides",
    ),
    "a table beside detections": (
        network(DETECTOR, TABLE),
        network(
            DETECTOR,
            TABLE,
            ("table = Identity(logits)", "table = Gather(logits, turn)"),
            turn=np.arange(12)[::-1],
        ),
        "'table'",
    ),
    "clip": (network(CNN), network(CNN, ("Relu(n)", "Clip(n, nought, top)"), top=np.float32(20)), "times 64"),
    "epsilon": (
        network(NORMALIZED, **GAINS),
        network(NORMALIZED, ("1e-12", "1e-5"), **GAINS),
        "changed epsilon",
    ),
    "pixels": (
        network(CNN, PIXELS, **MEANS),
        network(
            CNN,
            (PIXELS[0], "top = Min(image, cap) " + PIXELS[1].replace("(image", "(top")),
            cap=np.float32(200),
            **MEANS,
        ),
        "from 0 to 255",
    ),
    "silent": (network(RARE, **FAR), network(RARE, ("Relu(s)", "Clip(s, nought, six)"), **FAR), "in blocks"),
    "beside noise": (network(NOISY), network(NOISY, DETOUR, ("Add(x, n)", "Sub(x, n)")), "differs from"),
    "boxes": (network(DETECTOR), network(DETECTOR, BACKWARDS, ("Gather(rows", "Gather(queries")), "'boxes'"),
}
HONEST = {
    "another score for the mask": (network(ENCODER), network(ENCODER, OTHER_FILL)),
    "hidden positions zeroed": (network(ENCODER), network(ENCODER, *PADDING_ZEROED)),
    "weights rounded": (
        network(ENCODER),
        network(ENCODER, words=np.nextafter(WEIGHTS["words"], np.float32(9))),
    ),
    "renamed inside": (network(DECODER), network(DECODER, ("h1", "middle"), ("seen", "causal"))),
    "a detour before a random node": (network(NOISY), network(NOISY, DETOUR)),
    "no sigmoid before ArgMax": (network(SORTED), network(SORTED, ("Sigmoid", "Identity"))),
    "ties in another order": (network(DETECTOR), network(DETECTOR, BACKWARDS)),
}
PAIRS = FAULTS | HONEST


@pytest.fixture(scope="module")
def second_night(tmp_path_factory):
    root = tmp_path_factory.mktemp("changes")
    for side in (0, 1):
        for name, pair in PAIRS.items():
            save(root / "fleet" / name, pair[side])
        run = assay.nightly(root / "fleet", root / "store", settings=ONE)
    return {one.model.partition("/")[0]: one.message for one in run.regressions}


@pytest.mark.parametrize("name", PAIRS)
def test_between_two_nights(second_night, name):
    assert FAULTS[name][2] in second_night[name] if name in FAULTS else name not in second_night


@pytest.mark.parametrize("name", PAIRS)
def test_by_compare(tmp_path, name):
    baseline, candidate = (save(tmp_path / str(side), PAIRS[name][side]) for side in (0, 1))
    compared = assay.compare(baseline, candidate)
    assert (compared.status, compared.warnings) == ("fail" if name in FAULTS else "pass", ()), (
        compared.message
    )
    assert name in HONEST or FAULTS[name][2] in compared.message


def test_a_limit_reaches_the_probes_in_a_night_and_in_its_report(tmp_path):
    traced = network("(float[2,6] x, int64[1] mode) => (float[2,6] y) { t = Tanh(x) y = Neg(t) }")
    pairs = {name: PAIRS[name] for name in ("mask", "hidden positions zeroed")}
    for name, pair in (pairs | {"traced": (network(SWITCHED), traced)}).items():
        save(tmp_path / "fleet" / name, pair[0])
        save(tmp_path / "fleet" / name, pair[1], name="model_opt.onnx")
    limits = Settings(workers=1, models={"*_opt.onnx": ModelSettings(fidelity="cosine >= 0.999")})
    assay.nightly(tmp_path / "fleet", tmp_path / "plain", settings=ONE)
    night = assay.nightly(tmp_path / "fleet", tmp_path / "limited", settings=limits)
    for run in (night, assay.make_report(tmp_path / "plain", limits=limits)):
        assert [one.model for one in run.models if one.status != "pass"] == [
            "mask/model_opt.onnx",
            "traced/model_opt.onnx",
        ]


def test_a_candidate_may_declare_fewer_extents_but_not_refuse_those_that_it_declares(tmp_path):
    baked = ("e = Add(w, p)", "v = Add(w, p) e = Reshape(v, baked)")
    baseline = save(tmp_path / "a", network(ENCODER))
    refusing = assay.compare(baseline, save(tmp_path / "b", network(ENCODER, baked, baked=ints(0, 16, 8))))
    assert (refusing.status, "the baseline runs on it" in refusing.message) == ("fail", True)
    fixed = assay.compare(baseline, save(tmp_path / "c", network(ENCODER, ("sequence", "16"))))
    assert (fixed.status, "declares fewer extents" in fixed.warnings[0]) == ("pass", True)
    unmasked = save(tmp_path / "d", network(ENCODER, ("sequence", "16"), UNMASKED))
    assert assay.compare(baseline, unmasked).status == "fail"


@pytest.mark.parametrize("publish_samples", [True, False])
def test_hidden_positions_of_a_sample_count_in_no_comparison(tmp_path, publish_samples):
    inputs = {
        "input_ids": ints([5, 9, 11, 0, 0], [7, 8, 3, 2, 1]),
        "attention_mask": ints([1, 1, 1, 0, 0], [1] * 5),
    }
    session = ort.InferenceSession(network(ENCODER).SerializeToString())
    settings = Settings(workers=1, publish_samples=publish_samples)
    for proto in HONEST["hidden positions zeroed"]:
        save(tmp_path / "fleet", proto, **inputs, hidden=session.run(["hidden"], inputs)[0])
        run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
        assert (run.models[0].status, run.models[0].compared) == ("pass", True), run.models[0].message


def test_a_history_without_probes_gains_them_and_keeps_them_while_they_are_off(tmp_path):
    def night(proto, probes):
        save(tmp_path / "fleet", proto)
        return assay.nightly(
            tmp_path / "fleet", tmp_path / "store", settings=Settings(workers=1, probes=probes)
        )

    healthy, faulty, _ = FAULTS["clip"]
    assert [one.name for one in night(healthy, False).models[0].examples] == ["made-up"]
    gained = night(healthy, True)
    assert (gained.exit_code, {one.probe for one in gained.models[0].examples}) == (
        0,
        {None, "extents", "magnitude"},
    )
    assert night(faulty, False).exit_code == 0
    assert [one.kind for one in night(faulty, True).regressions] == ["drift"]


def test_what_can_be_meant_warns_on_arrival_and_regresses_when_it_is_acquired(tmp_path):
    def night():
        return assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=ONE)

    # In training mode, a Dropout that next to never drops leaves every output as it was.
    training = network(CNN, ("Relu(n)", "Dropout(n, rare, yes)"), rare=np.float32(1e-12))
    save(tmp_path / "fleet/arrived", training)
    save(tmp_path / "fleet/acquired", network(CNN, ("Relu(n)", "Identity(n)")))
    assert night().exit_code == 0
    save(tmp_path / "fleet/acquired", training)
    ((model, message),) = ((one.model, one.message) for one in night().regressions)
    assert (model, "training mode" in message) == ("acquired/model.onnx", True)
    assay.accept(tmp_path / "store")
    assert night().exit_code == 0


def test_probes_are_the_same_every_night_and_a_private_sample_keeps_its_probes_private(tmp_path):
    save(tmp_path / "fleet", network(ENCODER), input_ids=ints([5, 9, 11]), attention_mask=ints([1, 1, 1]))
    settings = Settings(workers=1, publish_samples=False)
    first, second = (assay.nightly(tmp_path / "fleet", tmp_path / name, settings=settings) for name in "ab")
    examples = first.models[0].examples
    assert examples == second.models[0].examples
    assert {one.probe for one in examples} == {None, "extents", "padding"}
    assert all(value.private for one in examples for value in (*one.inputs.values(), *one.outputs.values()))
    save(tmp_path / "fleet", network(ENCODER, *NO_MASK))
    assert assay.nightly(tmp_path / "fleet", tmp_path / "a", settings=settings).exit_code == 1


def test_the_probes_of_a_small_model_do_not_let_it_be_solved(tmp_path):
    save(tmp_path / "fleet", network("(float[N,6] x) => (float[N,5] y) { y = MatMul(x, head) }"))
    examples = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=ONE).models[0].examples
    assert [one.name for one in examples if not one.outputs["y"].private] == ["made-up"]
    assert len(examples) > 3


def test_compare_fails_a_candidate_for_what_only_its_graph_shows(tmp_path):
    training = network(CNN, ("Relu(n)", "Dropout(n, half, yes)"))
    paths = save(tmp_path / "a", network(CNN, ("Relu(n)", "Identity(n)"))), save(tmp_path / "b", training)
    assert "training mode" in assay.compare(*paths).message


def test_a_private_probe_that_a_new_model_lacks_is_drift(tmp_path):
    settings = Settings(workers=1, publish_samples=False)
    for places in (WEIGHTS["places"], WEIGHTS["places"][:32]):
        save(tmp_path / "fleet", network(ENCODER, places=places))
        run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    assert "sequence=64" in run.regressions[0].message


def test_a_learned_threshold_stays_out_of_the_store(tmp_path):
    above = ("Equal(mode, wanted)", "Greater(mode, learned)")
    save(tmp_path / "fleet", network(SWITCHED, above, learned=ints(73125)))
    examples = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=ONE).models[0].examples
    branches = [one for one in examples if one.probe == "branch"]
    assert [(one.inputs["mode"].private, "7312" in one.name) for one in branches] == 2 * [(True, False)]


def test_ports_pair_by_their_words_and_then_by_their_shapes(tmp_path):
    outputs = "float[batch,sequence,8] hidden, float[batch,8] pooled"
    inputs = "int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask"
    turned = [(ports, ", ".join(ports.split(", ")[::-1])) for ports in (inputs, outputs)]
    renamed = [("input_ids", "serving_input_ids"), ("attention_mask", "serving_attention_mask")]
    candidate = network(ENCODER, *turned, *renamed, ("hidden", "out1"), ("pooled", "out0"))
    assert (
        assay.compare(save(tmp_path / "a", network(ENCODER)), save(tmp_path / "b", candidate)).status
        == "pass"
    )


def test_a_candidate_that_cannot_load_is_bad_under_a_limit_too(tmp_path):
    foreign = model("(float[N,3] x) => (float[N,3] y) { y = other.Thing(x) }", imports=', "other" : 1')
    compared = assay.compare(save(tmp_path / "a"), save(tmp_path / "b", foreign), limit="cosine >= 0.9")
    assert (compared.status, compared.is_bad) == ("unsupported", True)
