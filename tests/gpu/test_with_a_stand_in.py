"""Whole commands on a stand-in for a GPU. Each fault costs new processes, so one test plays several."""

import pytest

import assay
from assay import Settings
from tests.fleets import X, model, save
from tests.runtime import stand_in_gpu as real

ON_CUDA = Settings(workers=1, device="cuda")


@pytest.fixture(scope="module")
def installed(tmp_path_factory, warm_sandboxes):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
        yield real.in_sandboxes(tmp_path_factory.mktemp("gpu"), patch)


@pytest.fixture
def gpu(installed):
    installed.mend()
    return installed


def unary(operator):
    return model(f"(float[N,3] x) => (float[N,3] y) {{ y = {operator}(x) }}")


def night(root, settings=ON_CUDA):
    run = assay.nightly(root / "fleet", root / "store", settings=settings)
    return run, {one.model.removesuffix("/model.onnx"): one for one in run.models}


def test_a_gpu_that_breaks_in_the_night_judges_no_model_and_the_next_night_does(gpu, tmp_path):
    save(tmp_path / "fleet/a", x=X, y=2 * X)
    save(tmp_path / "fleet/b", unary("Neg"))
    gpu.fails(real.CUDNN_FE, having="Neg", then="break")
    run, results = night(tmp_path, Settings(workers=1, device="cuda", probes=False))
    assert (run.exit_code, results["b"].status, results["b"].outside_fault) == (2, "skipped", True)
    assert "CUDNN_FE failure 11" in results["b"].message
    gpu.mend()
    run, results = night(tmp_path, Settings(workers=1, device="cuda", probes=False))
    assert (run.exit_code, results["b"].status, results["b"].cached) == (0, "pass", False)


def test_a_model_that_spoils_a_sound_gpu_is_an_error_and_costs_no_other(gpu, tmp_path):
    save(tmp_path / "fleet/a", unary("Neg"))
    save(tmp_path / "fleet/b", unary("Abs"))
    gpu.fails(real.ILLEGAL_ACCESS, having="Neg", then="spoil")
    run, results = night(tmp_path)
    assert (run.exit_code, results["a"].status, results["b"].status) == (1, "error", "pass")
    assert "On made-up inputs the model failed on CUDA (CUDA failure 700" in results["a"].message
