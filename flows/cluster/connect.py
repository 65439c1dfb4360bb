"""Start a local Dask cluster, or reach a scheduler, or say why not."""

import asyncio
import logging
import resource
import socket
import ssl
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dask.config
import psutil
from distributed import Client, LocalCluster, Security
from distributed.comm.addressing import get_address_host_port

from assay.errors import OutsideFaultError, UsageError
from assay.scratch import ScratchFolder

_CONNECT_SECONDS = 5
_LONGEST_START_SECONDS = 10
_PAUSE_SECONDS = 0.1
_FAULTS = (OSError, OverflowError, ValueError, TypeError, RuntimeError)
_DASK_DESCRIPTORS, _SANDBOX_DESCRIPTORS = 32, 2
# The local cluster has one worker and no dashboard. Its timers would only take the interpreter's lock.
_UNWATCHED = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def local_client(slots: int, resources: Mapping[str, int]) -> Iterator[Any]:
    _require_descriptors(slots)
    # Threads are enough, because each hands its heavy work to a sandbox process of its own. They also
    # spare a calling script the `__main__` guard. TCP is named since Dask's in-process transport, like
    # a wildcard host, looks up an outside route.
    with (
        ScratchFolder("dask") as scratch,
        dask.config.set({**_UNWATCHED, "temporary-directory": str(scratch)}),
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=1,
            threads_per_worker=slots,
            resources=dict(resources),
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,  # type: ignore[no-untyped-call]
    ):
        cluster.loop.asyncio_loop.set_exception_handler(_unless_a_timer)
        # Dask puts folders on the path for files that nobody uploads here. Sandboxes could not be forked.
        sys.path[:] = [folder for folder in sys.path if not folder.startswith(str(scratch))]
        yield client


def _unless_a_timer(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """On a busy machine Dask abandons waits that then time out, and asyncio would print each."""
    if not isinstance(context.get("exception"), TimeoutError):
        loop.default_exception_handler(context)


def connect(address: str, wait: float) -> Any:
    # A Client that fails to start waits out its time limit twice, and prints a traceback as it goes.
    require_scheduler(address, "client", wait)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except _FAULTS:
        raise UsageError(
            f"What answers at {address} is no Dask scheduler, or refuses this client. Check the port, "
            "whether it needs tls://, and that its authority signed this client's certificate."
        ) from None


def require_scheduler(address: str, role: str, wait: float) -> None:
    """`role` is "client" or "worker", as in Dask's settings for TLS."""
    context = _tls_context(role) if address.startswith("tls://") else None
    try:
        with _once_listening(address, min(wait, _LONGEST_START_SECONDS)) as connection:
            if context:
                context.wrap_socket(connection).close()
    except ssl.SSLError as error:
        raise UsageError(
            f"TLS with the Dask scheduler at {address} failed ({error.reason}). Check that it uses TLS, and "
            "that DASK_DISTRIBUTED__COMM__TLS__CA_FILE names the authority that signed its certificate."
        ) from None
    except _FAULTS:
        raise UsageError(
            f"No Dask scheduler answers at {address}. Start one, or check the address (tcp://host:8786)."
        ) from None


def _require_descriptors(slots: int) -> None:
    """Without them, Dask would try to accept its own connections for ever."""
    needed = psutil.Process().num_fds() + _DASK_DESCRIPTORS + _SANDBOX_DESCRIPTORS * slots
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
        raise OutsideFaultError(
            f"This process may open {limit} files, and needs about {needed}. "
            "Raise `ulimit -n`, or use fewer workers."
        )


def _once_listening(address: str, seconds: float) -> socket.socket:
    """A script that starts the scheduler on the line before gets here first."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(get_address_host_port(address), _CONNECT_SECONDS)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


def _tls_context(role: str) -> ssl.SSLContext:
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    advice = f"Set {prefix}CA_FILE, {prefix}{role.upper()}__CERT and {prefix}{role.upper()}__KEY."
    try:
        context: ssl.SSLContext | None = Security().get_connection_args(role)["ssl_context"]  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"Dask's TLS files cannot be loaded ({error}). {advice}") from None
    if context is None:
        raise UsageError(f"A tls:// scheduler needs a certificate. {advice}")
    return context
