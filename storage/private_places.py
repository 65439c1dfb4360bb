"""Whether a place on a disk or on S3 lies in a bundle's `private/` folder."""

from assay.errors import StorageError
from assay.protocol.bundle_layout import REQUEST_FILE, folders_above_private, leads_to_private
from assay.storage.backends.base import Backend, Entry
from assay.storage.backends.locations import open_backend


def is_private_place(location: str) -> bool:
    """`location` is absolute, and a folder's ends in a slash."""
    if not location.startswith("s3://"):
        return leads_to_private(location)
    folders = (folder for folder in folders_above_private(location) if folder != "s3://")
    return any(file_at(open_backend(folder), REQUEST_FILE) for folder in folders)


def file_at(folder: Backend, name: str) -> Entry | None:
    """Like `stat`, for a folder that the user did not name and so may have no right to."""
    try:
        return folder.stat(name)
    except StorageError as error:
        # A policy for `prefix/*` denies the key `prefix`.
        if type(error) is StorageError and folder.local_path(name) is None:
            return None
        raise
