"""Fetch a file that a request places at a URL. No message repeats the URL, which may hold a secret."""

import hashlib
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError

from assay.errors import InvalidModelError, MissingValueError
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.file_bytes import FileBytes

_CHUNK = 2**20
_SECONDS_OF_SILENCE = 30


class _HttpsRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **named: Any) -> urllib.request.Request | None:
        request = super().redirect_request(*arguments, **named)
        return request if request and request.type == "https" else None


def download(name: str, url: str, stated: FileBytes, target: Path) -> None:
    """Reads no more than the stated size. Other bytes raise InvalidModelError, and none MissingValueError."""
    digest, size = hashlib.sha256(), 0
    try:
        opener = urllib.request.build_opener(_HttpsRedirects)
        with opener.open(url, timeout=_SECONDS_OF_SILENCE) as response, target.open("wb") as file:
            while size <= stated.size and (chunk := response.read(min(_CHUNK, stated.size + 1 - size))):
                digest.update(chunk)
                size += file.write(chunk)
            if size <= stated.size and response.length:
                raise ConnectionError(0, "the download broke off")
    except (OSError, HTTPException, ValueError) as error:
        if not isinstance(error, TimeoutError):  # That is the server's silence.
            raise_if_machine_fault(error)
        raise MissingValueError(f"Fetching it failed: {_cause(error)}. Check its URL.") from None
    if size != stated.size or f"sha256:{digest.hexdigest()}" != stated.digest:
        raise InvalidModelError(
            f"The bytes at the URL of the file {name} do not have the stated "
            f"{'digest' if size == stated.size else 'size'}. Use a URL that names one revision of the file."
        )


def _cause(error: BaseException) -> str:
    if isinstance(error, HTTPError):
        error.close()
        return f"the server answered {error.code}"
    if isinstance(error, URLError) and isinstance(error.reason, OSError):
        error = error.reason
    return getattr(error, "strerror", None) or type(error).__name__
