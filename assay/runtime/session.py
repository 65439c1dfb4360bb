"""One model loaded in ONNX Runtime, on the device that was asked for and no other."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import onnxruntime as ort

from assay.errors import AssayError, RunError
from assay.formats.values import Value
from assay.runtime import ort_values
from assay.runtime.ort_errors import load_failure, run_failure

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
# TF32 keeps ten bits of a float's mantissa, and the default search picks other kernels from run to run.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
_FATAL_ONLY = 4
_LEVELS = {
    False: "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    True: "ORT_ENABLE_ALL",
}
# Accepted outputs depend on it, so it can never change.
_SEED = 1


@dataclass(frozen=True)
class Target:
    device: Literal["cpu", "cuda"] = "cpu"
    threads: int = 1
    """0 is one a core."""
    optimize: bool | Literal["basic", "extended"] = True
    """ONNX Runtime's optimizer: off, one of its middle levels, or all of it."""


def session_options(target: Target) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = target.threads
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[target.optimize])
    # Other workers share these cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@cache
def _cuda_providers() -> list[Any]:
    if hasattr(ort, "preload_dlls"):  # It finds the CUDA libraries that pip installed.
        ort.preload_dlls()
    return [(CUDA, _CUDA_OPTIONS), CPU]


class Session:
    def __init__(self, model: Path | bytes, target: Target, options: Any = None) -> None:
        providers = _cuda_providers() if target.device == "cuda" else [CPU]
        ort.set_seed(_SEED)  # Random operators read it once, as the session is made.
        try:
            self._session = ort.InferenceSession(
                model if isinstance(model, bytes) else str(model),
                options or session_options(target),
                providers=providers,
                enable_fallback=0,
            )
        except Exception as error:
            raise load_failure(error) from error
        # The GPU build quietly takes the CPU when it finds no GPU, even with the fallback off.
        if target.device == "cuda" and self._session.get_providers()[0] != CUDA:
            raise RunError("ONNX Runtime could not start CUDA. Check the GPU, its driver, CUDA and cuDNN.")
        self._output_types = {output.name: output.type for output in self._session.get_outputs()}

    def run(self, inputs: Mapping[str, Value], *, private: bool = False) -> dict[str, Value]:
        """Every output. With `private`, an error leaves out whatever could quote an input."""
        plain = [name for name, kind in self._output_types.items() if ort_values.is_plain(kind)]
        others = [name for name, kind in self._output_types.items() if not ort_values.is_plain(kind)]
        try:
            outputs = self._run_plain(plain, inputs) | self._run_others(others, inputs)
        except AssayError:
            raise
        except Exception as error:
            raise run_failure(error, quote_values=not private) from None
        return {name: outputs[name] for name in self._output_types}

    def _run_plain(self, names: list[str], inputs: Mapping[str, Value]) -> dict[str, Value]:
        if not names:
            return {}
        feeds = {name: ort_values.to_feed(value) for name, value in inputs.items()}
        return {
            name: ort_values.from_fetch(fetched, self._output_types[name])
            for name, fetched in zip(names, self._session.run(names, feeds), strict=True)
        }

    def _run_others(self, names: list[str], inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Outputs of types that numpy lacks. They come as OrtValues, from a call that takes only those."""
        if not names:
            return {}
        types = {declared.name: declared.type for declared in self._session.get_inputs()}
        feeds = {
            name: ort_values.to_ort_value(value, types.get(name, ""))
            for name, value in inputs.items()
            if value is not None
        }
        fetched = self._session.run_with_ort_values(names, feeds)
        return dict(zip(names, map(ort_values.from_ort_value, fetched), strict=True))
