"""What a piece of work in the sandbox did with devices other than the CPU, for the worker to read afterwards.

It is kept in a file, since the work can end with the death of its process.
"""

import os
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from assay.errors import AssayError, DeviceError
from assay.runtime.target import Target

Result = TypeVar("Result")


@dataclass(frozen=True)
class DeviceFailure:
    cause: str
    """A predicate, such as "failed on CUDA"."""
    advice: str
    is_limit: bool = False
    """The inputs were too large, or the CPU refuses them too. On a probe, that is no fault of the model."""


@dataclass
class DeviceUse:
    targets: list[Target] = field(default_factory=list)
    failure: DeviceFailure | None = None
    """The last, whether or not the work went on."""
    ended_by_failure: bool = False
    forbids_tf32: bool = False
    """Some session needs a process that has had TF32 switched off from its start."""
    needs_new_process: bool = False

    @classmethod
    def read(cls, path: Path) -> "DeviceUse":
        try:
            use: DeviceUse = pickle.loads(path.read_bytes())
        except FileNotFoundError:
            return cls()
        return use


_current: ContextVar[tuple[DeviceUse, Path] | None] = ContextVar("device_use", default=None)


def recording_device_use(path: Path, work: Callable[..., Result], *arguments: Any) -> Result:
    """Call it only in a sandbox, whose process it may end. Work that stays on the CPU writes nothing."""
    use = DeviceUse(forbids_tf32=DeviceUse.read(path).forbids_tf32)  # An earlier attempt may have found that.
    token = _current.set((use, path))
    try:
        return work(*arguments)
    except DeviceError as error:
        end_work(error)
    finally:
        _current.reset(token)


def note_device(target: Target) -> None:
    if (current := _current.get()) and target not in current[0].targets:
        _note(targets=[*current[0].targets, target])


def note_failure(failure: DeviceFailure) -> None:
    _note(failure=failure)


def is_tf32_forbidden() -> bool:
    current = _current.get()
    return current is not None and current[0].forbids_tf32


def end_work(error: AssayError) -> NoReturn:
    """For the failure that was noted last. Outside a sandbox, `error` is raised instead."""
    _end(error, ended_by_failure=True)


def ask_for_new_process(error: AssayError, *, forbids_tf32: bool) -> NoReturn:
    """Outside a sandbox, `error` is raised instead."""
    _end(error, needs_new_process=True, forbids_tf32=forbids_tf32)


def _end(error: AssayError, **facts: object) -> NoReturn:
    """As a crash does. No check can then take the error for a refusal of its inputs and carry on, the worker
    gets the last checkpoint, and a sandbox that had done other work first tries this again in a new process.
    """
    if _current.get() is None:
        raise error from None
    _note(**facts)
    os._exit(1)


def _note(**facts: object) -> None:
    if current := _current.get():
        use, path = current
        vars(use).update(facts)
        (draft := path.with_suffix(".new")).write_bytes(pickle.dumps(use))
        draft.replace(path)  # The process can be killed at any moment.
