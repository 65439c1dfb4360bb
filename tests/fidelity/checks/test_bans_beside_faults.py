"""A ban or a mask is no cover for a fault in the other elements."""

import numpy as np

import assay
from tests.fleets import X, model, save

W = np.random.default_rng(4).normal(0, 1, (3, 8)).astype(np.float32)
BAN = np.float32([0, 0, 0, -np.inf, 0, 0, 0, 0])
SLICED = "b = Add(g, ban) y = Slice(b, start, end, axes)"
FORMS = {
    "sliced": (f"g = Identity(h) {SLICED}", "pass"),
    "learned-scale": ("b = Add(h, ban) t = Exp(scale) y = Mul(b, t)", "pass"),
    "greater-of-two": ("b = Add(h, ban) c = Add(b, h) y = Max(b, c)", "pass"),
    "sliced-log-of-zero": (f"r = Relu(h) g = Log(r) {SLICED}", "fail"),
    "sliced-overflow": (f"m = Mul(h, large) e = Exp(m) g = Neg(e) {SLICED}", "fail"),
}
CONSTANTS = {"start": np.int64([0]), "end": np.int64([7]), "axes": np.int64([1])}
CONSTANTS |= {"scale": np.float32(0.3), "large": np.float32(1000)}


def network(head, w=W, ban=BAN):
    return model(f"(float[N,3] x) => (float[N,C] y) {{ h = MatMul(x, w) {head} }}", w=w, ban=ban, **CONSTANTS)


def test_only_the_infinities_that_a_model_states_pass_and_a_mask_meets_no_limit(tmp_path):
    for name, (head, _) in FORMS.items():
        save(tmp_path / "fleet" / name, network(head), x=X)
    for name, w in {"model": W, "model_close": 1.001 * W, "model_unrelated": W[::-1].copy()}.items():
        masked = network("y = Add(h, ban)", w, np.maximum(BAN, np.float32(-1e9)))
        save(tmp_path / "fleet/masked", masked, name=f"{name}.onnx")
    limits = {"masked/model_*": assay.ModelSettings(fidelity="cosine >= 0.99 and sqnr_db >= 30")}
    run = assay.nightly(
        tmp_path / "fleet", tmp_path / "store", settings=assay.Settings(workers=1, models=limits)
    )
    assert {result.model: result.status for result in run.models} == {
        **{f"{name}/model.onnx": status for name, (_, status) in FORMS.items()},
        "masked/model.onnx": "pass",
        "masked/model_close.onnx": "pass",
        "masked/model_unrelated.onnx": "fail",
    }
