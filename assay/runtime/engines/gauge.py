"""Read the time and the memory of the process that runs models."""

import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from assay.runtime.sandbox.heap import trim_heap


class Gauge:
    """Of this process."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid, self._folder = pid, f"/proc/{pid or 'self'}"

    def seconds(self) -> tuple[float, float]:
        """By the clock and of the CPU, since some fixed moment."""
        return time.perf_counter(), time.process_time()

    def trim(self) -> None:
        """Give freed memory back to the system."""
        trim_heap()

    def forget_peak(self) -> None:
        """Only Linux keeps that mark."""
        with suppress(OSError):
            Path(self._folder, "clear_refs").write_text("5")

    def resident_bytes(self) -> tuple[int, int]:
        """Now, and at the peak. Where there is no mark of the peak, it is the size now."""
        if _has_mark():
            status = Path(self._folder, "status").read_text()
            if found := re.search(r"VmHWM:\s*(\d+) kB\s+VmRSS:\s*(\d+) kB", status):
                return int(found[2]) * 1024, int(found[1]) * 1024
        size = psutil.Process(self._pid).memory_info().rss
        return size, size


@cache
def _has_mark() -> bool:
    return os.access("/proc/self/clear_refs", os.W_OK)
