"""The cluster of one nightly, started only when there is work for it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from assay.runtime.machine import describe_device
from assay.settings import Device, Settings
from assay.tasks.execute import probe_device
from assay.tasks.progress import finish_batch
from assay.tasks.records import Item, Job, Outcome, Spread
from assay.tasks.workspace import close_workspace

if TYPE_CHECKING:
    from assay.flows.cluster import Cluster

Progress = Callable[[str, int, int], None]
"""Told the stage's name, how many of its models are done, and how many it has."""


@dataclass(frozen=True)
class Runtime:
    device: Literal["cpu", "cuda"]
    version: str
    machines: tuple[str, ...]
    """A description of each kind of device that a model may run on."""


class Workers:
    def __init__(self, settings: Settings, run_id: str, progress: Progress | None, stack: ExitStack) -> None:
        self._settings, self._run_id, self._progress, self._stack = settings, run_id, progress, stack
        if not settings.scheduler:  # The probe takes a while, and the listing need not wait for it.
            pool = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(close_workspace, run_id)
            self._local_probe = pool.submit(probe_runtime, run_id, settings.device)

    @cached_property
    def cluster(self) -> "Cluster":
        from assay.flows.cluster import open_cluster  # Importing Dask takes longer than a quiet night.

        return self._stack.enter_context(open_cluster(self._settings, self._run_id))

    def runtime(self) -> Runtime:
        if self._settings.scheduler:
            return self.cluster.call(probe_runtime, self._run_id, self._settings.device)
        return self._local_probe.result()

    def spread_for(self, stage: str) -> Spread:
        def on_progress(done: int, total: int) -> None:
            if self._progress:
                self._progress(stage, done, total)

        def spread(step: Callable[[Job, Item], Outcome], job: Job, items: Sequence[Item]) -> list[Outcome]:
            if not items:
                return []
            return self.cluster.spread(step, job, items, on_progress=on_progress, after_batch=finish_batch)

        return spread


@contextmanager
def open_workers(settings: Settings, run_id: str, progress: Progress | None) -> Iterator[Workers]:
    with ExitStack() as stack:
        yield Workers(settings, run_id, progress, stack)


def probe_runtime(run_id: str, wanted: Device) -> Runtime:
    device, version = probe_device(run_id, wanted)
    return Runtime(device, version, (describe_device(device),))
