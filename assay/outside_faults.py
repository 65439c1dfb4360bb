"""Which errors are faults of the machine, the source or the store, and so say nothing about a model."""

from assay.errors import OutageError, OutsideFaultError, StorageError
from assay.machine_faults import machine_fault_in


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
