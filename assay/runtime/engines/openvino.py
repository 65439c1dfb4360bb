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
            return _Session(self._core, self._core.read_model(str(model)), device, properties)


class _Session:
    def __init__(self, core: Any, model: Any, device: str, properties: dict[str, str]) -> None:
        self._core, self._model, self._device, self._properties = core, model, device, properties
        # An output that is named twice, or that passes an input on, has all those names.
        self._outputs = [port.get_names() for port in model.outputs]
        self._inputs = [port.get_names() for port in model.inputs]
        # OpenVINO compiles no input of unknown rank, so such a model waits for its values.
        self._lacks_ranks = any(port.get_partial_shape().rank.is_dynamic for port in model.inputs)
        self._compiled = None if self._lacks_ranks else core.compile_model(model, device, properties)
        self.precision = ""

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {
            place: _feed(inputs[name])
            for place, names in enumerate(self._inputs)
            for name in names & inputs.keys()
        }
        with _in_brief():
            compiled = self._compiled or self._compiled_for(feeds)
            results = compiled(feeds, share_inputs=False)
        kind = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = _PRECISIONS.get(kind, "float32")  # With no hint, it keeps the graph's own types.
        return {name: results[place] for place, names in enumerate(self._outputs) for name in names}

    def _compiled_for(self, feeds: Mapping[int, Any]) -> Any:
        model = self._model.clone()
        model.reshape({place: openvino.PartialShape(list(feed.shape)) for place, feed in feeds.items()})
        return self._core.compile_model(model, self._device, self._properties)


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
