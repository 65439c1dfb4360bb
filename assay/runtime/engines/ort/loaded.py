"""A model loaded in ONNX Runtime, on the provider that was asked for and no other.

ONNX Runtime's exceptions pass through. `session.py` finds out whose fault they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assay.errors import RunError
from assay.formats.values import Array, Value
from assay.runtime.engines.ort import values as ort_values
from assay.runtime.engines.ort.native import Runtime
from assay.runtime.target import CPU, CUDA, Target

_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


@dataclass(frozen=True)
class Loading:
    """What to load, on any target."""

    model: Path | bytes
    arena: bool = True
    weights: dict[str, Array] = field(default_factory=dict)
    optimized_copy: Path | None = None


def _options(target: Target, loading: Loading) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The attributes of ONNX Runtime's session options, and their entries."""
    attributes: dict[str, Any] = {"intra_op_num_threads": target.threads}
    attributes["enable_cpu_mem_arena"] = attributes["enable_mem_pattern"] = loading.arena
    entries = [("session.intra_op.allow_spinning", "0")]  # Other workers share these cores.
    if target.provider_name != CPU:
        attributes["use_deterministic_compute"] = target.repeatable
        entries.append(("session.record_ep_graph_assignment_info", "1"))
    if loading.optimized_copy:
        attributes["optimized_model_filepath"] = str(loading.optimized_copy)
        entries.append(("session.optimized_model_external_initializers_file_name", "weights"))
    return attributes, [*entries, *target.session_options]


def _providers(target: Target) -> list[Any]:
    options = dict(target.options)
    if target.provider_name == CUDA:
        # TF32 keeps ten bits of a float's mantissa, and timing picks other kernels from run to run.
        search = "HEURISTIC" if target.repeatable else "EXHAUSTIVE"
        options = {"use_tf32": str(int(target.tf32)), "cudnn_conv_algo_search": search, **options}
    return [(target.provider_name, options), *([] if target.provider_name == CPU else [CPU])]


class LoadedModel:
    def __init__(self, runtime: Runtime, loading: Loading, target: Target) -> None:
        provider = runtime.load(
            loading.model if isinstance(loading.model, bytes) else str(loading.model),
            _providers(target),
            target.device == "cuda",
            _LEVELS[target.optimizer],
            *_options(target, loading),
            loading.weights,
            list(target.disabled_optimizations),
        )
        # The GPU build quietly takes the CPU when it finds no GPU, even with the fallback off.
        if target.provider_name not in (CPU, provider):
            raise RunError(f"ONNX Runtime could not start {target.provider_label}.")
        self._runtime, self._output_types = runtime, runtime.output_types()

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        plain = [name for name, kind in self._output_types.items() if ort_values.is_plain(kind)]
        others = [name for name, kind in self._output_types.items() if not ort_values.is_plain(kind)]
        outputs = self._run_plain(plain, inputs) | self._run_others(others, inputs)
        return {name: outputs[name] for name in self._output_types}

    def _run_plain(self, names: list[str], inputs: Mapping[str, Value]) -> dict[str, Value]:
        if not names:
            return {}
        feeds = {name: ort_values.to_feed(value) for name, value in inputs.items()}
        return {
            name: ort_values.from_fetch(fetched, self._output_types[name])
            for name, fetched in zip(names, self._runtime.run(names, feeds), strict=True)
        }

    def _run_others(self, names: list[str], inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Outputs of types that numpy lacks. They come from a call that takes no numpy arrays either."""
        if not names:
            return {}
        types = self._runtime.input_types()
        feeds = {
            name: ort_values.to_raw_feed(value, types.get(name, ""))
            for name, value in inputs.items()
            if value is not None
        }
        return dict(zip(names, map(ort_values.from_raw, self._runtime.run_raw(names, feeds)), strict=True))
