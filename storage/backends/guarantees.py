"""Try out, on a few small files, what Assay counts on a folder or a bucket to do."""

from uuid import uuid4

from assay.errors import StorageError
from assay.storage.backends.base import Backend
from assay.storage.backends.parallel import all_of

_FIRST, _SECOND = b"first", b"second"


def try_guarantees(backend: Backend) -> bool:
    """Whether the server itself refuses a second write of a key. Any other lack raises `StorageError`."""
    folder = f"doctor-{uuid4().hex}"
    key = f"{folder}/probe"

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
