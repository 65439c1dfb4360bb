"""What can be known of the CUDA path with no GPU. NVIDIA's libraries and their errors are stand-ins here."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from assay import Settings, TargetSettings
from assay.errors import InvalidModelError, OutsideFaultError, RunError
from assay.runtime.engines import load
from assay.runtime.engines.ort import cuda
from assay.runtime.engines.ort.errors import is_device_fault, load_failure, run_failure
from assay.runtime.engines.placement import watched
from assay.runtime.sandbox.parent import Limits, Sandbox
from assay.runtime.target import CPU, CUDA, Target
from tests.fleets import model, save_with_data
from tests.runtime.device_faults import fill
from tests.runtime.stand_in_gpu import CUDNN_FE, NO_ENGINE

LIMITS = Limits(60, 2**32)


@pytest.mark.parametrize(("count", "is_replaced"), [(2**56, True), (-1, False), (1, False)])
def test_the_sandbox_is_replaced_after_memory_runs_out(count, is_replaced):
    with Sandbox() as sandbox:
        process, seen = sandbox.call(LIMITS, watched, fill, count)
        assert (sandbox.call(LIMITS, os.getpid) != process, seen.has_faulted) == (is_replaced, is_replaced)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("CUDA failure 700: an illegal memory access was encountered ; GPU=0", "CUDA failure 700"),
        ("CUDA error cudaErrorLaunchFailure:unspecified launch failure", "cudaErrorLaunchFailure"),
        ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED ; GPU=0", "CUDNN failure 5000"),
        (CUDNN_FE, "CUDNN_FE failure 11"),
        ("CUDNN error executing cudnnAddTensor(Base::CudnnHandle(), &alpha)", "CUDNN error"),
        (NO_ENGINE, "failed in TensorRT"),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", "lack of memory"),
        ("Available memory of 0 is smaller than requested bytes of 256", "lack of memory"),
    ],
)
def test_a_gpus_fault_is_not_the_files_and_is_named_even_when_values_are_private(text, words):
    error = RuntimeError(text)
    assert is_device_fault(error)
    assert type(load_failure(error, "1.0")) is RunError
    assert words in str(run_failure(error, "1.0", private=True))


@pytest.mark.parametrize(
    ("target", "options", "is_deterministic"),
    [
        (Target.of(Settings(), "cuda"), ("0", "HEURISTIC"), True),
        (Target.of(Settings(tf32=True, repeatable=False), "cuda"), ("1", "EXHAUSTIVE"), False),
        (
            Target.named(Settings(), TargetSettings(provider="cuda", options={"use_tf32": True})),
            ("1", "HEURISTIC"),
            True,
        ),
    ],
)
def test_the_settings_reach_cuda(monkeypatch, target, options, is_deterministic):
    asked = []

    def refuse(_, session_options, providers, enable_fallback, disabled_optimizers):
        asked.append([session_options.use_deterministic_compute, providers, enable_fallback])
        return SimpleNamespace(get_providers=lambda: [CPU], get_outputs=list)

    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    with pytest.raises(OutsideFaultError, match="could not start CUDA"):
        load(b"", target)
    stated = dict(zip(["use_tf32", "cudnn_conv_algo_search"], options, strict=True))
    assert asked[0] == [is_deterministic, [(CUDA, stated), CPU], 0]


def facts_with(monkeypatch, *, start=0, newest=13010, lacking=""):
    def writing(value):
        return lambda place, *_: setattr(getattr(place, "contents", place), "value", value) or 0

    libraries = {
        "libcuda.so.1": SimpleNamespace(
            cuInit=lambda _: start,
            cuDeviceGet=writing(0),
            cuDriverGetVersion=writing(newest),
            cuDeviceGetName=writing(b"NVIDIA L4"),
        ),
        "libnvidia-ml.so.1": SimpleNamespace(
            nvmlInit_v2=int, nvmlShutdown=int, nvmlSystemGetDriverVersion=writing(b"580.65.06")
        ),
        "libcudart.so.13": SimpleNamespace(cudaRuntimeGetVersion=writing(13020)),
        "libcudnn.so.9": SimpleNamespace(cudnnGetVersion=lambda: 91301),
    }

    def load(name):
        if name == lacking:
            raise OSError(name)
        return libraries[name]

    monkeypatch.setattr("assay.runtime.engines.ort.native.preload", int)
    monkeypatch.setattr(cuda, "_major_of_build", lambda: 13)
    monkeypatch.setattr(ctypes, "CDLL", load)
    return cuda.cuda_facts()


def test_a_gpu_is_described_with_its_three_versions(monkeypatch):
    facts = facts_with(monkeypatch)
    assert (str(facts), facts.obstacles) == ("NVIDIA L4, driver 580.65.06, CUDA 13.2, cuDNN 9.13.1", ())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"start": 100}, "sees no GPU"),
        ({"start": 803}, "CUDA error 803"),
        ({"newest": 12080}, "stops at CUDA 12.8"),
        ({"lacking": "libcuda.so.1"}, "no NVIDIA driver"),
        ({"lacking": "libcudnn.so.9"}, "libraries of cuDNN"),
    ],
)
def test_each_obstacle_is_named(monkeypatch, fault, words):
    ((cause, _),) = facts_with(monkeypatch, **fault).obstacles
    assert words in cause


@pytest.mark.parametrize("name", ["w", "layer.0/weight(1)", "conv.h"])
@pytest.mark.parametrize("rows", [1, 5000])
def test_a_short_data_file_names_its_tensor(tmp_path, name, rows):
    proto = model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=np.ones((rows, 3), np.float32))
    proto.graph.initializer[0].name = proto.graph.node[0].input[1] = name
    path = save_with_data(tmp_path, proto)
    os.truncate(tmp_path / "weights/all.bin", 4)
    with pytest.raises(InvalidModelError) as caught:
        load(path, Target())
    assert f"External initializer: {name} offset" in str(caught.value)
    assert ".cc:" not in str(caught.value)
