"""One model in ONNX Runtime, and whose fault it is when that fails.

Every session is made here, so this holds for every command and check: an error on a device counts against
the model only after the same call has been tried on the CPU, and the device has run the trial model.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from assay.errors import (
    AssayError,
    DeviceError,
    InvalidModelError,
    OutsideFaultError,
    RunError,
    UnsupportedModelError,
)
from assay.formats.values import Array, Value
from assay.outside_faults import raise_if_machine_fault
from assay.runtime.engines.device_use import DeviceFailure, end_work, note_device, note_failure
from assay.runtime.engines.ort import errors
from assay.runtime.engines.ort.environment import runtime_with_libraries
from assay.runtime.engines.ort.health import trial_failure
from assay.runtime.engines.ort.loaded import LoadedModel, Loading
from assay.runtime.engines.ort.tf32 import require_stated_tf32
from assay.runtime.engines.placement import note_fault, note_placement
from assay.runtime.target import CPU, Target
from assay.text import is_storable

_OTHER_VERSIONS = "Try other versions of ONNX Runtime and of its libraries, or other operators."
_LESS_MEMORY = "Use smaller inputs, or free the device's memory."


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
        self._target, self._runtime = target, runtime_with_libraries(target)
        loading = Loading(model, arena, weights or {}, optimized_copy)
        if self._is_on_device:
            self._loading = loading
            note_device(target)
            require_stated_tf32(self._runtime, target)
        try:
            self._loaded = LoadedModel(self._runtime, loading, target)
        except Exception as error:
            if isinstance(model, Path):
                _require_readable(model)
            raise self._load_failure(error) from None
        if self._is_on_device:
            note_placement(self._runtime.placement)

    def run(self, inputs: Mapping[str, Value], *, private: bool = False) -> dict[str, Value]:
        try:
            return self._loaded.run(inputs)
        except NotImplementedError as error:
            raise UnsupportedModelError(str(error)) from None
        except (OutsideFaultError, UnsupportedModelError):  # Assay's own, from before the device had a part.
            raise
        except Exception as error:
            raise self._run_failure(error, inputs, private) from None

    @property
    def _is_on_device(self) -> bool:
        return self._target.provider_name != CPU

    @cached_property
    def _on_cpu(self) -> "OrtSession | AssayError":
        """It is kept, since a model may refuse one probe after another."""
        target = replace(self._target, device="cpu", provider=None, options=(), session_options=())
        loading = self._loading
        try:
            return OrtSession(loading.model, target, arena=False, weights=loading.weights)
        except AssayError as error:
            return error

    def _load_failure(self, error: Exception) -> AssayError:
        failure = errors.load_failure(_noted(error), self._runtime.version())
        if not self._is_on_device or isinstance(failure, OutsideFaultError):
            return failure

        def refusal() -> AssayError | None:
            on_cpu = self._on_cpu
            if isinstance(on_cpu, UnsupportedModelError):  # That says nothing of a model that is for a GPU.
                return failure if isinstance(failure, UnsupportedModelError) else None
            return on_cpu if isinstance(on_cpu, AssayError) else None

        return self._examined(error, failure, errors.reason_in(str(error)), refusal)

    def _run_failure(self, error: Exception, inputs: Mapping[str, Value], private: bool) -> AssayError:
        version, values = self._runtime.version(), inputs.values()
        failure = errors.run_failure(_noted(error), version, private=private, inputs=values)
        if not self._is_on_device or isinstance(failure, OutsideFaultError):
            return failure
        reason = errors.run_reason(error, private=private, inputs=values)

        def refusal() -> AssayError | None:
            on_cpu = self._on_cpu
            if isinstance(on_cpu, OutsideFaultError):
                return on_cpu
            if isinstance(on_cpu, OrtSession):
                try:
                    on_cpu.run(inputs, private=private)
                    return None
                except (OutsideFaultError, RunError) as own:
                    return own
                except UnsupportedModelError:
                    pass
            # Only the device can run it. The error's text has to decide, so the result is not to be reused.
            note_failure(DeviceFailure(self._cause(reason), _OTHER_VERSIONS))
            return None if errors.is_device_fault(error) else failure

        return self._examined(error, failure, reason, refusal)

    def _examined(
        self, error: Exception, failure: AssayError, reason: str, ask_cpu: Callable[[], AssayError | None]
    ) -> AssayError:
        """What to raise for an error on the device. `ask_cpu` gives the model's own error, if it has one."""
        # The device goes first, since the CPU can take long enough to break the model's limits.
        obstacle, refusal = trial_failure(self._target), ask_cpu()
        if not obstacle and refusal:
            return refusal
        if not obstacle and errors.is_not_implemented(error):
            return failure
        is_full, cause = errors.is_out_of_memory(error), self._cause(reason)
        on_cpu = "It fails on the CPU too." if refusal else "The CPU does not have this error."
        advice = f"The device passes its trial. {on_cpu} {_LESS_MEMORY if is_full else _OTHER_VERSIONS}"
        note_fault()
        note_failure(DeviceFailure(cause, advice, is_limit=is_full or refusal is not None))
        if obstacle:  # Only a new process can tell a broken device from one that this model left unusable.
            end_work(OutsideFaultError(f"The device does not work in this process. {obstacle}"))
        blame = DeviceError(f"The model {cause}. {advice}")
        if is_full:
            end_work(blame)
        return blame

    def _cause(self, reason: str) -> str:
        return f"failed on {self._target.provider_label} ({reason.removesuffix('.')})"


def _noted(error: Exception) -> Exception:
    if errors.is_device_fault(error):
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
