"""The process inside a `Sandbox`: it calls each function that it is sent, and sends back the outcome."""

import gc
import os
import pickle
import resource
import select
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from assay.errors import AssayError, OutsideFaultError
from assay.outside_faults import machine_fault_in
from assay.runtime.sandbox.checkpoint import CheckpointBuffer
from assay.runtime.sandbox.container import Container
from assay.runtime.sandbox.heap import trim_heap
from assay.runtime.sandbox.turns import IDLE_POLL_SECONDS, is_wanted_alone

# Python's own 700 spends a tenth of a small model's time on looking for cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_LARGE_WORK_SECONDS = 0.5

_parent: Connection | None = None
_buffer: CheckpointBuffer | None = None
_container: Container | None = None


def checkpoint(value: Any) -> None:
    """Leave a value with the parent, which gets it back if the work then crashes or breaks a limit."""
    if _parent and _buffer and not _buffer.write(data := pickle.dumps(value, pickle.HIGHEST_PROTOCOL)):
        _parent.send(("checkpoint", data))


def retire() -> None:
    """Have the parent replace this process once the present work is done."""
    if _parent is not None:
        _parent.send(("retire", None))


def adopt(pid: int) -> None:
    """Have the parent count a process that this one started against the memory limit, and end both as one."""
    if _parent is not None:
        _parent.send(("adopt", pid))


def serve(socket: int, checkpoint_file: int) -> None:
    global _parent, _buffer
    _parent, _buffer = connection, buffer = Connection(socket), CheckpointBuffer(checkpoint_file)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the model's weights.
    with suppress(OSError):  # When Linux runs out of memory, it should end this process and not the run.
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_parent, args=(socket,), daemon=True).start()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with suppress(EOFError):
        while _awaits_work(connection):
            request, started = connection.recv_bytes(), time.monotonic()
            # Only bytes are kept: an error's traceback would hold the model, and have it frozen below.
            reply = pickle.dumps(_outcome(buffer, request), pickle.HIGHEST_PROTOCOL)
            if time.monotonic() - started > _LARGE_WORK_SECONDS:  # A child that stays big is replaced.
                gc.collect()
                gc.freeze()  # What is left is the modules, which no later collection need walk.
                trim_heap()
            connection.send_bytes(reply)


def _awaits_work(connection: Connection) -> bool:
    """False if other work needs the memory that this idle process holds. The parent then starts another."""
    while _container and not connection.poll(IDLE_POLL_SECONDS):
        if is_wanted_alone(_container):
            return False
    return True


def _outcome(buffer: CheckpointBuffer, request: bytes) -> tuple[str, Any]:
    global _container
    try:
        function, arguments, tempfile.tempdir, _container = pickle.loads(request)
    except ImportError as error:
        return "raised", OutsideFaultError(f"Assay's installation is broken: {error}. Install it again.")
    buffer.clear(time.monotonic())
    try:
        return "returned", function(*arguments)
    except Exception as error:
        if fault := machine_fault_in(error):
            return "raised", fault
        if isinstance(error, AssayError):
            return "raised", error
        # A foreign exception may not pickle, and its text may quote a private value. Its place is enough.
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        return (
            "broke",
            f"met an unexpected error ({cause} in {Path(place.filename).name}, line {place.lineno})",
        )


def _end_with_parent(socket: int) -> None:
    """The parent's end closes however the parent ends."""
    closing = select.poll()
    closing.register(socket, select.POLLHUP)
    closing.poll()
    os._exit(1)


if __name__ == "__main__":
    # The work imports this module by name, and must find the copy that holds the connection.
    from assay.runtime.sandbox import child

    child.serve(*map(int, sys.argv[1:]))
