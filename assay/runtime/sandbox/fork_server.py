"""The process from which sandboxes are forked. `processes.py` has the other side of it."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from assay.runtime.sandbox import child


def serve(connection: Connection) -> None:
    gc.disable()  # Importing makes little garbage, so looking for it is wasted.
    with suppress(EOFError):
        while True:
            request, argument = connection.recv()
            if request == "preload":
                for module in argument:
                    with suppress(ImportError):  # The work that needs it reports that.
                        import_module(module)
            elif request == "fork":
                connection.send(_fork(connection, *argument))
            else:
                connection.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))


def _fork(connection: Connection, environment: dict[str, str], folder: str, count: int) -> int | None:
    """None if some library has started a thread, whose locks the child might inherit closed."""
    descriptors = [recv_handle(connection) for _ in range(count)]
    if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
        return None
    gc.freeze()  # A collection would write to every page, and so make the child copy it.
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        connection.close()
        os.setpgid(0, 0)
        if not _is_current(folder):  # This user may have no right to enter the one that it is in.
            os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        gc.enable()
        child.serve(*descriptors)
        os._exit(0)
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    finally:
        os._exit(1)


def _is_current(folder: str) -> bool:
    with suppress(OSError):
        return os.getcwd() == folder  # noqa: PTH109
    return False


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
