"""One model loaded in ONNX Runtime, on the device that was asked for and no other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from assay.errors import AssayError, InvalidModelError, RunError, UnsupportedModelError
from assay.formats.values import Array, Value
from assay.outside_faults import raise_if_machine_fault
from assay.runtime.engines.ort import values as ort_values
from assay.runtime.engines.ort.environment import runtime_with_libraries
from assay.runtime.engines.ort.errors import is_device_fault, load_failure, run_failure
from assay.runtime.engines.placement import note_fault, note_placement
from assay.runtime.target import CPU, CUDA, Target
from assay.text import is_storable

_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


def _options(
    target: Target, arena: bool, optimized_copy: Path | None
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The attributes of ONNX Runtime's session options, and their entries."""
    attributes: dict[str, Any] = {"intra_op_num_threads": target.threads}
    attributes["enable_cpu_mem_arena"] = attributes["enable_mem_pattern"] = arena
    entries = [("session.intra_op.allow_spinning", "0")]  # Other workers share these cores.
    if target.provider_name != CPU:
        attributes["use_deterministic_compute"] = target.repeatable
        entries.append(("session.record_ep_graph_assignment_info", "1"))
    if optimized_copy:
        attributes["optimized_model_filepath"] = str(optimized_copy)
        entries.append(("session.optimized_model_external_initializers_file_name", "weights"))
    return attributes, [*entries, *target.session_options]


def _providers(target: Target) -> list[Any]:
    options = dict(target.options)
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


class OrtSession:
    def __init__(
        self,
        model: Path | bytes,
        target: Target,
        *,
        arena: bool,
        optimized_copy: Path | None = None,
        weights: dict[str, Array] | None = None,
    ) -> None:
        if isinstance(model, Path) and not is_storable(str(model)):
            raise InvalidModelError("ONNX Runtime cannot open a path that is not UTF-8. Rename it.")
        self._runtime, wanted = runtime_with_libraries(target), target.provider_name
        try:
            provider = self._runtime.load(
                model if isinstance(model, bytes) else str(model),
                _providers(target),
                target.device == "cuda",
                _LEVELS[target.optimizer],
                *_options(target, arena, optimized_copy),
                weights or {},
                list(target.disabled_optimizations),
            )
        except AssayError:
            raise
        except Exception as error:
            if isinstance(model, Path):
                _require_readable(model)
            raise load_failure(_noted(error), self._runtime.version()) from error
        if wanted != CPU:
            # The GPU build quietly takes the CPU when it finds no GPU, even with the fallback off.
            if provider != wanted:
                note_fault()
                raise RunError(f"ONNX Runtime could not start {wanted.removesuffix('ExecutionProvider')}.")
            note_placement(self._runtime.placement)
        self._output_types = self._runtime.output_types()

    def run(self, inputs: Mapping[str, Value], *, private: bool = False) -> dict[str, Value]:
        plain = [name for name, kind in self._output_types.items() if ort_values.is_plain(kind)]
        others = [name for name, kind in self._output_types.items() if not ort_values.is_plain(kind)]
        try:
            outputs = self._run_plain(plain, inputs) | self._run_others(others, inputs)
        except AssayError:
            raise
        except NotImplementedError as error:
            raise UnsupportedModelError(str(error)) from None
        except Exception as error:
            version = self._runtime.version()
            raise run_failure(_noted(error), version, private=private, inputs=inputs.values()) from None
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
