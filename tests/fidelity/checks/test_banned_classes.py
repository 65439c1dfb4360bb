"""Minus infinity that a model states is no fault, and history holds the rest of an output beside NaN."""

from types import SimpleNamespace

import numpy as np
import pytest

import assay
from assay import Settings
from tests.fleets import X, model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

W = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
HEAD = "(float[N,3] x) => (float[N,8] y)"


def bans(*classes, by=-np.inf):
    return np.where(np.isin(np.arange(8), classes), by, 0).astype(np.float32)


def logits(then="y = Add(p, b)", w=W, **constants):
    return model(f"{HEAD} {{ p = MatMul(x, w) {then} }}", w=w, **constants or {"b": bans(2)})


def spoilt(*classes, w=W, b=None):
    """With NaN for those classes, though no weight holds one."""
    then = "n = Sqrt(c) s = Add(p, b) y = Add(s, n)"
    return logits(then, w, b=bans() if b is None else b, c=bans(*classes, by=-1))


OVERFLOW = "a = Abs(p) m = Mul(a, big) o = Mul(m, huge)"
BIG = {"big": bans(5, by=-1e30), "huge": np.float32(1e30)}
HEALTHY = {
    "added": logits(),
    "chosen": logits("y = Where(c, b, p)", c=bans(2) < 0, b=np.float32(-np.inf)),
    "log-probabilities": logits("s = Add(p, b) e = Softmax(s) y = Log(e)"),
    "cooled": logits("s = Add(p, b) y = Div(s, t)", b=bans(2), t=np.float32(0.7)),
}
FAULTY = {
    "nan": spoilt(3, b=bans(2)),
    "plus-infinity": logits(b=bans(2, by=np.inf)),
    "whole-rows": logits(b=bans(*range(8))),
    "overflow": logits(f"{OVERFLOW} y = Add(o, p)", **BIG),
    "overflow-beside-a-ban": logits(f"{OVERFLOW} y = Add(o, b)", b=bans(2), **BIG),
    "infinite-weight": logits("a = Abs(p) y = Mul(a, b)", b=bans(2) + 1),
    "log-of-zero": logits("r = Relu(p) y = Log(r)", w=np.hstack([W[:, :4], -W[:, :4]])),
}
SPOILT = spoilt(2)
# The first night's model, the second's, and whether that is a regression.
CHANGES = {
    "rounded": (logits(), logits(w=np.nextafter(W, 9)), False),
    "retrained": (logits(), logits(w=W[::-1]), True),
    "new-ban": (logits(), logits(b=bans(2, 3)), True),
    "lifted-ban": (logits(), logits(b=bans()), True),
    "garbage-beside-a-mask": (logits(b=bans(2, by=-1e9)), logits(w=W[::-1], b=bans(2, by=-1e9)), True),
    "nan-mended": (SPOILT, logits(b=bans()), False),
    "nan-mended-and-retrained": (SPOILT, logits(w=W[::-1], b=bans()), True),
    "nan-stays-and-retrained": (SPOILT, spoilt(2, w=W[::-1]), True),
    "nan-spreads": (SPOILT, spoilt(2, 3), True),
}
ALONE = Settings(workers=1)


@pytest.fixture(scope="module")
def statuses(tmp_path_factory):
    fleet = tmp_path_factory.mktemp("fleet")
    for name, proto in (HEALTHY | FAULTY).items():
        save(fleet / f"{name}.made-up", proto)
        save(fleet / f"{name}.samples", proto, x=X)
    assay.import_model(fleet / "added.made-up/model.onnx", fleet / "bundle")
    run = assay.nightly(fleet, tmp_path_factory.mktemp("store"), settings=ALONE)
    return {result.model.partition("/")[0]: result.status for result in run.models}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_model_that_bans_a_class_passes(statuses, name):
    assert statuses[f"{name}.made-up"] == statuses[f"{name}.samples"] == statuses["bundle"] == "pass"


@pytest.mark.parametrize("name", FAULTY)
def test_no_other_infinity_passes(statuses, name):
    assert (statuses[f"{name}.made-up"], statuses[f"{name}.samples"]) == ("inconclusive", "fail")


def test_a_ban_is_no_fault_in_a_comparison_or_a_trace(tmp_path):
    path = save(tmp_path, logits())
    assert (assay.compare(path, path).status, assay.trace(path).status) == ("pass", "measured")


@pytest.fixture(scope="module", params=["public", "private"])
def nights(request, tmp_path_factory):
    fleet, store, runs = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store"), []
    for night in (0, 1):
        for name, change in CHANGES.items():
            save(fleet / name, change[night])
        settings = Settings(workers=1, publish_samples=request.param == "public")
        runs.append(assay.nightly(fleet, store, settings=settings))
    return SimpleNamespace(second=runs[1], against=assay.make_report(store, against=runs[0].run_id))


@pytest.mark.parametrize("name", CHANGES)
def test_the_finite_elements_are_held_to_the_accepted_ones(nights, name):
    for run in (nights.second, nights.against):
        assert any(one.model == f"{name}/model.onnx" for one in run.regressions) is CHANGES[name][2]
