"""One table of model pairs, and one verdict for each, whichever route brings the two together."""

from dataclasses import replace

import numpy as np
import pytest

import assay
from assay import ModelSettings, Settings, TargetSettings
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.parent import Sandbox
from tests.fidelity.locate.networks import INPUTS, TEXT, W, halved, network
from tests.fleets import save

LIMIT = "cosine >= 0.99"
SAMPLES = {"x": INPUTS["x"], "gain": np.float32([3])}
TWO_EACH = TEXT.replace(
    "x) => (float[N,24] y)", "x, float[1] gain) => (float[N,24] y, float[N,24] hidden)"
).replace("y = Add(m2, b2)", "y = Add(m2, b2) hidden = Mul(r0, gain)")
NOISY = ("m1 = MatMul(r0", "n = RandomNormalLike(r0) z = Add(r0, n) m1 = MatMul(z")
PADDED = ("m0 = MatMul(x", "i = Neg(x) j = Neg(i) m0 = MatMul(j")
SEEDED = ("RandomNormalLike", "RandomNormalLike<seed=7.0>")
TWICE_NOISY = (
    "m1 = MatMul(r0",
    "n = RandomNormalLike(x) u = RandomNormalLike(r0) v = Sub(n, u) z = Add(r0, v) m1 = MatMul(z",
)
DETOUR = (
    "n = RandomNormalLike(x)",
    "c = Identity(x) d = Identity(c) e = Identity(d) f = Identity(e) n = RandomNormalLike(f)",
)
OUTPUTS = "float[N,24] y, float[N,24] hidden"


def two(*replacements, **weights):
    return network(*replacements, text=TWO_EACH, **weights)


PAIRS = {
    "the same": (two(), two(), "pass"),
    "a weight 2% off": (two(), two(w1=W["w1"] * np.float32(1.02)), "pass"),
    "a weight transposed": (two(), two(w1=W["w1"].T), "fail"),
    "float16 inside": (network(), halved(network()), "pass"),
    "one of two outputs renamed": (two(), two(("hidden", "state")), "pass"),
    "one of two inputs renamed": (two(), two(("gain", "scale")), "pass"),
    "a renamed output that is wrong": (two(), two(("hidden", "state"), ("= Mul(r0", "= Mul(r1")), "fail"),
    "outputs in another order": (two(), two((OUTPUTS, "float[N,24] hidden, float[N,24] y")), "pass"),
    "its only output renamed, and one gained": (
        network(),
        network(("y)", "out, float[N,24] r0)"), ("y = ", "out = ")),
        "pass",
    ),
    "both inputs renamed": (two(), two(("x", "a"), ("gain", "b")), "pass"),
    "an output lost": (two(), two((OUTPUTS, "float[N,24] y")), "fail"),
    "an output gained": (two(), two((OUTPUTS, f"{OUTPUTS}, float[N,24] r1")), "pass"),
    "an input gained": (two(), two(("float[1] gain", "float[1] gain, float[1] more")), "fail"),
    "an input lost": (two(), two((", float[1] gain", ""), ("r0, gain", "r0, r0")), "fail"),
    "another shape": (two(), two(("y = Add(m2, b2)", "y = Concat<axis=0>(m2, m2)")), "fail"),
    "a new NaN": (two(), two(b2=W["b2"] * np.nan), "fail"),
    "Neg(Neg(x)) before its RandomNormalLike": (two(NOISY), two(NOISY, PADDED), "pass"),
    "the same noise and a fault": (two(NOISY), two(NOISY, PADDED, w2=W["w2"].T), "fail"),
    "another seed": (two(NOISY), two(NOISY, SEEDED), "inconclusive"),
    "a detour before one of two random nodes": (two(TWICE_NOISY), two(TWICE_NOISY, DETOUR), "pass"),
    "slight noise, and a fault far beyond it": (two(NOISY), two(w2=W["w2"] * np.float32(-100)), "fail"),
    "made random": (two(), two(NOISY), "fail"),
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Starting a sandbox takes far longer than these models do, so they run in this process."""
    root = tmp_path_factory.mktemp("pairs") / "fleet"
    for name, (baseline, candidate, _) in PAIRS.items():
        save(root / name, baseline, **{one.name: SAMPLES[one.name] for one in baseline.graph.input[::-1]})
        save(root / name, candidate, name="model_opt.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sandbox, "call", lambda self, limits, function, *arguments: function(*arguments))
        yield root


@pytest.fixture(scope="module")
def night(fleet):
    settings = Settings(workers=1, models={"*/model_opt.onnx": ModelSettings(fidelity=LIMIT)})
    return {
        one.model: one for one in assay.nightly(fleet, fleet.with_name("store"), settings=settings).models
    }


@pytest.fixture(scope="module")
def report(fleet):
    assay.nightly(fleet, fleet.with_name("unlimited"), settings=Settings(workers=1))
    limits = Settings(models={"*/model_opt.onnx": ModelSettings(fidelity=LIMIT)})
    return assay.make_report(fleet.with_name("unlimited"), limits=limits)


@pytest.mark.parametrize("name", PAIRS)
def test_compare(fleet, name):
    compared = assay.compare(fleet / name / "model.onnx", fleet / name / "model_opt.onnx", limit=LIMIT)
    assert compared.status == PAIRS[name][2], compared.message


@pytest.mark.parametrize("name", PAIRS)
def test_a_nightly_baseline(night, name):
    variant = night[f"{name}/model_opt.onnx"]
    assert variant.status == PAIRS[name][2], variant.message


@pytest.mark.parametrize("name", PAIRS)
def test_a_report_that_applies_the_limit_to_a_stored_night(report, name):
    variant = f"{name}/model_opt.onnx"
    (status,) = (
        one.if_accepted.status if one.if_accepted else one.status
        for one in report.models
        if one.model == variant
    )
    if name in ("an input gained", "an input lost"):  # The store does not hold which inputs a model needs.
        assert [one.model for one in report.unjudged].count(variant) == 1
    else:  # Only running the baseline again shows that its own noise breaks the limit.
        assert status == ("fail" if name == "another seed" else PAIRS[name][2])


@pytest.mark.parametrize("name", PAIRS)
def test_a_target(fleet, name, monkeypatch):
    """The target stands for a provider that compiles the baseline into the candidate."""
    on = OnnxFile.on

    def compiled(model, target):
        moved = on(model, target)
        return replace(
            moved, path=model.path.with_name("model_opt.onnx" if target.provider else "model.onnx")
        )

    monkeypatch.setattr(OnnxFile, "on", compiled)
    settings = Settings(targets={"compiler": TargetSettings(fidelity=LIMIT)})
    (target,) = assay.run(fleet / name / "model.onnx", settings=settings).targets
    assert target.status == PAIRS[name][2], target.message
