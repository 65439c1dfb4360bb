"""The sandboxes of one container work side by side, until one of them needs the container to itself.

They can belong to several processes, so they agree through `flock` on two of the cgroup's own files, which
exactly those processes share. All work holds the usage file: shared, or exclusive if it runs alone. Work that
is to run alone first takes the limit file, which keeps new work from starting while it waits.
"""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from assay.runtime.sandbox.container import Container

IDLE_POLL_SECONDS = 0.1
"""How often a sandbox with no work looks whether it should end, and so free its memory."""

_POLL_SECONDS = 0.02
# For idle sandboxes to see that they should end. A forked one would fill the container sooner.
_NOTICE_SECONDS = 5 * IDLE_POLL_SECONDS
_CLEARING_SECONDS = 10 * IDLE_POLL_SECONDS


@contextmanager
def beside_others(container: Container, require_open: Callable[[], None]) -> Iterator[None]:
    """`require_open` raises to end the wait."""
    with ExitStack() as turn:
        with _waited_for(container.limit_file, fcntl.LOCK_SH, require_open):
            turn.enter_context(_waited_for(container.usage_file, fcntl.LOCK_SH, require_open))
        yield


@contextmanager
def alone(container: Container, require_open: Callable[[], None]) -> Iterator[None]:
    with (
        _waited_for(container.limit_file, fcntl.LOCK_EX, require_open),
        _waited_for(container.usage_file, fcntl.LOCK_EX, require_open),
    ):
        time.sleep(_NOTICE_SECONDS)
        deadline = time.monotonic() + _CLEARING_SECONDS
        while container.is_nearly_full() and time.monotonic() < deadline:  # Idle sandboxes are ending.
            time.sleep(_POLL_SECONDS)
        yield


def is_wanted_alone(container: Container) -> bool:
    """Whether some work runs alone, or waits to."""
    with _tried(container.limit_file, fcntl.LOCK_SH) as is_free:
        return not is_free


@contextmanager
def _waited_for(path: Path, kind: int, require_open: Callable[[], None]) -> Iterator[None]:
    while True:
        with _tried(path, kind) as is_free:
            if is_free:
                yield
                return
        require_open()
        time.sleep(_POLL_SECONDS)


@contextmanager
def _tried(path: Path, kind: int) -> Iterator[bool]:
    """Holds the lock if it is free. Where the file cannot be locked at all, nobody waits."""
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(path.open("rb", buffering=0)), kind | fcntl.LOCK_NB)
            is_free = True
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
