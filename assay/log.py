"""Where the lines of the `assay` logger go: to standard error, to Prefect or to a Dask worker's log.

Modules log at INFO, and never a value, a credential or the webhook's URL. What a user must see is in results.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from assay.text import one_line

_logger = logging.getLogger("assay")
_lock = threading.Lock()
_with_last_handler = ExitStack()
_kept_open = ExitStack()
_LINE = logging.Formatter("%(asctime)s %(message)s")


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[logging.LogRecord], object]) -> None:
        super().__init__(logging.INFO)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:  # A log that fails must not fail the work.
            plain = {"msg": one_line(record.getMessage()), "args": None, "exc_info": None, "exc_text": None}
            self._send(logging.makeLogRecord(vars(record) | plain))
        except Exception:
            self.handleError(record)


@contextmanager
def forwarding(send: Callable[[logging.LogRecord], object]) -> Iterator[None]:
    """Within the block, `send` gets the INFO lines of every thread, with control characters spelled out."""
    handler = _Forwarder(send)
    with _lock:
        if not is_verbose():
            # The program's own handlers have not asked for these lines, so they do not get them.
            _with_last_handler.callback(_logger.setLevel, _logger.level)
            _with_last_handler.callback(setattr, _logger, "propagate", _logger.propagate)
            _logger.setLevel(logging.INFO)
            _logger.propagate = False
        _logger.addHandler(handler)
    try:
        yield
    finally:
        with _lock:
            _logger.removeHandler(handler)
            if not any(isinstance(other, _Forwarder) for other in _logger.handlers):
                _with_last_handler.close()


def to_stderr() -> AbstractContextManager[None]:
    # The stream is looked up for each line, since a progress bar replaces it to keep lines above itself.
    return forwarding(lambda record: sys.stderr.write(f"{_LINE.format(record)}\n"))


def to_dask_worker(dask_worker: Any) -> None:
    """Until that worker closes, `Client.get_worker_logs` has the lines. A second call does nothing."""
    stack = ExitStack()
    plugin = SimpleNamespace(teardown=lambda worker: stack.close())  # Dask calls it as the worker closes.
    if dask_worker.plugins.setdefault(__name__, plugin) is plugin:
        stack.enter_context(forwarding(dask_worker.logs.append))


def is_verbose() -> bool:
    """Whether this process logs. Then the workers and flow runs that it starts should print their lines."""
    return _logger.isEnabledFor(logging.INFO)


def dask_setup(_: object) -> None:
    """A worker process that preloads this module prints its lines."""
    _kept_open.enter_context(to_stderr())
