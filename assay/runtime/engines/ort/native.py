"""The calls into ONNX Runtime, which take and give only built-in types and numpy arrays.

This file is also the script that a target's own interpreter runs. It must therefore import nothing of
Assay's, and work on Python 3.8 with numpy 1.
"""

from __future__ import annotations

import ctypes
import io
import os
import pickle
import re
import sys
import tempfile
import threading
import time
from contextlib import redirect_stdout, suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnxruntime as ort

_INFO, _FATAL_ONLY = 1, 4
_APPLIED = re.compile(rb"GraphTransformer (\w+) modified: 1")
# Accepted outputs depend on it, so it can never change.
_SEED = 1
_TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
_is_tf32_forbidden: bool | None = None


@lru_cache
def preload() -> None:
    """Find the CUDA libraries that pip installed."""
    if hasattr(ort, "preload_dlls"):
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()


@lru_cache
def _without_fallback(session_class: Any) -> Any:
    """Before 1.23, `enable_fallback=0` is ignored. After an error, such a session loads again on the CPU,
    with no optimizer disabled, and only prints the cause."""
    if not isinstance(session_class, type):  # Some tool has wrapped it.
        return session_class
    never = property(lambda _: False, lambda *_: None)
    return type(session_class.__name__, (session_class,), {"_enable_fallback": never})


class Runtime:
    """It holds one session. `NotImplementedError` says what ONNX Runtime's Python interface cannot do."""

    def __init__(self) -> None:
        self._options = ort.SessionOptions()
        self._options.log_severity_level = _FATAL_ONLY

    def add_library(self, path: str) -> None:
        """Of custom operators, for the session that is loaded next."""
        self._options.register_custom_ops_library(path)

    def version(self) -> str:
        return str(ort.__version__)

    def providers(self) -> list[str]:
        return list(ort.get_available_providers())

    def settle_tf32(self, forbid: bool | None) -> bool:
        """Whether TF32 is off in this whole process. Only the first call decides. None leaves it as it is."""
        global _is_tf32_forbidden
        if _is_tf32_forbidden is None:
            if forbid:
                os.environ[_TF32_OVERRIDE] = "0"
            elif forbid is not None:
                os.environ.pop(_TF32_OVERRIDE, None)
            _is_tf32_forbidden = os.environ.get(_TF32_OVERRIDE) == "0"
        return _is_tf32_forbidden

    def load(
        self,
        model: str | bytes,
        providers: list[Any],
        needs_cuda: bool,
        level: str,
        attributes: dict[str, Any],
        entries: list[tuple[str, str]],
        weights: dict[str, Any],
        disabled_optimizers: list[str],
    ) -> str:
        """The provider that the session got. `attributes` and `entries` are those of its options."""
        if needs_cuda:
            preload()
        options = self._options
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        for name, value in attributes.items():
            setattr(options, name, value)
        for entry in entries:
            options.add_session_config_entry(*entry)
        # ONNX Runtime may go on reading the arrays for as long as the session lives.
        self._weights = weights, [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        if weights:
            options.add_external_initializers(list(weights), self._weights[1])
        ort.set_seed(_SEED)  # Random operators read it once, as the session is made.
        self._session = _without_fallback(ort.InferenceSession)(
            model, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled_optimizers
        )
        return str(self._session.get_providers()[0])

    def transformers(self, model: str, provider: str) -> list[str]:
        """The graph transformers that this release applies to the model. Only its log tells."""
        self._options.log_severity_level = _INFO
        with tempfile.TemporaryFile() as log:
            standard_error = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                with suppress(Exception):  # One of them may be why the model does not load.
                    ort.InferenceSession(model, self._options, providers=[provider])
            finally:
                os.dup2(standard_error, 2)
                os.close(standard_error)
            log.seek(0)
            return [name.decode() for name in dict.fromkeys(_APPLIED.findall(log.read()))]

    def input_types(self) -> dict[str, str]:
        return {port.name: port.type for port in self._session.get_inputs()}

    def output_types(self) -> dict[str, str]:
        return {port.name: port.type for port in self._session.get_outputs()}

    def placement(self) -> list[tuple[str, str, str]]:
        """Each node's provider, operator and name. An older ONNX Runtime does not tell."""
        parts: list[Any] = getattr(self._session, "get_provider_graph_assignment_info", list)()
        return [(part.ep_name, node.op_type, node.name) for part in parts for node in part.get_nodes()]

    def run(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        results = self._session.run(names, {name: _native(feed) for name, feed in feeds.items()})
        if not all(one is None or isinstance(one, (np.ndarray, list, dict)) for one in results):
            raise NotImplementedError("Assay cannot read a sparse output. Make it dense.")
        return [_owned(one) for one in results]

    def run_raw(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        """`run` for outputs of types that numpy lacks. Each comes as its element type, shape and bytes."""
        native = {name: _native(feed) for name, feed in feeds.items()}
        return [_raw(value) for value in self._session.run_with_ort_values(names, native)]


def _owned(result: Any) -> Any:
    """An older ONNX Runtime puts an input's memory into a sequence, and does not keep that input alive."""
    if not isinstance(result, list):
        return result
    return [one.copy() if isinstance(one, np.ndarray) else one for one in result]


def _native(feed: Any) -> Any:
    """A tuple is a tensor's element type, shape and bytes. Bytes are a model that computes the value."""
    if isinstance(feed, list):
        return [_native(member) for member in feed]
    if isinstance(feed, bytes):
        session = ort.InferenceSession(feed, providers=["CPUExecutionProvider"])
        return session.run_with_ort_values(["out"], {})[0]
    if not isinstance(feed, tuple):
        return feed
    element, shape, data = feed
    _require_raw_access()
    value = ort.OrtValue.ortvalue_from_shape_and_type(shape, element)
    if len(data) != value.tensor_size_in_bytes():
        raise NotImplementedError(f"ONNX Runtime cannot take {value.data_type()} from Python.")
    if data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _raw(value: Any) -> tuple[int, list[int], bytes] | None:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise NotImplementedError(f"ONNX Runtime cannot return {value.data_type()} to Python.")
    _require_raw_access()
    size = value.tensor_size_in_bytes()
    return value.element_type(), value.shape(), ctypes.string_at(value.data_ptr(), size) if size else b""


def _require_raw_access() -> None:
    if not hasattr(ort.OrtValue, "tensor_size_in_bytes"):
        raise NotImplementedError(f"ONNX Runtime {ort.__version__} cannot pass a type that numpy lacks.")


class _Writer(pickle.Pickler):
    def persistent_id(self, array: Any) -> Any:
        """numpy 1 cannot read the pickles of numpy 2, so an array goes as its type, shape and elements."""
        if not isinstance(array, np.ndarray):
            return None
        elements = list(map(str, array.flat)) if array.dtype.hasobject else array.tobytes()
        return array.dtype.str, array.shape, elements


class _Reader(pickle.Unpickler):
    def persistent_load(self, parts: Any) -> Any:
        dtype, shape, elements = parts
        flat = np.array(elements, dtype) if isinstance(elements, list) else np.frombuffer(elements, dtype)
        return flat.reshape(shape).copy()


def send(connection: Connection, message: Any) -> None:
    _Writer(stream := io.BytesIO(), protocol=4).dump(message)
    connection.send_bytes(stream.getbuffer())


def receive(connection: Connection) -> Any:
    return _Reader(io.BytesIO(connection.recv_bytes())).load()


class _Host:
    """The runtimes that the parent holds, by their numbers."""

    def __init__(self) -> None:
        self._runtimes: dict[int, Runtime] = {}
        self._seconds = 0.0, 0.0

    def call(self, number: int, method: str, *arguments: Any) -> Any:
        if number not in self._runtimes:
            self._runtimes[number] = Runtime()
        wall, work = self._seconds[0] - time.perf_counter(), self._seconds[1] - time.process_time()
        result = getattr(self._runtimes[number], method)(*arguments)
        self._seconds = wall + time.perf_counter(), work + time.process_time()
        return result

    def drop(self, numbers: list[int]) -> None:
        for number in numbers:
            self._runtimes.pop(number, None)
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)

    def seconds(self) -> tuple[float, float]:
        """Those that its calls have taken, by the clock and of the CPU. Sending their values is not in it."""
        return self._seconds


def _serve(connection: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    host = _Host()
    while True:
        method, arguments = receive(connection)
        try:
            send(connection, (None, getattr(host, method)(*arguments)))
        except Exception as error:
            # The other side may lack the error's class, and tells only these two from the rest.
            kind = next((one for one in (MemoryError, NotImplementedError) if isinstance(error, one)), None)
            send(connection, (kind or RuntimeError, str(error)))
        del arguments  # They can hold a model.


def _end_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
