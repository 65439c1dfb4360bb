"""The cluster of one nightly, started only when there is work for it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from assay.errors import AssayError, UsageError
from assay.flows.cluster.resources import GPU
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.processes import preload, warm_starts
from assay.settings import Settings
from assay.storage.backends.base import Source
from assay.storage.store import Store
from assay.tasks.records import Job
from assay.tasks.spread import Item, Result, Spread, Step, Work, here
from assay.tasks.worker.devices import probe_device, probe_targets
from assay.tasks.worker.workspace import PROBE_MODULE, SANDBOX_MODULES, close_workspace, workspace_of
from assay.text import some

if TYPE_CHECKING:
    from assay.flows.cluster.dispatch import Cluster

Progress = Callable[[str, int, int], None]
"""Told the stage's name, how many of its models are done, and how many it has."""

_DOCTOR_CONNECT_SECONDS = 2


@dataclass(frozen=True)
class Runtime:
    device: Literal["cpu", "cuda"]
    version: str
    machines: tuple[str, ...]
    """A description of each kind of device that a model may run on."""
    reason: str = ""
    """Why `auto` took that device."""


class Workers(ExitStack):
    """Closing it ends the cluster's part in the run."""

    def __init__(
        self,
        settings: Settings,
        run_id: str,
        source: Source | None = None,
        store: Store | None = None,
        *,
        starts_for_one: bool = True,
    ) -> None:
        """Without `starts_for_one`, a lone piece of work is done here, since there is nothing to schedule."""
        super().__init__()
        self._starts_for_one = starts_for_one
        self._settings, self._run_id, self._source, self._store = settings, run_id, source, store
        self._notes: list[str] = []
        if not settings.scheduler:  # The probe takes a while, and the listing need not wait for it.
            self.enter_context(warm_starts(PROBE_MODULE))
            pool = self.enter_context(ThreadPoolExecutor(1))
            self.callback(close_workspace, run_id)
            self._local_probe = pool.submit(self._probe_here)

    def _probe_here(self) -> Runtime:
        runtime = probe_runtime(self._run_id, self._settings)
        if runtime.device == "cpu":  # A sandbox that has started CUDA is worth keeping.
            workspace_of(self._run_id).warm_up()
        return runtime

    @cached_property
    def cluster(self) -> "Cluster":
        if not self._settings.scheduler:
            preload(*SANDBOX_MODULES)
        # Importing Dask takes longer than a quiet night.
        from assay.flows.cluster.dispatch import open_cluster
        from assay.flows.cluster.worker_checks import Needs

        needs = Needs(self._source, self._store, self._settings)
        return self.enter_context(open_cluster(self._settings, self._run_id, needs))

    @property
    def threads(self) -> int:
        """The threads that ONNX Runtime gets for one model."""
        if self._settings.scheduler or not self._settings.workers:
            return 1
        from dask.system import CPU_COUNT  # It heeds a container's limit.

        return max(1, CPU_COUNT // self._settings.workers)

    def warnings(self) -> list[str]:
        """What became of the workers of a user's own cluster."""
        if not self._settings.scheduler:
            return []
        membership = self.cluster.membership
        lost = f"Workers that left during the run, at no cost to its results: {some(membership.losses)}."
        return [*self._notes, *membership.refusals, *([lost] if membership.losses else [])]

    def runtime(self) -> Runtime:
        if self._settings.scheduler:
            return self._cluster_runtime()
        return self._local_probe.result()

    def _cluster_runtime(self) -> Runtime:
        from assay.flows.cluster.membership import first_few

        membership = self.cluster.membership
        members = membership.usable(gpu=False)
        gpus = {member.gpu for member in members if member.gpu}
        obstacles = {
            member: f"The worker {member.name} runs no model on a GPU. {member.obstacle}"
            for member in members
            if member.obstacle
        }
        broken = [text for member, text in obstacles.items() if GPU in member.resources]
        if self._settings.device == "cuda" and not gpus:
            lack = f"The Dask scheduler at {self._settings.scheduler} has no GPU worker on which CUDA works."
            causes = first_few([*membership.refusals, *(broken or obstacles.values())])
            raise UsageError(" ".join([lack, "Start `assay worker` on a machine with a GPU.", *causes]))
        self._notes += broken
        machines = gpus or {member.cpu for member in members}
        for member in members:
            if member.target_obstacle and (member.gpu or not gpus):
                raise UsageError(f"On the worker {member.name}: {member.target_obstacle}")
            machines = machines | set(member.target_devices)
        reason = "A trial model ran on CUDA." if gpus else next(iter(obstacles.values()), "")
        reason = reason if self._settings.device == "auto" else ""
        return Runtime("cuda" if gpus else "cpu", members[0].runtime_version, tuple(sorted(machines)), reason)

    def spread_for(self, stage: str, *listeners: Progress | None) -> Spread:
        def on_progress(done: int, total: int) -> None:
            for listener in filter(None, listeners):
                listener(stage, done, total)

        def spread(
            step: Step[Item, Result], job: Job, work: Sequence[Work[Item]]
        ) -> Mapping[int, Result | AssayError]:
            if not work:
                return {}
            if len(work) == 1 and not self._starts_for_one:
                return here(step, job, work)
            gpu = job.target.device == "cuda" and stage != "ingest"
            return self.cluster.spread(step, job, work, on_progress=on_progress, gpu=gpu)

        return spread


def examine_cluster(settings: Settings, run_id: str) -> tuple[int, str, list[str]]:
    """How many workers of the user's scheduler are usable, their device, and what is wrong with the rest."""
    from assay.flows.cluster.connect import require_scheduler

    require_scheduler(settings.scheduler or "", "client", _DOCTOR_CONNECT_SECONDS)
    with Workers(replace(settings, webhook=None), run_id) as workers:  # It waits as a nightly would.
        device = workers.runtime().device
        return len(workers.cluster.membership.usable(gpu=False)), device, workers.warnings()


def probe_runtime(run_id: str, settings: Settings) -> Runtime:
    device, version, reason = probe_device(run_id, settings.device)
    return Runtime(device, version, (describe_device(device), *probe_targets(run_id, settings)), reason)
