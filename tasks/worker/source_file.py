"""A file of the source that is fetched only as far as it is read."""

import io
from typing import IO

from assay.storage.backends.base import Entry
from assay.tasks.records import Job
from assay.tasks.worker.checkout import reading_source

_BLOCK_BYTES = 256 * 2**10


def open_in_source(job: Job, entry: Entry) -> IO[bytes]:
    return io.BufferedReader(_Blocks(job, entry))


class _Blocks(io.RawIOBase):
    def __init__(self, job: Job, entry: Entry) -> None:
        self._job, self._entry, self._place = job, entry, 0
        self._blocks: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._place, io.SEEK_END: self._entry.size}[whence]
        self._place = max(origin + offset, 0)
        return self._place

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._place >= self._entry.size:
            return 0
        number, within = divmod(self._place, _BLOCK_BYTES)
        if number not in self._blocks:
            key = self._entry.key
            with reading_source(self._job, key):
                self._blocks[number] = self._job.source.read_part(key, number * _BLOCK_BYTES, _BLOCK_BYTES)
        data = self._blocks[number][within : within + len(buffer)]
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
