"""One Dask task: how a function reaches a worker, runs there, and sends its outcome back."""

import asyncio
import operator
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from dask.task_spec import Task
from distributed import get_worker
from distributed.protocol.pickle import dumps

from assay.errors import AssayError
from assay.flows.cluster.worker_checks import require_open

MOST_DEATHS = 2
"""Dask runs a task again when its worker dies. After this many deaths the task refuses to start."""

_ANSWER_SECONDS = 60
_NO_ANSWER = (OSError, RuntimeError)


class LostError(Exception):
    """The task has no result, through no fault of its own, and has to be submitted again."""


class DeadlyError(Exception):
    """`MOST_DEATHS` workers in a row died while the task was running."""


def remote_call(run_id: str, batch_id: str, function: Callable[..., Any]) -> tuple[Any, ...]:
    """What to submit. To the scheduler it is bytes and the standard library, so it needs no Assay."""
    call = partial(_run_remotely, run_id, batch_id, _pickled(function))
    return operator.call, Task(None, pickle.loads, _pickled(call))


def local_call(function: Callable[..., Any]) -> tuple[Any, ...]:
    """What to submit when the worker is this very process. Keep it until the task is done."""
    return _run_locally, _Reference(function)


def unpack(packed: Any) -> Any:
    """The result of a task's function, or the error that it raised."""
    return packed.value if isinstance(packed, _Reference) else pickle.loads(packed)


def _run_locally(function: "_Reference", *inputs: Any) -> "_Reference":
    try:
        return _Reference(function.value(*map(unpack, inputs)))
    except Exception as error:
        return _Reference(error)


def _run_remotely(run_id: str, batch_id: str, function: bytes, *inputs: bytes) -> bytes:
    """An error is returned, because Dask logs a task that raises with its arguments and a traceback."""
    # Dask's own count of deaths includes tasks that were only waiting on the worker, so it cannot tell
    # which one is guilty. The scheduler therefore keeps a count of the starts that never finished.
    counter = [run_id, batch_id]
    try:
        deaths = _ask_scheduler("get_metadata", keys=counter, default=0)
        if deaths >= MOST_DEATHS:
            return _pickled(DeadlyError())
        _ask_scheduler("set_metadata", keys=counter, value=deaths + 1)
    except _NO_ANSWER:
        return _pickled(LostError())
    try:
        require_open(run_id)
        result = unpack(function)(*map(unpack, inputs))
        require_open(run_id)  # Clearing up kills the sandboxes, which must not pass for a model's crash.
        return _pickled(result)
    except Exception as error:
        return _pickled_error(error)
    finally:
        with suppress(*_NO_ANSWER):
            _ask_scheduler("set_metadata", keys=counter, value=0)


def _ask_scheduler(operation: str, **arguments: Any) -> Any:
    worker: Any = get_worker()
    request = getattr(worker.scheduler, operation)(**arguments)
    return asyncio.run_coroutine_threadsafe(request, worker.loop.asyncio_loop).result(_ANSWER_SECONDS)


def _pickled(value: object) -> bytes:
    pickled: bytes = dumps(value)  # type: ignore[no-untyped-call]
    return pickled


def _pickled_error(error: Exception) -> bytes:
    if not isinstance(error, AssayError):  # It may be a bug, and pickling drops the traceback.
        error.add_note("".join(["On the worker:\n", *traceback.format_tb(error.__traceback__)]))
    try:
        pickle.loads(pickled := pickle.dumps(error))
    except Exception:
        return _pickled(RuntimeError("".join(traceback.format_exception_only(error))))
    return pickled


class _Reference:
    """Within this process it unpickles as the same object, so its value is never copied."""

    def __init__(self, value: Any) -> None:
        self.value, self._name = value, uuid4().hex
        _references[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reference_named, (self._name,)


_references = WeakValueDictionary[str, _Reference]()


def _reference_named(name: str) -> _Reference | None:
    return _references.get(name)
