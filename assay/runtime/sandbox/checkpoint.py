"""Memory that a sandbox's child writes and its parent reads when it has reason to.

A message would wake the parent each time, which costs more than a small model does.
"""

import mmap
import os
import struct
import tempfile

_HEAD = struct.Struct("dQ")
_SIZE = 1 << 20


class CheckpointBuffer:
    """When the present work began, and its last checkpoint."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)

    def clear(self, started: float = 0.0) -> None:
        _HEAD.pack_into(self._memory, 0, started, 0)

    @property
    def started(self) -> float:
        """By the monotonic clock, which the two processes share. 0 until then."""
        return float(_HEAD.unpack_from(self._memory)[0])

    def write(self, data: bytes) -> bool:
        """False, with the last one cleared, if it does not fit. A death midway leaves none."""
        self.clear(started := self.started)
        if fits := len(data) <= _SIZE - _HEAD.size:
            self._memory[_HEAD.size : _HEAD.size + len(data)] = data
            _HEAD.pack_into(self._memory, 0, started, len(data))
        return fits

    def read(self) -> bytes:
        return self._memory[_HEAD.size : _HEAD.size + _HEAD.unpack_from(self._memory)[1]]


def new_checkpoint_file() -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("assay-checkpoint")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _SIZE)
    return descriptor
