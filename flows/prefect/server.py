"""A Prefect server on loopback, for as long as `assay serve` runs."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from assay.errors import UsageError

LEASES_ON_DISK = (
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE",
    "prefect.server.concurrency.lease_storage.filesystem",
)
"""A variable of the server's, and its value.

Prefect counts a deployment's runs in its database, and frees the slot of a dead run when its lease expires.
By default the leases are in memory, so a slot that is taken when the server dies stays taken for ever.
"""

_HOST = "127.0.0.1"
# The first start migrates the database.
_START_SECONDS = 300
_STOP_SECONDS = 20


@contextmanager
def prefect_server(port: int, home: Path) -> Iterator[str]:
    """The URL of its API. Its database and its log are in `home`."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise UsageError(
            f"A Prefect server cannot listen at {_HOST}:{port} ({os.strerror(error.errno or 0)}). "
            "Choose another --port, or set PREFECT_API_URL to use a server that runs already."
        ) from None
    home.mkdir(parents=True, exist_ok=True)
    url, log = f"http://{_HOST}:{port}/api", home / "assay-server.log"
    # Prefect would unpack its pages into its own package, which may be read-only.
    defaults = dict([("PREFECT_UI_STATIC_DIRECTORY", str(home / "ui")), LEASES_ON_DISK])
    environment = {**defaults, **os.environ, "PREFECT_API_URL": url}
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "server", "start", "--host", _HOST, "--port", str(port)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,  # It has to outlast Ctrl-C, to hear how the runs in progress ended.
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise UsageError(f"The Prefect server did not start. Its log is {log}.")
            time.sleep(0.2)
        yield url
    finally:
        stop_process_group(server, _STOP_SECONDS)


def stop_process_group(leader: subprocess.Popen[bytes], seconds: float) -> None:
    """The leader has so many seconds to end in good order. Then all that is left of its group is killed."""
    leader.terminate()
    with suppress(subprocess.TimeoutExpired):
        leader.wait(seconds)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.communicate()


def _is_healthy(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    return False


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, so not even SIGKILL leaves a server on the port."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module("prefect", run_name="__main__", alter_sys=True)
