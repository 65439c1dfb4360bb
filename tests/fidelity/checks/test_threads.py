"""The number of threads is Assay's choice, so it must not decide a verdict."""

import numpy as np
import onnxruntime as ort
import pytest

import assay
from assay import ModelSettings, Settings
from tests.fleets import model, save

CONV = model("(float[4,64,16,16] x) => (float[4,4,1,1] y) { y = Conv(x, x) }")
X = np.random.default_rng(0).normal(size=(4, 64, 16, 16)).astype(np.float32)
EXACT = {"*": ModelSettings(rtol=0, atol=0)}


def output_on(threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(CONV.SerializeToString(), options).run(None, {"x": X})[0]


@pytest.fixture
def fleet(tmp_path):
    one, every = output_on(1), output_on(0)
    if np.array_equal(one, every):
        pytest.skip("Here this convolution rounds alike on one thread and on all.")
    for name, reference in {"one": one, "every": every, "wrong": every * np.float32(1.0001)}.items():
        save(tmp_path / "fleet" / name, CONV, x=X, y=reference)
    for name in ("a.onnx", "b.onnx"):
        save(tmp_path / "fleet" / "peers", CONV, name=name, x=X, y=every)
    return tmp_path / "fleet"


def test_references_from_either_number_of_threads_pass_whatever_the_workers(fleet, tmp_path):
    for workers in (64, 1):
        settings = Settings(workers=workers, device="cpu", models=EXACT)
        run = assay.nightly(fleet, tmp_path / "store", settings=settings, full=True)
        results = {result.model.partition("/")[0]: result for result in run.models}
        assert {name: one.status for name, one in results.items()} == {
            "one": "pass",
            "every": "pass",
            "wrong": "fail",
            "peers": "pass",
        }
        assert not run.regressions
        if workers == 64:
            assert "meets its tolerance on one thread a core" in results["every"].warnings[0]
            assert not results["one"].warnings


def test_a_single_run_agrees_and_keeps_the_measurements_that_passed(fleet):
    run = assay.run(fleet / "one", settings=Settings(device="cpu", models=EXACT))
    assert run.status == "pass"
    assert {row.value for row in run.metrics if row.metric == "max_abs"} == {0}
