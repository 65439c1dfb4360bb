"""Reach a Dask scheduler, or say why not."""

import socket
import ssl
import time
from typing import Any

from distributed import Client, Security
from distributed.comm.addressing import get_address_host_port

from assay.errors import UsageError

_CONNECT_SECONDS = 5
_LONGEST_START_SECONDS = 10
_PAUSE_SECONDS = 0.1
_FAULTS = (OSError, OverflowError, ValueError, TypeError, RuntimeError)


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
