"""Give the memory of freed tensors back to the system.

glibc keeps a freed block in its heap, where small allocations then split it, so that the next tensor of that
size does not fit. Left alone, a run that holds two tensors at a time grows as if it had freed none.
"""

import ctypes
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from assay.formats.values import Array

_BYTES_BETWEEN_TRIMS = 16 * 2**20
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    if _trim:
        _trim(0)


class Heap:
    def __init__(self, spare_bytes: int = 0) -> None:
        """Memory that was given back is slow to take again, so the process may grow by `spare_bytes`."""
        self._allocated, self._spare_bytes, self._most = 0, spare_bytes, 0

    def note(self, tensors: Iterable["Array"]) -> None:
        self._allocated += sum(tensor.nbytes for tensor in tensors)

    def trim_when_due(self) -> None:
        if self._allocated < _BYTES_BETWEEN_TRIMS:
            return
        self._allocated = 0
        if _own_bytes() > self._most:
            trim_heap()
            self._most = self._spare_bytes and _own_bytes() + self._spare_bytes


def _own_bytes() -> int:
    """Without the pages of mapped files."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))
