"""Reach the ONNX Runtime of a target: this process's own, or that of another Python environment."""

import signal
import socket
import subprocess
import weakref
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from assay.errors import OutsideFaultError, RunError
from assay.outside_faults import raise_if_machine_fault
from assay.runtime.engines.ort import native
from assay.runtime.engines.ort.errors import reason_in
from assay.runtime.engines.ort.placement import note_fault
from assay.runtime.sandbox.child import adopt
from assay.runtime.target import Target


def runtime_of(target: Target) -> native.Runtime:
    """Raises `OutsideFaultError` if the target's interpreter does not start."""
    return cast(native.Runtime, _ChildRuntime(target.python)) if target.python else native.Runtime()


def runtime_with_libraries(target: Target) -> native.Runtime:
    """A library that does not load is no model's fault, so that raises `OutsideFaultError` too."""
    runtime = runtime_of(target)
    for path in target.libraries:
        try:
            runtime.add_library(path)
        except Exception as error:
            raise OutsideFaultError(
                f"The operator library {path} cannot be loaded: {reason_in(str(error))} "
                "Name a library that every worker has, built for its ONNX Runtime."
            ) from None
    return runtime


class _ChildRuntime:
    """It passes each call to a `native.Runtime` in a process of its own, which lasts as long as it does."""

    def __init__(self, python: Path) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        try:
            self._process = subprocess.Popen(
                # Without -I it would import from Assay's environment, which is in the sandbox's PYTHONPATH.
                [python, "-I", native.__file__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                # What a runtime prints can quote a model's values.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise_if_machine_fault(error)
            raise OutsideFaultError(f"The interpreter {python} does not start: {error.strerror}.") from None
        finally:
            theirs.close()
        weakref.finalize(self, _end, self._process)
        adopt(self._process.pid)
        try:
            self._version = str(self._call("version"))
        except RunError:
            raise OutsideFaultError(f"The interpreter {python} cannot import onnxruntime.") from None

    def version(self) -> str:
        return self._version

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            native.send(self._connection, (method, arguments))
            error, result = native.receive(self._connection)
        except (EOFError, OSError):
            note_fault()
            self._process.kill()  # If it has died, this leaves its exit code as it is.
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise RunError(f"The target's ONNX Runtime crashed ({cause}). Try another version.") from None
        if error:
            raise error(result)
        return result


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
