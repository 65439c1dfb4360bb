"""Which errors are faults of the machine, the source or the store, and so say nothing about a model."""

import errno
import resource
import tempfile

from assay.errors import AssayError, OutageError, OutsideFaultError, StorageError

_NO_ROOM = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS})
_EXHAUSTED = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOBUFS})
_FAILING_DISK = frozenset({errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ENODEV})
_DENIED = frozenset({errno.EACCES, errno.EPERM})
_MACHINE_FAULTS = _NO_ROOM | _EXHAUSTED | _FAILING_DISK


def outside_fault_in(error: BaseException) -> OutsideFaultError | None:
    """None for an error that a model may have caused. An outage is raised, for the cluster to try again."""
    if isinstance(error, OutageError):
        raise error
    if isinstance(error, OutsideFaultError):
        return error
    return OutsideFaultError(str(error)) if isinstance(error, StorageError) else machine_fault_in(error)


def raise_if_outside_fault(error: BaseException) -> None:
    """For a handler that is about to make a verdict or a warning of the error."""
    if fault := outside_fault_in(error):
        raise fault from None


def as_outside_fault(error: BaseException) -> OutsideFaultError:
    """For a handler that can carry on after an outside fault. Any other error is raised again."""
    if fault := outside_fault_in(error):
        return fault
    raise error


def raise_if_machine_fault(error: BaseException) -> None:
    """For a handler that is about to blame a file, or to carry on without it.

    The error goes on as an `OSError`, so that no `except AssayError` on its way takes it for a verdict.
    """
    if (cause := system_error_behind(error)) and cause.errno in _MACHINE_FAULTS:
        raise cause from None


def system_error_behind(error: BaseException | None) -> OSError | None:
    """The error itself, or the one that it was raised to explain."""
    while isinstance(error, AssayError) and error.__suppress_context__:
        error = error.__cause__ or error.__context__
    return error if isinstance(error, OSError) else None


def machine_fault_in(error: BaseException) -> OutsideFaultError | None:
    """None unless the machine, or this user's rights on it, caused the error."""
    if isinstance(error, MemoryError):
        return memory_limit_fault()
    cause = system_error_behind(error)
    if cause is None or cause.errno not in _MACHINE_FAULTS | _DENIED:
        return None
    if cause.errno in _NO_ROOM:
        return scratch_fault(str(cause.strerror))
    if cause.errno in _EXHAUSTED:
        return OutsideFaultError(
            f"This machine is at one of its limits: {cause.strerror}. Raise `ulimit`, or use fewer workers."
        )
    place = cause.filename or f"A file of the source or of {_scratch_folder()}"
    advice = "Grant this user access" if cause.errno in _DENIED else "Check its disk"
    return OutsideFaultError(f"{place} cannot be used: {cause.strerror}. {advice}.")


def memory_limit_fault() -> OutsideFaultError | None:
    """For an allocation that failed. None unless this process has a limit, which is then what it met."""
    limits = {"-v": resource.RLIMIT_AS, "-d": resource.RLIMIT_DATA}
    for flag, kind in limits.items():
        if resource.getrlimit(kind)[0] != resource.RLIM_INFINITY:
            return OutsideFaultError(
                f"Memory ran out under this machine's `ulimit {flag}`. Raise that limit."
            )
    return None


def scratch_fault(cause: str) -> OutsideFaultError:
    return OutsideFaultError(
        f"Assay cannot write to {_scratch_folder()}: {cause}. "
        "Free some space there, raise `ulimit -f`, or set TMPDIR to another folder."
    )


def _scratch_folder() -> str:
    # `gettempdir` would raise where no folder is usable.
    return f"the scratch folder {tempfile.tempdir}" if tempfile.tempdir else "any scratch folder"
