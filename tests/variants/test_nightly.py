"""A fleet's variants are found, judged on their first night, and shown."""

from functools import partial

import numpy as np
import pytest

import assay
from assay import ModelSettings, Settings
from assay.cli import main
from assay.fidelity.checks.precision import PrecisionCheck
from tests.fleets import DOUBLE, model, save
from tests.variants.networks import ROWS, W, converted, edited, half, network, variant
from tests.variants.test_faults import NORMALIZED, ending_in

pytestmark = pytest.mark.usefixtures("in_process")

SETTINGS = Settings(workers=1, models={"limited/*": ModelSettings(fidelity="cosine >= 0.9")})
FIXED = ("y = Add(m2, b2)", "n = Constant<value_ints=[7,32]>() y = Reshape(m2, n)")
OTHER = {name: one[::-1] for name, one in W.items()}
FLEET = {
    "net/model.onnx": (network, "pass", None),
    "net/model_int8.onnx": (lambda: variant("dense", "QDQ"), "pass", "net/model.onnx"),
    "net/model_small.onnx": (lambda: variant("dense", "4 bits"), "pass", "net/model.onnx"),
    "net/model_O2.onnx": (network, "pass", "net/model.onnx"),
    "net/model_O3.onnx": (lambda: network(b1=W["b1"] * 0.9), "fail", "net/model.onnx"),
    "net/model_q8.onnx": (
        lambda: edited(variant("dense", "dynamic"), "b1", np.zeros_like),
        "fail",
        "net/model.onnx",
    ),
    "net/model_fp16.onnx": (lambda: half(network("dense", FIXED)), "error", "net/model.onnx"),
    "net/model_uint8.onnx": (lambda: variant("convolutional", "dynamic"), "error", "net/model.onnx"),
    "net/model_head.onnx": (lambda: network(**OTHER), "pass", None),
    "net/model_vision.onnx": (lambda: network("convolutional"), "pass", None),
    "net/model_german.onnx": (lambda: network(w2=OTHER["w2"]), "measured", "net/model.onnx"),
    "sales/forecast.onnx": (network, "pass", None),
    "sales/forecast_q2.onnx": (lambda: network(**OTHER), "pass", None),
    "sales/forecast_q4.onnx": (lambda: variant("dense", "4 bits"), "pass", "sales/forecast.onnx"),
    "add/model.onnx": (model, "pass", None),
    "add_int16/model.onnx": (lambda: model(DOUBLE.replace("float", "int16")), "pass", None),
    "net_int8/model.onnx": (lambda: variant("convolutional", "dynamic"), "error", "net/model.onnx"),
    "served/1/model.onnx": (network, "pass", None),
    "served/2/model.onnx": (lambda: network(**OTHER), "pass", "served/1/model.onnx"),
    "limited/alone.onnx": (network, "inconclusive", None),
    "limited/model.onnx": (network, "pass", None),
    "limited/model_int8.onnx": (lambda: variant("dense", "QDQ"), "pass", "limited/model.onnx"),
}


@pytest.fixture(scope="module")
def nights(tmp_path_factory, in_process):
    root = tmp_path_factory.mktemp("variants")
    for name, (make, *_) in FLEET.items():
        save(root / "fleet", make(), name=name)
    return root, [assay.nightly(root / "fleet", root / "store", settings=SETTINGS) for _ in range(2)]


@pytest.mark.parametrize("name", FLEET)
def test_the_first_night_pairs_and_judges(nights, name):
    result = next(one for one in nights[1][0].models if one.model == name)
    assert (result.status, result.baseline and result.baseline.model) == FLEET[name][1:], result.message
    assert result.status.is_bad or not result.warnings


def test_a_difference_at_full_precision_is_traced_to_its_layer(nights):
    result = next(one for one in nights[1][0].models if one.model == "net/model_O3.onnx")
    assert "'b1'" in result.message


def test_an_unchanged_pair_is_not_run_again(nights):
    first, second = nights[1]
    assert [one.status for one in first.models] == [one.status for one in second.models]
    assert [one.model for one in second.models if not one.cached and one.status != "error"] == []
    assert not second.regressions


def test_summaries_show_the_baseline_and_the_figure(nights, capsys, tmp_path):
    assert main(["report", "--store", str(nights[0] / "store"), "--markdown", str(tmp_path / "a.md")]) == 1
    for text in (capsys.readouterr().out, (tmp_path / "a.md").read_text()):
        lines = text.replace("\\", "").splitlines()
        assert any("net/model_int8.onnx" in one and "net/model.onnx" in one and " dB" in one for one in lines)


def test_a_far_off_variant_that_an_earlier_release_passed_is_no_regression(tmp_path, monkeypatch):
    faulty = edited(converted("QDQ", ending_in("y = Softmax(z)")), "z_scale", lambda one: one / 2)
    save(tmp_path / "fleet", ending_in("y = Softmax(z)"))
    save(tmp_path / "fleet", faulty, name="model_int8.onnx")
    night = partial(assay.nightly, tmp_path / "fleet", tmp_path / "store", settings=SETTINGS, full=True)
    with monkeypatch.context() as earlier:
        earlier.setattr(PrecisionCheck, "is_far_off", False)
        assert [one.status for one in night().models] == ["pass", "pass"]
    assert [one.status for one in night().models] == ["measured", "pass"]


def test_a_variant_with_no_samples_is_judged_on_those_of_its_baseline(tmp_path):
    save(tmp_path / "fleet/fp32", network(), x=ROWS * 12)
    save(tmp_path / "fleet/int8", variant("dense", "QDQ"))
    result, _ = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=Settings(workers=1)).models
    assert result.status == "fail"
    assert "clipped" in result.message


@pytest.mark.parametrize(("samples", "status"), [({"x": ROWS}, "fail"), ({}, "pass")])
def test_an_overflow_is_found_in_a_float16_model_that_has_no_baseline(tmp_path, samples, status):
    result = assay.run(save(tmp_path, half(network(NORMALIZED, w0=W["w0"] * 1000)), **samples))
    assert result.status == status
    assert "'square' (Mul) overflows" in (result.message if samples else result.warnings[0])
