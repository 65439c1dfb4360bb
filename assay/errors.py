"""Every error that Assay raises on purpose. Each message names a cause that a user can mend."""


class AssayError(Exception):
    """The base of Assay's errors. One that reaches the command line ends it with exit code 2."""


class UsageError(AssayError):
    """A setting, an argument or the environment does not allow the job to start."""


class StorageError(AssayError):
    """A folder or a bucket cannot be read or written."""


class NotFoundError(StorageError):
    """The folder or bucket is there, and the file is not."""


class ChangedError(StorageError):
    """A file changed between being listed and being read."""


class DamagedError(StorageError):
    """A file of the store is there, and does not hold what its name says."""


class OutageError(StorageError):
    """A server failed or stayed silent through every retry."""


class FileOutageError(OutageError):
    """It did so for one file, and answers other requests."""

    key = ""
    """That file."""


class OutsideFaultError(AssayError):
    """The machine, the source or the store kept one model from being judged. That is no verdict on it."""


class InvalidModelError(AssayError):
    """A model, or a file that belongs to it, is not usable."""


class UnsupportedModelError(AssayError):
    """A model is well-formed, and this runtime cannot run it."""


class UnsupportedHereError(UnsupportedModelError):
    """What the model lacks can be mended on this machine, so the result is not reused."""


class RunError(AssayError):
    """The runtime loaded a model and then failed to run it."""


class DeviceError(AssayError):
    """A model fails on a device that works, and the CPU does not share the fault.

    It is no `RunError`, since made-up inputs can excuse one of those.
    """


class ConversionError(AssayError):
    """One format cannot state what the other holds."""


class MissingValueError(AssayError):
    """A value or a body that an example needs is not available."""
