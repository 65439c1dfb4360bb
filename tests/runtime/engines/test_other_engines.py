"""OpenVINO, and an engine that a package adds."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import onnx
import pytest

import assay
from assay.errors import RunError, UnsupportedModelError
from assay.runtime.engines import load
from assay.runtime.target import Target
from tests.fleets import X, model, save, save_with_data, write

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

WEIGHT = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
LAYERS = """(float[N,3] x) => (float[N,40] y, float[N,3] same) {
    [product] p = MatMul(x, w)
    [squash] t = Tanh(p)
    [share] y = Softmax(t)
    same = Identity(x)
}"""
IN_FLOAT32 = assay.TargetSettings(engine="openvino", options={"INFERENCE_PRECISION_HINT": "f32"})


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("plugin"))


@pytest.fixture
def path(tmp_path):
    return save_with_data(tmp_path / "fleet", model(LAYERS, w=WEIGHT))


def test_their_figures_and_precision_reach_the_run_parquet_and_the_page(path, tmp_path):
    text = '[targets.default]\nengine = "openvino"\n[targets.plain]\nengine = "reference"\n'
    text += '[targets.exact]\nengine = "openvino"\noptions = { INFERENCE_PRECISION_HINT = "f32" }'
    settings = assay.load_settings(write(tmp_path / "assay.toml", text), workers=1)
    (result,) = assay.nightly(path.parent, tmp_path / "store", settings=settings).models
    default, plain, exact = result.targets
    assert (result.status, plain.status, exact.status) == ("pass", "pass", "pass")
    assert (plain.runtime, exact.precision) == (f"reference {onnx.__version__}", "float32")
    assert default.status == ("pass" if default.precision == "float32" else "measured")
    rows = f"read_parquet('{tmp_path}/store/metrics/*/*.parquet')"
    query = f"select target, value from {rows} "
    query += "where (comparison, metric, output) = ('device', 'sqnr_db', 'y')"
    figures = dict(duckdb.sql(query).fetchall())
    assert (figures.keys(), figures["exact"] > 100) == ({"default", "plain", "exact"}, True)
    assay.make_report(tmp_path / "store", html=tmp_path / "page.html")
    assert all(word in (tmp_path / "page.html").read_text() for word in (exact.runtime, default.precision))


def test_either_side_of_a_comparison_can_be_one(path):
    comparison = assay.compare(
        path, path, baseline_target=IN_FLOAT32, candidate_target="reference", locate=True
    )
    assert (comparison.status, comparison.located) == ("pass", None)
    assert comparison.baseline_runtime.startswith("openvino 20")
    assert comparison.candidate_runtime == f"reference {onnx.__version__} in float32"


def test_a_wrong_kernel_fails_and_is_located(path):
    settings = assay.Settings(
        targets={"bad": assay.TargetSettings(engine="reference", options={"Tanh": "Sin"})}
    )
    comparison = assay.compare(
        path, path, baseline_target=IN_FLOAT32, candidate_target="bad", settings=settings, locate=True
    )
    assert (comparison.status, comparison.located.node, comparison.located.kind) == (
        "fail",
        "squash",
        "fault",
    )


def test_a_variant_on_another_engine_does_not_pass_on_the_word_of_onnx_runtimes_kernels(path, tmp_path):
    text = LAYERS.replace("[product] p = MatMul(x, w)", "f = Cast<to=1>(w) p = MatMul(x, f)")
    halved = save(tmp_path, model(text, w=WEIGHT.astype(np.float16)))
    wrong = assay.TargetSettings(engine="reference", options={"Tanh": "Sin"})
    assert assay.compare(path, halved).status == "pass"
    assert assay.compare(path, halved, candidate_target=wrong).status == "inconclusive"
    unrelated = save(tmp_path, model(LAYERS, w=-WEIGHT), name="unrelated.onnx")
    assert assay.compare(path, unrelated, candidate_target="openvino").status == "fail"


def test_errors_become_statuses_and_keep_private_values_out():
    custom = model("(float[N,3] x) => (float[N,3] y) { y = my.Own(x) }", imports=', "my" : 1')
    with pytest.raises(UnsupportedModelError, match=r"openvino 20\S+ cannot load the model.*Own"):
        load(custom.SerializeToString(), Target(engine="openvino"))
    lookup = model("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=X[0])
    for private in (False, True):
        with pytest.raises(RunError, match="could not run") as caught:
            load(lookup.SerializeToString(), Target(engine="reference")).run(
                {"i": np.array([987])}, private=private
            )
        assert ("987" in str(caught.value)) is not private


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"engine": "refrence"}, "Did you mean 'reference'"),
        ({"engine": "unfinished"}, "needs the package absent_library"),
        ({"engine": "openvino", "options": {"NO_SUCH": 1}}, "NO_SUCH.*Check its options"),
        ({"engine": "openvino", "optimizer": "off"}, "takes only options"),
    ],
)
def test_an_engine_that_cannot_run_stops_the_job(path, target, words):
    with pytest.raises(assay.UsageError, match=words):
        assay.run(path, settings=assay.Settings(targets={"other": assay.TargetSettings(**target)}))


def test_openvino_is_imported_without_its_telemetry(tmp_path):
    code = "import sys, assay.runtime.engines.openvino; sys.exit('openvino_telemetry.main' in sys.modules)"
    home = {"HOME": str(tmp_path), "PYTHONPATH": str(Path(assay.__file__).parent.parent)}
    assert (subprocess.run([sys.executable, "-c", code], env=home).returncode, [*tmp_path.iterdir()]) == (
        0,
        [],
    )
