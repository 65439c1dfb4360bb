"""OpenVINO as an engine."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# Importing OpenVINO reports to its telemetry, unless that package cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

openvino = import_module("openvino")

_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_SOURCE_POSITION = re.compile(r"(?:Exception from|Check '.*' failed at) \S+:\d+:")


class OpenVino:
    def __init__(self) -> None:
        self._core, self.version = openvino.Core(), openvino.__version__.partition("-")[0]

    def load(self, model: Path, *, threads: int, options: Mapping[str, str]) -> "_Session":
        """The option `device` is OpenVINO's name for one. The others are its properties."""
        properties = dict(options)
        device = properties.pop("device", "CPU")
        if device == "CPU":  # Other workers share these cores, so no thread is pinned to one.
            properties = {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO", **properties}
        with _in_brief():
            return _Session(self._core.compile_model(self._core.read_model(str(model)), device, properties))


class _Session:
    def __init__(self, compiled: Any) -> None:
        self._compiled, hint = compiled, compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = _PRECISIONS.get(hint, "float32")  # With no hint, it keeps the graph's own types.

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A port has every name of its value, such as that of an input which an output passes on."""
        ports = enumerate(self._compiled.inputs)
        feeds = {place: _feed(inputs[name]) for place, port in ports for name in port.names & inputs.keys()}
        with _in_brief():
            results = self._compiled(feeds, share_inputs=False)
        return {
            name: results[place] for place, port in enumerate(self._compiled.outputs) for name in port.names
        }


def _feed(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.type.__module__ != "numpy":
        raise NotImplementedError("It takes only tensors of numpy's own types")
    return value.astype(str) if value.dtype.kind == "O" else value


@contextmanager
def _in_brief() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(_SOURCE_POSITION.sub("", str(error))) from None
