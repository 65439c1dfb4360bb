"""Reach the ONNX Runtime of a target: this process's own, or that of another Python environment."""

import signal
import socket
import subprocess
import weakref
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from assay.errors import OutsideFaultError, RunError
from assay.outside_faults import raise_if_machine_fault
from assay.runtime.engines.gauge import Gauge
from assay.runtime.engines.ort import native
from assay.runtime.engines.ort.errors import reason_in
from assay.runtime.engines.placement import note_fault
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


class ChildGauge(Gauge):
    """Of the process of another environment."""

    def __init__(self, python: Path) -> None:
        self._child = _child_of(python)
        super().__init__(self._child.process.pid)

    def seconds(self) -> tuple[float, float]:
        wall, work = self._child.ask("seconds")
        return wall, work

    def trim(self) -> None:
        self._child.ask("drop", [])


class _ChildRuntime:
    """It passes each call to a `native.Runtime` in the environment's process, for as long as it lasts."""

    def __init__(self, python: Path) -> None:
        self._child, self._number = _child_of(python), next(_numbers)
        weakref.finalize(self, self._child.drop, self._number).atexit = False

    def version(self) -> str:
        return self._child.version

    def __getattr__(self, method: str) -> Any:
        return partial(self._child.ask, "call", self._number, method)


_numbers = count(1)
_children: dict[Path, "_Child"] = {}


def _child_of(python: Path) -> "_Child":
    """One for all sessions, since a node-by-node run makes hundreds. It ends with this process."""
    if python not in _children or _children[python].process.poll() is not None:
        _children[python] = _Child(python)
    return _children[python]


class _Child:
    def __init__(self, python: Path) -> None:
        self._dropped: list[int] = []
        self._is_busy = False
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        try:
            self.process = subprocess.Popen(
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
        weakref.finalize(self, _end, self.process)
        adopt(self.process.pid)
        try:
            self.version = str(self.ask("call", 0, "version"))
        except RunError:
            raise OutsideFaultError(f"The interpreter {python} cannot import onnxruntime.") from None

    def ask(self, method: str, *arguments: Any) -> Any:
        """The result of a method of `native._Host`."""
        self._is_busy = True
        try:
            native.send(self._connection, (method, arguments))
            error, result = native.receive(self._connection)
        except (EOFError, OSError):
            note_fault()
            self.process.kill()  # If it has died, this leaves its exit code as it is.
            code = self.process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise RunError(f"The target's ONNX Runtime crashed ({cause}). Try another version.") from None
        finally:
            self._is_busy = False
        if error:
            raise error(result)
        return result

    def drop(self, number: int) -> None:
        """The garbage collector can call this in the middle of a call. The next drop then includes it."""
        self._dropped.append(number)
        if not self._is_busy and self.process.poll() is None:
            numbers, self._dropped = self._dropped, []
            with suppress(RunError):
                self.ask("drop", numbers)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
