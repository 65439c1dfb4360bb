"""A child process that does the risky work, so that a crash, a hang or a leak costs one model alone.

It guards against faults, not attacks: the child has the same rights as its parent.
"""

import errno
import os
import pickle
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from assay.errors import AssayError, OutsideFaultError, UsageError
from assay.outside_faults import machine_fault_in, raise_if_machine_fault, scratch_fault
from assay.runtime.sandbox import turns
from assay.runtime.sandbox.checkpoint import CheckpointBuffer, new_checkpoint_file
from assay.runtime.sandbox.container import Container, own_container
from assay.runtime.sandbox.processes import START_SECONDS, has_fork_server, start

Result = TypeVar("Result")

_POLL_SECONDS = 0.02
# Asking for a child's size costs a tenth of a small model's time, and it cannot grow much in this long.
_WEIGHING_SECONDS = 0.05
# A child that a large model left this big is replaced, so that the next model starts in a small one.
_BLOATED_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int
    lasting_bytes: int = 0
    """What the work leaves in the child for good, as CUDA does its libraries."""


class SandboxError(AssayError):
    """The work crashed, broke a limit or raised a foreign error. The message is a predicate: "timed out"."""

    def __init__(
        self, cause: str, advice: str, checkpoint: Any, *, crashed: bool = False, is_bug: bool = False
    ) -> None:
        super().__init__(cause)
        self.advice = advice
        self.checkpoint = checkpoint
        """The last value that the work gave to `child.checkpoint`."""
        self.crashed = crashed
        self.is_bug = is_bug
        """Assay's own code raised an error that it did not expect."""


class _StartError(OutsideFaultError):
    """The child ended before it began the work, which is therefore not to blame."""


class _FullError(SandboxError):
    """The work was stopped because the container was about to reach its memory limit."""


class Sandbox(AbstractContextManager["Sandbox"]):
    """One child, kept from call to call and replaced after a fault. For one thread at a time."""

    def __init__(self, scratch: Path | None = None) -> None:
        """The child's temporary files go in `scratch`, where they are cleared even if it is killed."""
        self._scratch = scratch and str(scratch)
        self._child: _Child | None = None
        self._closed = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, limits: Limits, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)` in the child. What the function raises is raised here.

        A fault of the machine, and a child that does not start, raise `OutsideFaultError`.
        Work that is stopped because its container is nearly full is done again, with no other beside it.
        """
        if (container := own_container()) is None:
            return self._call(limits, function, arguments)
        with suppress(_FullError), turns.beside_others(container, self._require_open):
            return self._call(limits, function, arguments)
        with turns.alone(container, self._require_open):
            try:
                return self._call(limits, function, arguments)
            except _FullError:
                if (held := container.used()) > container.limit // 2:  # The child is gone by now.
                    raise _crowded_out(held, container) from None
                raise

    def close(self) -> None:
        """End the child for good. Another thread may call this to stop work in progress."""
        self._closed = True
        self.restart()

    def restart(self) -> None:
        """Give the next call a fresh child."""
        child, self._child = self._child, None
        if child:
            child.end()

    def _call(self, limits: Limits, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        was_used, had_server = self._child is not None, has_fork_server()
        try:
            return self._attempt(limits, function, arguments)
        except (SandboxError, _StartError) as fault:
            # Only the server can tell how a forked child has ended.
            is_in_doubt = was_used or had_server != has_fork_server()
            if not (is_in_doubt and (isinstance(fault, _StartError) or fault.crashed)):
                raise
        # An earlier model may have damaged the heap. Only a crash in a fresh child is this work's own.
        return self._attempt(limits, function, arguments)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("The run was stopped.")

    def _attempt(self, limits: Limits, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        self._require_open()
        try:
            child = self._child = self._child or _Child()
            succeeded, outcome = child.run(limits, (function, arguments, self._scratch))
        except OSError as error:
            self.restart()
            raise machine_fault_in(error) or _cannot_start(f"failed ({error.strerror})") from None
        except BaseException:
            self.restart()
            raise
        child.lasting_bytes = max(child.lasting_bytes, limits.lasting_bytes)
        most = min(_BLOATED_BYTES + child.lasting_bytes, limits.memory // 2)
        if child.is_retired or child.has_outgrown(most):
            self.restart()
        if not succeeded:
            raise outcome
        result: Result = outcome
        return result


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as stack:
            stack.callback(os.close, buffer := new_checkpoint_file())
            self._buffer, self._process = CheckpointBuffer(buffer), start([theirs.fileno(), buffer])
        self._connection = Connection(ours.detach())
        self._arrivals = select.poll()
        self._arrivals.register(self._connection, select.POLLIN)
        self._usage = psutil.Process(self._process.pid)
        self._adopted: list[psutil.Process] = []
        self.is_retired = False
        self.lasting_bytes = 0
        self._weighed_at = time.monotonic()

    def run(self, limits: Limits, request: tuple[Any, ...]) -> tuple[bool, Any]:
        """Whether the function returned, and what it returned or raised."""
        large_checkpoint, sent, container = b"", time.monotonic(), own_container()

        def last_checkpoint() -> Any:
            return pickle.loads(data) if (data := self._buffer.read() or large_checkpoint) else None

        def fault(cause: str, advice: str, **kind: bool) -> AssayError:
            self.end()  # Only then can the child no longer write its checkpoint.
            if self._process.returncode == -signal.SIGXFSZ:
                return scratch_fault(os.strerror(errno.EFBIG))
            if not self._buffer.started:
                return _cannot_start(cause if kind.get("crashed") else f"took more than {START_SECONDS:g} s")
            return SandboxError(cause, advice, last_checkpoint(), **kind)

        try:
            self._buffer.clear()
            self._connection.send_bytes(pickle.dumps((*request, container), pickle.HIGHEST_PROTOCOL))
            while True:
                if self._arrivals.poll(_POLL_SECONDS * 1000):
                    kind, content = self._connection.recv()
                    if kind == "checkpoint":
                        large_checkpoint = content
                    elif kind == "retire":
                        self.is_retired = True
                    elif kind == "adopt":
                        with suppress(psutil.Error):
                            self._adopted = [*filter(psutil.Process.is_running, self._adopted)]
                            self._adopted.append(psutil.Process(content))
                    elif kind == "broke":
                        raise fault(content, "This is a fault in Assay: please report it.", is_bug=True)
                    else:
                        return kind == "returned", content
                    continue
                started = self._buffer.started  # Imports come earlier, and do not count against the model.
                if time.monotonic() > (started + limits.seconds if started else sent + START_SECONDS):
                    advice = "Look for a loop that never ends, or raise the timeout."
                    raise fault(f"timed out after {limits.seconds:g} s", advice)
                if started and self.resident_bytes() > limits.memory:
                    cause = f"went over its memory limit of {limits.memory / 1e9:.3g} GB"
                    raise fault(cause, "Use smaller samples, or raise memory_limit.")
                if container and container.is_nearly_full():
                    self.end()
                    cause = f"needed more memory than its container's {container.limit / 1e9:.3g} GB allow"
                    advice = "Use smaller samples, or give the container more memory."
                    raise _FullError(cause, advice, last_checkpoint())
        except (EOFError, OSError) as error:
            raise_if_machine_fault(error)
            raise fault(*self._death(), crashed=True) from None

    def has_outgrown(self, size: int) -> bool:
        if (now := time.monotonic()) - self._weighed_at < _WEIGHING_SECONDS:
            return False
        self._weighed_at = now
        return self.resident_bytes() > size

    def resident_bytes(self) -> int:
        total = 0
        for process in (self._usage, *self._adopted):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        for process in self._adopted:
            with suppress(psutil.Error):
                process.kill()

    def _death(self) -> tuple[str, str]:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        if code == -signal.SIGKILL:
            return "was killed, most likely by the system for lack of memory", "Use fewer workers."
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return f"crashed ({cause})", "Check the export, or try another version of ONNX Runtime."


def _cannot_start(cause: str) -> _StartError:
    return _StartError(
        f"The process that runs models {cause} as it started. Check this machine's limits and its memory, "
        "and run `assay doctor`."
    )


def _crowded_out(held: int, container: Container) -> OutsideFaultError:
    return OutsideFaultError(
        f"This container is out of memory: {held / 1e9:.3g} GB of its {container.limit / 1e9:.3g} GB "
        "are in use with no model running. Give it more memory, or run less else in it."
    )
