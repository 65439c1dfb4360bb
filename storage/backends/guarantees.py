"""Try out, on a few small files, what Assay counts on a folder or a bucket to do."""

from assay.errors import OutageError, StorageError
from assay.storage.backends.base import Backend
from assay.storage.backends.parallel import all_of

_FIRST, _SECOND = b"first", b"second"
_PROBE = "probe.0"


def may_delete(backend: Backend, folder: str) -> bool:
    """S3 refuses credentials that lack the right even where there is nothing to delete."""
    try:
        backend.delete([f"{folder}/{_PROBE}"])
    except OutageError:
        raise
    except StorageError:
        return False
    return True


def try_guarantees(backend: Backend, folder: str) -> bool:
    """Whether the server itself refuses a second write of a key. Any other lack raises `StorageError`.

    It works in `folder`, which must be new, and leaves nothing there.
    """
    key = f"{folder}/{_PROBE}"

    def require(is_met: bool, lack: str) -> None:
        if not is_met:
            raise StorageError(f"In {backend.location}, {lack}. Use a store with strong consistency.")

    try:
        backend.create(key, _FIRST)
        require(
            backend.stat(key) is not None and backend.read(key) == _FIRST, "a new file cannot be read back"
        )
        require([entry.key for entry in backend.list(folder)] == [key], "a listing lacks a new file")
        all_of(backend.create_many({key: _SECOND}).values())  # Unlike `create`, it does not look first.
        is_exclusive = backend.read(key) == _FIRST
    finally:
        backend.delete([key])
    require(backend.stat(key) is None, "a deleted file is still there")
    if (path := backend.local_path(folder)) and path.exists():
        path.rmdir()
    return is_exclusive
