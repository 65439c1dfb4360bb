"""Whose fault an error on a device is, as one process sees it. The GPU is a stand-in."""

import os
from functools import partial

import numpy as np
import onnxruntime
import pytest

from assay import Settings, TargetSettings
from assay.errors import (
    DeviceError,
    InvalidModelError,
    OutsideFaultError,
    RunError,
    UnsupportedModelError,
    UsageError,
)
from assay.runtime.engines import load
from assay.runtime.engines.ort import cuda, devices, native
from assay.runtime.engines.ort.devices import choose_device, obstacle_to
from assay.runtime.engines.placement import watched
from assay.runtime.engines.trial import trial_model
from assay.runtime.target import CUDA, Target
from tests.fleets import X, model
from tests.runtime import stand_in_gpu as real
from tests.runtime.stand_in_gpu import StandIn

NEGATE = "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"
OVERRIDE = "NVIDIA_TF32_OVERRIDE"


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (stand_in := StandIn(tmp_path)).install(partial(monkeypatch.setattr, raising=False))
    monkeypatch.setattr(devices, "cuda_facts", cuda.CudaFacts)
    monkeypatch.setattr(native, "_is_tf32_forbidden", None)
    monkeypatch.setenv(OVERRIDE, "")  # So that it is restored.
    monkeypatch.delenv(OVERRIDE)
    return stand_in


def on(provider, *, tf32=False, **options):
    return Target.named(Settings(tf32=tf32), TargetSettings(provider=provider, options=options))


def negated(target, text=NEGATE, x=X, **how):
    return load(model(text).SerializeToString(), target).run({"x": x}, **how)["y"]


@pytest.mark.parametrize(
    ("operator", "error", "words"),
    [
        ("Relu", real.NO_KERNEL, "no kernel image"),
        ("Conv", real.CUDNN_FE, "CUDNN_FE failure 11"),
        ("MatMul", "CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED ; GPU=0", "CUBLAS failure 1"),
        ("", "", "wrong answer"),
    ],
)
def test_the_trial_finds_a_gpu_on_which_one_library_fails(gpu, operator, error, words):
    assert choose_device("auto").device == "cuda"
    gpu.fails(error, having=operator)
    assert words in obstacle_to(Target("cuda")).cause
    assert choose_device("auto").device == "cpu"
    with pytest.raises(UsageError, match=words):
        choose_device("cuda")


def test_the_optimizer_leaves_the_trial_all_its_operators(gpu):
    _, log = watched(load, trial_model(), Target("cuda"))
    assert {node.op_type for graph in log.graphs for node in graph} == {"Relu", "Conv", "MatMul", "Add"}


@pytest.mark.parametrize("at", ["load", "run"])
@pytest.mark.parametrize("error", [real.CUDNN_FE, real.NO_ENGINE, real.NO_SHAPE, real.UNHEARD_OF])
@pytest.mark.parametrize(("then", "kind"), [("", DeviceError), ("break", OutsideFaultError)])
def test_the_trial_and_the_cpu_decide_whatever_the_text(gpu, at, error, then, kind):
    gpu.fails(error, having="Neg", at=at, then=then)

    def attempt():
        with pytest.raises(kind, match=error[-20:]) as caught:
            negated(on("Tensorrt"))
        return str(caught.value)

    message, log = watched(attempt)
    assert log.has_faulted
    assert "Mend the export" not in message


def test_a_model_that_the_cpu_refuses_too_keeps_its_own_error_and_its_process(gpu):
    def attempt():
        with pytest.raises(InvalidModelError, match="ghost"):
            negated(Target("cuda"), NEGATE.replace("(x)", "(ghost)"))
        with pytest.raises(UnsupportedModelError, match="Cosh"):
            load(
                model("(bfloat16[1] x) => (bfloat16[1] y) { y = Cosh(x) }", opset=22).SerializeToString(),
                on("cuda"),
            )
        with pytest.raises(RunError, match="Expected: 3"):
            negated(Target("cuda"), x=X.T)

    assert not watched(attempt)[1].has_faulted


def test_a_broken_device_gives_no_verdict_even_on_a_model_that_the_cpu_refuses(gpu):
    gpu.fails(real.NO_KERNEL, having="Relu")
    with pytest.raises(OutsideFaultError, match="no kernel image"):
        negated(Target("cuda"), x=X.T)


@pytest.mark.parametrize(
    ("at", "error", "kind"),
    [
        ("load", real.NO_SHAPE, DeviceError),
        ("run", real.CUDNN_FE, DeviceError),
        ("run", real.UNHEARD_OF, RunError),
    ],
)
def test_a_model_that_only_a_gpu_can_load_does_not_get_the_cpus_status(gpu, at, error, kind):
    gpu.fails(real.LACKING, having="Neg", at="load", on_cpu=True)
    gpu.fails(error, having="Neg", at=at)
    with pytest.raises(kind, match=error[-20:]):
        negated(Target("cuda"))


def test_what_a_sound_provider_has_not_implemented_is_unsupported(gpu):
    gpu.fails(real.LACKING, having="Neg", at="load")
    with pytest.raises(UnsupportedModelError, match="Neg"):
        negated(Target("cuda"))


@pytest.mark.parametrize("private", [False, True])
def test_a_devices_error_quotes_an_input_only_if_it_is_public(gpu, private):
    gpu.fails(real.UNHEARD_OF, having="Neg")
    with pytest.raises(DeviceError, match="Neg node") as caught:
        negated(Target("cuda"), private=private)
    assert ("987654" in str(caught.value)) is not private


@pytest.mark.parametrize(("at", "error"), [("run", real.CUDNN_FE), ("load", real.NO_ENGINE)])
def test_a_release_that_ignores_enable_fallback_still_does_not_fall_back(gpu, monkeypatch, at, error):
    class Before123(onnxruntime.InferenceSession):
        def __init__(self, *given, enable_fallback=None, **named):
            super().__init__(*given, **named)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Before123)
    gpu.fails(real.CUDNN_FE, having="Abs")
    plain = Before123(
        model(NEGATE.replace("Neg", "Abs")).SerializeToString(), providers=[CUDA], enable_fallback=0
    )
    assert (plain.run(None, {"x": X})[0] == abs(X)).all()
    gpu.fails(error, having="Neg", at=at)
    with pytest.raises(DeviceError, match=error[-20:]):
        negated(Target("cuda"))


def test_each_provider_gets_true_and_false_as_it_spells_them(gpu):
    options = {"trt_fp16_enable": True, "trt_int8_enable": False, "trt_min_subgraph_size": 1}
    np.testing.assert_array_equal(negated(on("Tensorrt", **options)), -X)
    negated(on("cuda", prefer_nhwc=True))
    (_, tensorrt, _), (_, of_cuda, _) = gpu.loads()
    assert tensorrt == {"trt_fp16_enable": "True", "trt_int8_enable": "False", "trt_min_subgraph_size": "1"}
    assert of_cuda["prefer_nhwc"] == "1"


@pytest.mark.parametrize(
    ("target", "before", "after"),
    [
        (on("Tensorrt"), None, "0"),
        (on("Tensorrt", tf32=True), "0", None),
        (on("cuda", use_tf32=True), "0", None),
        (on("cuda"), None, None),
        (on("cuda"), "0", "0"),
    ],
)
def test_a_first_session_has_the_tf32_that_its_result_records(gpu, target, before, after):
    if before:
        os.environ[OVERRIDE] = before
    negated(target)
    assert gpu.loads()[0][2] == after


@pytest.mark.parametrize(
    ("first", "second"), [(on("cuda"), on("Tensorrt")), (on("Tensorrt"), on("cuda", tf32=True))]
)
def test_a_process_that_began_with_other_tf32_refuses_the_session(gpu, first, second):
    negated(first)
    with pytest.raises(UsageError, match=OVERRIDE):
        negated(second)
