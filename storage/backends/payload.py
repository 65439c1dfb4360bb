"""Bytes on their way into a back end, watched so that a file that changes is never stored."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from assay.errors import ChangedError
from assay.protocol.hashing import PREFIX, digest_chunks
from assay.storage.backends.disk import CHUNK_SIZE, explained, open_file, shown, version_of

OnBytes = Callable[[int], None]
"""Told how many more bytes are done. What it raises ends the work."""


def uncounted(size: int) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Payload:
    file: BinaryIO
    path: Path | None
    size: int
    version: str | None
    digest: str | None
    on_sent: OnBytes

    def chunks(self, length: int) -> Iterator[bytes]:
        """The bytes from the start. `ChangedError` comes last, so commit only after the final chunk."""
        hasher = hashlib.sha256()
        self.file.seek(0)
        for offset in range(0, self.size, length):
            chunk = self._read(min(length, self.size - offset))
            if self.digest:
                hasher.update(chunk)
            yield chunk
        if self.digest:
            intact = PREFIX + hasher.hexdigest() == self.digest
        else:
            intact = self.path is None or version_of(os.fstat(self.file.fileno())) == self.version
        if not intact:
            raise self._changed()

    def measure(self, on_read: OnBytes = uncounted) -> str:
        return digest_chunks(self.chunks(CHUNK_SIZE), lambda chunk: on_read(len(chunk)))

    def _read(self, length: int) -> bytes:
        with explained("read", self.path or Path()):
            chunk = self.file.read(length)
        if len(chunk) < length:
            raise self._changed()
        return chunk

    def _changed(self) -> ChangedError:
        if self.path is None:
            return ChangedError(f"The bytes to be stored do not have the digest {self.digest}.")
        return ChangedError(
            f"{shown(self.path)} changed while it was being read. Run again when nothing is writing to it."
        )


@contextmanager
def open_payload(
    data: bytes | Path, digest: str | None = None, on_sent: OnBytes = uncounted
) -> Iterator[Payload]:
    if not isinstance(data, Path):
        yield Payload(io.BytesIO(data), None, len(data), None, digest, on_sent)
        return
    with open_file(data) as file:
        status = os.fstat(file.fileno())
        yield Payload(file, data, status.st_size, version_of(status), digest, on_sent)
