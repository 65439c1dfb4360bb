"""One model loaded in ONNX Runtime, on the device that was asked for and no other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime as ort

from assay.errors import AssayError, InvalidModelError, RunError
from assay.formats.values import Value
from assay.machine_faults import raise_if_machine_fault
from assay.runtime.engines.ort import values as ort_values
from assay.runtime.engines.ort.cuda import preload
from assay.runtime.engines.ort.errors import is_device_fault, load_failure, run_failure
from assay.runtime.engines.ort.placement import note_fault, note_placement
from assay.runtime.target import CPU, CUDA, Target
from assay.text import is_storable

_FATAL_ONLY = 4
_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# Accepted outputs depend on it, so it can never change.
_SEED = 1


def session_options(target: Target) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = target.threads
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[target.optimizer])
    # Other workers share these cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if target.provider_name != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.use_deterministic_compute = target.repeatable
    for key, value in target.session_options:
        options.add_session_config_entry(key, value)
    return options


def _providers(target: Target) -> list[Any]:
    options = dict(target.options)
    if target.device == "cuda":
        preload()
    if target.provider_name == CUDA:
        # TF32 keeps ten bits of a float's mantissa, and timing picks other kernels from run to run.
        search = "HEURISTIC" if target.repeatable else "EXHAUSTIVE"
        options = {"use_tf32": str(int(target.tf32)), "cudnn_conv_algo_search": search, **options}
    return [(target.provider_name, options), *([] if target.provider_name == CPU else [CPU])]


def _noted(error: Exception) -> Exception:
    if is_device_fault(error):
        note_fault()
    return error


def _require_readable(model: Path) -> None:
    """ONNX Runtime gives no error number for a file that the machine keeps it from reading."""
    try:
        with model.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                continue
    except OSError as error:
        raise_if_machine_fault(error)


class Session:
    def __init__(self, model: Path | bytes, target: Target, options: Any = None) -> None:
        if isinstance(model, Path) and not is_storable(str(model)):
            raise InvalidModelError("ONNX Runtime cannot open a path that is not UTF-8. Rename it.")
        provider, providers = target.provider_name, _providers(target)
        ort.set_seed(_SEED)  # Random operators read it once, as the session is made.
        try:
            self._session = ort.InferenceSession(
                model if isinstance(model, bytes) else str(model),
                options or session_options(target),
                providers=providers,
                enable_fallback=0,
            )
        except Exception as error:
            if isinstance(model, Path):
                _require_readable(model)
            raise load_failure(_noted(error)) from error
        if provider != CPU:
            # The GPU build quietly takes the CPU when it finds no GPU, even with the fallback off.
            if self._session.get_providers()[0] != provider:
                note_fault()
                raise RunError(f"ONNX Runtime could not start {provider.removesuffix('ExecutionProvider')}.")
            note_placement(self._session)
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
            raise run_failure(_noted(error), quote_values=not private, inputs=inputs.values()) from None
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
