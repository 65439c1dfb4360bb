"""CUDA and TensorRT on a machine that has neither, with the errors that the real ones raise.

It replaces the compiled session under ONNX Runtime's own Python class, and computes on the CPU. A file holds
its faults, so that a test can change them for sandboxes that are running.
"""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
from onnxruntime.capi import _pybind_state as compiled

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_IN_NODE = "Non-zero status code returned while running {} node. Name:'n' Status Message: "
_FAIL, _EP_FAIL = "[ONNXRuntimeError] : 1 : FAIL : ", "[ONNXRuntimeError] : 11 : EP_FAIL : "

NO_KERNEL = (
    f"{_FAIL}{_IN_NODE.format('Relu')}CUDA error cudaErrorNoKernelImageForDevice:"
    "no kernel image is available for execution on the device"
)
CUDNN_FE = f"{_EP_FAIL}{_IN_NODE.format('Conv')}CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED ; GPU=0"
ILLEGAL_ACCESS = f"{_FAIL}CUDA failure 700: an illegal memory access was encountered ; GPU=0"
FULL = f"{_FAIL}{_IN_NODE.format('Mul')}Available memory of 0 is smaller than requested bytes of 256"
NO_ENGINE = f"{_EP_FAIL}TensorRT EP failed to create engine from network for fused node: TRTKernel_graph_0"
NO_SHAPE = (
    f"{_FAIL}TensorRT input: v has no shape specified. Please run shape inference on the onnx model first."
)
# These two are made up, to stand for whatever a later release may say.
UNHEARD_OF = f"{_FAIL}{_IN_NODE.format('Neg')}something new about 987654"
LACKING = "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for Neg(13) node"


class StandIn:
    def __init__(self, folder):
        self._faults, self._loads = Path(folder, "faults.json"), Path(folder, "loads")
        self.spoiled_by = None
        """As after a sticky error of CUDA, nothing then works in this process."""

    def fails(self, error, *, having="", at="run", then="", rows=None, on_cpu=False):
        """For models with `having` among their bytes, and for inputs of `rows` rows.

        `then` is "spoil" for the process, "break" for the device, or "crash", which also breaks it.
        With no `error`, the outputs are wrong.
        """
        fault = {"error": error, "having": having, "at": at, "then": then, "rows": rows, "on_cpu": on_cpu}
        self._faults.write_text(json.dumps([*self._read(), fault]))

    def mend(self):
        for path in (self._faults, self._loads):
            path.unlink(missing_ok=True)

    def loads(self):
        """Of each model but the trial: its provider, its options, and its process's NVIDIA_TF32_OVERRIDE."""
        return [json.loads(line) for line in self._loads.read_text().splitlines()]

    def install(self, put=setattr):
        def providers():
            return [TENSORRT, CUDA, CPU]

        real = compiled.InferenceSession
        put(compiled, "InferenceSession", lambda *given: _Session(self, real(*given), given[1]))
        put(compiled, "get_available_providers", providers)
        put(compiled, "register_tensorrt_plugins_as_custom_ops", lambda *_: None)
        put(onnxruntime, "get_available_providers", providers)
        put(onnxruntime, "preload_dlls", lambda: None)

    def start(self, provider, options, model):
        for key, value in options.items():
            if key.endswith("_enable") and provider == TENSORRT and value.lower() not in ("true", "false"):
                raise RuntimeError(
                    f"[ERROR] [TensorRT] The value for the key '{key}' should be 'True' or 'False'."
                )
        override = vars(self).setdefault("override", os.environ.get("NVIDIA_TF32_OVERRIDE"))
        if b"trial" not in model:
            with self._loads.open("a") as file:
                print(json.dumps([provider, options, override]), file=file)

    def meet(self, at, provider, model, rows=None):
        """Raises the fault that applies. True if the outputs are to be wrong."""
        if self.spoiled_by and provider != CPU:
            raise compiled.Fail(self.spoiled_by)
        for fault in self._read():
            applies = (fault["at"], fault["on_cpu"]) == (at, provider == CPU) and fault["rows"] in (
                None,
                rows,
            )
            if applies and fault["having"].encode() in model:
                if not (error := fault["error"]):
                    return True
                if fault["then"] == "spoil":
                    self.spoiled_by = error
                elif fault["then"]:
                    self.fails(error)
                if fault["then"] == "crash":
                    os.kill(os.getpid(), signal.SIGABRT)
                raise (compiled.EPFail if error.startswith(_EP_FAIL) else compiled.Fail)(error)
        return False

    def _read(self):
        return json.loads(self._faults.read_text()) if self._faults.exists() else []


class _Session:
    def __init__(self, gpu, real, model):
        self._gpu, self._real = gpu, real
        self._model = model if isinstance(model, bytes) else Path(model).read_bytes()

    def __getattr__(self, name):
        return getattr(self._real, name)

    def initialize_session(self, providers, options, disabled):
        self._providers = providers
        if providers[0] != CPU:
            self._gpu.start(providers[0], options[0], self._model)
        self._gpu.meet("load", providers[0], self._model)
        self._real.initialize_session([CPU], [{}], disabled)

    def get_providers(self):
        return self._providers

    def get_provider_graph_assignment_info(self):
        parts = self._real.get_provider_graph_assignment_info()
        return [SimpleNamespace(ep_name=self._providers[0], get_nodes=part.get_nodes) for part in parts]

    def run(self, names, feeds, options):
        rows = next((len(feed) for feed in feeds.values() if getattr(feed, "ndim", 0)), None)
        is_wrong = self._gpu.meet("run", self._providers[0], self._model, rows)
        return [0 * one if is_wrong else one for one in self._real.run(names, feeds, options)]


def in_sandboxes(folder, patch):
    """The stand-in for each process that starts while `patch` lasts, on a machine with a sound driver."""
    from assay.runtime import machine
    from assay.runtime.engines.ort.cuda import CudaFacts

    (folder / "sitecustomize.py").write_text(
        "import assay.runtime.engines.ort.cuda as cuda\n"
        "from tests.runtime.stand_in_gpu import StandIn\n"
        "cuda.cuda_facts = cuda.CudaFacts\n"
        f"StandIn({str(folder)!r}).install()\n"
    )
    patch.syspath_prepend(folder)
    patch.setattr(machine, "_gpu", CudaFacts)
    return StandIn(folder)
