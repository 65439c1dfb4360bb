"""A stand-in for a container, and work that fills it, in a module that a sandbox child can import."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from assay.runtime.sandbox.child import checkpoint
from assay.runtime.sandbox.container import Container

SHARE = 2 * 10**8
"""The stand-in has room for one such block, and not for two."""


@dataclass(frozen=True)
class Pretended(Container):
    """Where the kernel would count a cgroup's memory, it adds up that of the real sandbox processes."""

    outsiders: frozenset = frozenset()
    other_bytes: int = 0

    def used(self):
        total = self.other_bytes
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += 0 if process.pid in self.outsiders else process.memory_info().rss
        return total


def hold_until_another_is_stopped(own, other):
    """Each start adds its process's id to the file `own`. Only a first start waits."""
    is_first = not own.exists()
    with own.open("a") as starts:
        print(os.getpid(), file=starts)
    block = b"x" * SHARE
    while is_first and not _has_ended(other):
        time.sleep(0.01)
    time.sleep(0.1)
    return len(block)


def _has_ended(starts):
    pids = starts.read_text().split() if starts.exists() else []
    return bool(pids) and not psutil.pid_exists(int(pids[0]))


_kept = []


def keep_a_share():
    _kept.append(b"x" * SHARE)
    return os.getpid()


def hold(shares):
    checkpoint("halfway")
    block = b"x" * (shares * SHARE)
    time.sleep(600)
    return len(block)
