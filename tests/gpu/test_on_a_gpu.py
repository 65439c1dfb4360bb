"""These need a GPU, and neither Prefect nor S3."""

import json
import re

import numpy as np
import pytest

from tests.fleets import X, model, save, write
from tests.gpu import against_the_cpu, overflow

pytestmark = pytest.mark.gpu

RANDOM = np.random.default_rng(0)
A, W = RANDOM.normal(size=(2, 256, 256)).astype(np.float32)
PRODUCT = "(float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }"
CONVOLUTION = "(float[1,8,32,32] x) => (float[1,8,30,30] y) { y = Conv(x, w) }"
PARTLY = "(float[N,3] x) => (float[N,3] y) { d = Add(x, x) y = ai.onnx.ml.Binarizer(d) }"
FILL = "(int64[1] n) => (float y) { f = ConstantOfShape(n) y = ReduceSum<keepdims=0>(f) }"


def nightly(on_gpu, root, *flags):
    arguments = root / "fleet", "--store", root / "store", "--workers", "1", "--full", *flags
    _, run = on_gpu.assay("nightly", *arguments)
    assert isinstance(run, dict), run
    return run, {result["model"].partition("/")[0]: result for result in run["models"]}


def test_auto_takes_cuda_and_records_the_versions_and_the_fallbacks(on_gpu, tmp_path, record_property):
    save(tmp_path / "fleet/m", model(PARTLY, imports=', "ai.onnx.ml" : 1'), x=X, y=np.float32(X > 0))
    run, results = nightly(on_gpu, tmp_path)
    assert (run["device"], results["m"]["status"]) == ("cuda", "pass"), run["device_reason"]
    described = results["m"]["provenance"]["device"]
    record_property("device", described)
    assert re.match(r"cuda \(.+, driver [\d.]+, CUDA \d+\.\d+, cuDNN [\d.]+;", described)
    assert results["m"]["placement"]["cpu_operators"] == {"Binarizer": 1}


def test_two_nights_give_the_same_bits(on_gpu, tmp_path):
    save(tmp_path / "fleet/m", model(CONVOLUTION, w=W.ravel()[:576].reshape(8, 8, 3, 3)))
    first, second = (nightly(on_gpu, tmp_path, "--device", "cuda")[1]["m"] for _ in range(2))
    assert (first["status"], first["examples"]) == ("pass", second["examples"])


def test_tf32_is_off_unless_a_target_asks_for_it(on_gpu, tmp_path):
    save(tmp_path / "fleet/m", model(PRODUCT, w=W), x=A)
    text = (
        '[targets.exact]\nprovider = "cuda"\n[targets.tf32]\nprovider = "cuda"\noptions = { use_tf32 = true }'
    )
    _, results = nightly(on_gpu, tmp_path, "--device", "cpu", "--config", write(tmp_path / "a.toml", text))
    exact, tf32 = (target["agreements"][0]["value"] for target in results["m"]["targets"])
    assert exact > 100  # Ten bits of mantissa give about 70 dB.
    assert exact >= tf32 > 50  # Equal on a GPU that has no TF32.


def test_a_model_that_exhausts_the_gpu_costs_no_other(on_gpu, tmp_path):
    save(tmp_path / "fleet/hungry", model(FILL), n=np.array([2**40]))
    save(tmp_path / "fleet/modest", model(FILL), n=np.array([4]), y=np.float32(0))
    _, results = nightly(on_gpu, tmp_path, "--device", "cuda")
    assert (results["hungry"]["status"], results["modest"]["status"]) == ("error", "pass")


def test_float16_overflows_where_the_cpus_account_says(on_gpu, record_property):
    done = on_gpu.python("-m", "tests.gpu.overflow")
    assert done.returncode == 0, done.stderr
    record_property("rows", overflow.rows_of(found := json.loads(done.stdout)))
    assert overflow.disagreements(found) == []


def test_the_real_fleet_on_cuda_agrees_with_the_cpu(on_gpu, real_fleet, tmp_path, record_property):
    fleet = against_the_cpu.without_noise(real_fleet, tmp_path / "fleet")
    results = against_the_cpu.nights(on_gpu.assay, fleet, tmp_path)
    record_property("rows", against_the_cpu.rows_of(results))
    assert len(results) == 7
    exact = [f"{name}/model.onnx" for name in ("minilm", "piper-cori", "piper-john", "piper-ljspeech")]
    assert against_the_cpu.problems(results, exact) == []
