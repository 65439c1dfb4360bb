"""Which back end a location stands for."""

import re
from urllib.parse import unquote

from assay.errors import UsageError
from assay.storage.backends.base import Backend
from assay.storage.backends.local.backend import LocalBackend

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_MISTYPED_S3 = re.compile(r"\s*s3(:|//)", re.IGNORECASE)


def open_backend(location: str) -> Backend:
    """The back end for a folder or for `s3://bucket/prefix`. Nothing is touched until it is used."""
    if not location.strip():
        raise UsageError("The location is empty. Give a folder or s3://bucket/prefix.")
    url = _SCHEME.match(location)
    if url and url[1].lower() == "s3":
        from assay.storage.backends.s3.backend import S3Backend  # Importing boto3 is slow.

        return S3Backend(location)
    # These messages leave out the rest of the URL, which may hold a password or a token.
    if url and location.lower().startswith("file:///"):
        return LocalBackend(unquote(location[url.end() :]))
    if url:
        raise UsageError(
            f"Assay cannot open {url[0]} locations. Give a folder or s3://bucket/prefix; "
            "the address of an S3 server goes in AWS_ENDPOINT_URL."
        )
    if _MISTYPED_S3.match(location):
        raise UsageError("The location looks like a mistyped S3 URL. Write it as s3://bucket/prefix.")
    return LocalBackend(location)
