"""Start a sandbox's process: afresh, or in a few milliseconds as a fork of one that has done the imports."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

import psutil

START_SECONDS = 300.0

_POLL_SECONDS = 0.002

_server: "_ForkServer | None" = None
_users, _counting = 0, threading.Lock()


@contextmanager
def warm_starts(*modules: str) -> Iterator[None]:
    """While any such block lasts, sandboxes are forked. They start with these modules; see `preload`."""
    global _server, _users
    with _counting:
        _users += 1
        if _server is None and sys.platform == "linux":  # Elsewhere, system libraries do not survive a fork.
            with suppress(OSError):  # The sandbox that needs a process reports that.
                _server = _ForkServer()
    try:
        preload(*modules)
        yield
    finally:
        with _counting:
            _users -= 1
            if _server and not _users:
                _server.end()
                _server = None


def preload(*modules: str) -> None:
    """Have later sandboxes start with these modules. Another process imports them while this one goes on."""
    if server := _server:
        server.preload(modules)


def has_fork_server() -> bool:
    return bool((server := _server) and server.is_alive)


def start(descriptors: Sequence[int]) -> "subprocess.Popen[bytes] | Forked":
    """A process that serves on those descriptors."""
    server = _server
    return (server and server.fork(descriptors)) or _spawn("child", descriptors, _environment())


class Forked:
    """As much of `Popen` as a sandbox needs. The process is the fork server's child, and not this one's."""

    def __init__(self, server: "_ForkServer", pid: int) -> None:
        self._server, self._process, self._reaping = server, psutil.Process(pid), threading.Lock()
        self.pid = pid
        self.returncode: int | None = None

    def kill(self) -> None:
        with suppress(psutil.Error):  # It knows a process from a later one with the same id.
            self._process.kill()

    def wait(self, timeout: float = START_SECONDS) -> int:
        deadline = time.monotonic() + timeout
        while self._is_running():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("sandbox", timeout)
            time.sleep(_POLL_SECONDS)
        with self._reaping:
            if self.returncode is None:
                code = self._server.ask("reap", self.pid)
                self.returncode = -signal.SIGKILL if code is None else code
            return self.returncode

    def _is_running(self) -> bool:
        with suppress(psutil.Error):
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        return False


class _ForkServer:
    """It only imports and forks, so it never has a model or a CUDA context to hand down."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._environment, self._owner, self._lock = _environment(), os.getpid(), threading.Lock()
        self._modules: set[str] = set()
        with theirs:
            self._connection = Connection(ours.detach())
            self._process = _spawn("fork_server", [theirs.fileno()], self._environment)

    @property
    def is_alive(self) -> bool:
        """Until a request finds that it is not."""
        return self._process.returncode is None

    def preload(self, modules: Sequence[str]) -> None:
        if self._owner == os.getpid() and not self._modules.issuperset(modules):
            with self._lock, suppress(OSError):
                self._modules.update(modules)
                self._connection.send(("preload", modules))

    def fork(self, descriptors: Sequence[int]) -> Forked | None:
        """None if the server is gone, or would give a process that differs from a new one."""
        environment = _environment()
        if self._owner != os.getpid() or _read_at_start(environment) != _read_at_start(self._environment):
            return None
        with suppress(OSError, psutil.Error):
            pid = self.ask("fork", (environment, os.getcwd(), len(descriptors)), descriptors)  # noqa: PTH109
            return Forked(self, pid) if pid else None
        return None

    def ask(self, request: str, argument: Any, descriptors: Sequence[int] = ()) -> int | None:
        """None if there is no answer."""
        with self._lock:
            is_answered = False
            try:
                self._connection.send((request, argument))
                for descriptor in descriptors:
                    send_handle(self._connection, descriptor, self._process.pid)
                answer: int | None = self._connection.recv() if self._connection.poll(START_SECONDS) else None
                is_answered = answer is not None
                return answer
            except (OSError, EOFError, pickle.UnpicklingError):
                return None
            finally:
                if not is_answered:  # A late answer would pass for that of the next request.
                    self.end()

    def end(self) -> None:
        """Its children live on."""
        self._process.kill()
        self._process.wait()


def _spawn(module: str, descriptors: Sequence[int], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"assay.runtime.sandbox.{module}", *map(str, descriptors)],
        pass_fds=descriptors,
        stdin=subprocess.DEVNULL,
        # What a runtime prints can quote a model's values.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        # Ctrl-C is for the parent, which would otherwise report each child's death as a crash.
        process_group=0,
    )


def _environment() -> dict[str, str]:
    secrets = ("AWS_", "ASSAY_WEBHOOK")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(secrets)}
    # The child imports what the parent would. One thread is enough for numpy's share of the work.
    return {"OPENBLAS_NUM_THREADS": "1", **environment, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _read_at_start(environment: dict[str, str]) -> dict[str, str]:
    """The variables that Python, the loader and the imported libraries read only once."""
    prefixes = ("PYTHON", "LD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "OPENBLAS_", "OMP_", "NPY_", "ORT_")
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}
