"""Run models on an engine other than ONNX Runtime: Assay's own OpenVINO, or one that a package adds."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import numpy as np
import onnx

from assay.errors import AssayError, RunError, UnsupportedModelError, UsageError
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.onnx_import.tensor_data import load_external
from assay.formats.ort_file import is_ort_name
from assay.formats.values import Value
from assay.onnx_walk import all_tensors
from assay.outside_faults import memory_limit_fault, raise_if_machine_fault
from assay.runtime.engines.interface import ENTRY_POINTS, Engine
from assay.runtime.engines.placement import note_precision
from assay.runtime.engines.trial import trial_model
from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME
from assay.text import suggestion

_OWN = EntryPoint("openvino", "assay.runtime.engines.openvino:OpenVino", ENTRY_POINTS)
_LONGEST_REASON = 500
_LARGEST_IN_ONE_FILE = 2**30


@cache
def engine_named(name: str) -> Engine:
    """Raises `UsageError` for one that this environment lacks, or that does not start."""
    known = {point.name: point for point in (*entry_points(group=ENTRY_POINTS), _OWN)}
    if name not in known:
        names = [ONNX_RUNTIME, *sorted(known)]
        advice = suggestion(name, names) or f" The engines here are {', '.join(names)}."
        raise UsageError(f"There is no engine {name!r}.{advice}")
    try:
        engine: Engine = known[name].load()()
    except ImportError as error:
        package = (error.name or name).partition(".")[0]
        raise UsageError(f"The engine {name} needs the package {package}. Install it.") from None
    except Exception as error:
        raise UsageError(f"The engine {name} does not start: {_reason(error)}") from None
    return engine


@lru_cache(maxsize=16)
def trial_precision(target: Target) -> str:
    return OtherSession(trial_model(), target).precision


def session_of_edited(model: OnnxModel, proto: onnx.ModelProto, target: Target) -> "OtherSession":
    for tensor in all_tensors(proto):
        load_external(model, tensor)
    return OtherSession(proto, target)


class OtherSession:
    """It turns an engine's exceptions into statuses, and keeps private values out of them."""

    def __init__(self, model: Path | bytes | onnx.ModelProto, target: Target) -> None:
        engine, self._target = engine_named(target.engine), target
        self._name = f"{target.engine} {engine.version}"
        path = model if isinstance(model, Path) else self._written(model)
        if is_ort_name(path.name):
            raise UnsupportedModelError(
                f"Only ONNX Runtime reads {path.name}. Use the file that it was made from."
            )
        self._outputs = [port.name for port in read_structure(path).proto.graph.output]
        try:
            self._session = engine.load(path, threads=target.threads, options=dict(target.options))
        except Exception as error:
            message = f"{self._name} cannot load the model: {_reason(error)}"
            raise _limit_met(error) or UnsupportedModelError(message) from None

    @property
    def precision(self) -> str:
        return self._session.precision

    def run(self, inputs: Mapping[str, Value], *, private: bool = False) -> dict[str, Value]:
        try:
            outputs = self._session.run(inputs)
        except Exception as error:
            reason = (
                "the reason is withheld, since it may quote a private value." if private else _reason(error)
            )
            kind = UnsupportedModelError if isinstance(error, NotImplementedError) else RunError
            raise _limit_met(error) or kind(f"{self._name} could not run the model: {reason}") from None
        if lacking := [name for name in self._outputs if name not in outputs]:
            raise RunError(f"{self._name} does not give the output {lacking[0]!r}.")
        note_precision(self._target, self.precision)
        return {name: _as_value(outputs[name]) for name in self._outputs}

    def _written(self, model: bytes | onnx.ModelProto) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="engine-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else model
        is_large = sum(len(tensor.raw_data) for tensor in all_tensors(proto)) > _LARGEST_IN_ONE_FILE
        onnx.save(proto, folder / "model.onnx", save_as_external_data=is_large, location="weights")
        return folder / "model.onnx"


def _as_value(output: object) -> Value:
    if output is None or isinstance(output, dict):
        return output
    if isinstance(output, list):
        return [_as_value(member) for member in output]
    array = np.asarray(output)
    return array.astype(object) if array.dtype.kind == "U" else array


def _limit_met(error: Exception) -> AssayError | None:
    if isinstance(error, OSError):
        raise_if_machine_fault(error)
    return memory_limit_fault() if isinstance(error, MemoryError) else None


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return (text[:_LONGEST_REASON] + "..." if len(text) > _LONGEST_REASON else text).removesuffix(".") + "."
