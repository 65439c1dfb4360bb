"""The memory limit of the container, or of any other cgroup, that this process runs in.

Under cgroup v2, Kubernetes kills every process of a container that reaches its limit, whatever their
`oom_score_adj`. So Assay has to stop a sandbox before the kernel does.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

# The kernel frees the cache of files when it needs room. It cannot free these, by their names in v2 and v1.
_HELD = {"memory.max": (b"anon", b"shmem"), "memory.limit_in_bytes": (b"total_rss", b"total_shmem")}
# Several times what one core can fill between two looks at the container.
_HEADROOM_PER_CORE = 256 * 2**20


@dataclass(frozen=True)
class Container:
    limit_file: Path
    limit: int

    @property
    def usage_file(self) -> Path:
        return self.limit_file.with_name("memory.stat")

    def used(self) -> int:
        """The bytes that all its processes hold. 0 if the kernel does not say."""
        with suppress(OSError, ValueError):
            counts = (line.partition(b" ") for line in self.usage_file.read_bytes().splitlines())
            return sum(int(count) for name, _, count in counts if name in _HELD[self.limit_file.name])
        return 0

    def is_nearly_full(self) -> bool:
        headroom = min(self.limit // 10, _HEADROOM_PER_CORE * (os.cpu_count() or 1))
        return self.used() > self.limit - headroom


@cache
def own_container() -> Container | None:
    return find_container(Path("/"), psutil.virtual_memory().total)


def usable_memory() -> int:
    """The machine's bytes, or the container's."""
    return container.limit if (container := own_container()) else psutil.virtual_memory().total


def find_container(root: Path, machine_bytes: int) -> Container | None:
    """This process's cgroup, or the one above it with the lowest limit. None if the machine has less."""
    found = []
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # No such file, or "max".
            found.append(Container(file, int(file.read_text())))
    # Of equal limits the outermost counts, since it holds the most processes.
    return min(
        (one for one in found if 0 < one.limit < machine_bytes), key=lambda one: one.limit, default=None
    )


def _limit_files(root: Path) -> Iterator[Path]:
    """The outermost first. A container may see its own cgroup at the top, and yet be told the host's path."""
    paths: dict[str, str] = {}
    with suppress(OSError, ValueError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = PurePosixPath(paths.get(controller, "").lstrip("/"))
        for group in (*reversed(own.parents), own):
            yield root / "sys/fs/cgroup" / controller / group / name
