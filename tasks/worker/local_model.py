"""A model on the worker that checks it: its files, its workload, and the sandbox that runs it."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from assay.formats.values import Example
from assay.protocol.bundle_layout import REQUEST_FILE, folders_above_private
from assay.runtime.inputs.examples import SampleUse
from assay.runtime.models.base import Model
from assay.runtime.models.bundle import BundleModel
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.ort import OrtFile
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings
from assay.storage.private_places import is_private_place
from assay.storage.store import BlobBatch
from assay.tasks.convert.drafts import Draft, Repaired, WrittenBundle, link_samples, repaired
from assay.tasks.records import FleetModel, Job
from assay.tasks.worker.checkout import checkout, require_unchanged, stored_files
from assay.tasks.worker.device_work import DeviceWork
from assay.tasks.worker.workspace import limits_for, workspace_of

Result = TypeVar("Result")

_log = logging.getLogger(__name__)

# The threads of one process share one GPU, and two models could exhaust its memory.
_gpu = threading.Lock()
_CUDA_BYTES = 2 * 2**30


@dataclass
class LocalModel:
    """Each file is fetched or made when a stage first asks for it, and is kept until `stack` closes."""

    job: Job
    model: FleetModel
    stack: ExitStack
    blobs: BlobBatch | None = None
    """What is on its way to the job's sink."""
    draft: Draft | None = None
    uses: tuple[SampleUse, ...] = ()
    probes: tuple[Example, ...] = ()
    """Those that ran. Their inputs may be private, and never leave this worker."""
    given: Example | None = None
    """A caller's inputs, in place of its samples."""
    rows: Example | None = None
    """The first of a data set."""

    @cached_property
    def own_settings(self) -> ModelSettings:
        return self.job.settings.for_model(self.model.id)

    @cached_property
    def device_work(self) -> DeviceWork:
        return DeviceWork(self.job.run_id)

    @cached_property
    def path(self) -> Path:
        """Its own file, with the others around it as they lie in the source."""
        return self.stack.enter_context(checkout(self.job, self.model))

    @cached_property
    def onnx(self) -> Repaired:
        """The model as a file that ONNX Runtime loads. Only NeatapticTS needs repairs."""
        if self.model.kind != "neataptic":
            return Repaired(self.path)
        return repaired(self.model, self.path, self.scratch(), self.own_work)

    @cached_property
    def bundle(self) -> WrittenBundle:
        stored = stored_files(self.job, self.model, self.path, self.scratch())
        return WrittenBundle(self.path, self.job.settings, stored)

    @property
    def workload(self) -> Draft | WrittenBundle:
        """A handle that is cheap to send to the sandbox, which then loads the workload."""
        return self.draft or self.bundle

    @cached_property
    def settings(self) -> Settings:
        """The job's, except that external data in a bundle's `private/` is never published."""
        settings = self.job.settings
        is_withheld = settings.publish_weights and self._has_private_data()
        return replace(settings, publish_weights=False) if is_withheld else settings

    def add_files(self, model: FleetModel) -> None:
        """For the same model, now that its external data or more of its samples are known."""
        self.model = model
        self.stack.enter_context(checkout(self.job, model))
        if model.kind == "neataptic":
            link_samples(model, self.path, self.onnx.path.parent)

    def open(self) -> Model:
        job, model = self.job, self.model
        if model.kind == "bundle":
            return BundleModel(
                self.path, self.bundle.lookup, self._downloads, job.settings, job.target, model.id
            )
        made_up = self.draft.made_up if self.draft and not any(use.inputs for use in self.uses) else None
        opened = (OrtFile if model.kind == "ort" else OnnxFile)(
            self.onnx.path,
            job.target,
            self.settings,
            model.id,
            model.samples,
            self.uses,
            made_up,
            self.probes,
        )
        return replace(opened, given=self.given) if self.given else opened

    def log(self, stage: str) -> None:
        """Say which model this worker holds, as it begins a stage that can take long."""
        _log.info("Checking %s: %s", self.model.id, stage)

    def scratch(self) -> Path:
        """A new path, for a folder that goes with the model's other files."""
        return self.stack.enter_context(workspace_of(self.job.run_id).temporary())

    def run(
        self, work: Callable[..., Result], *arguments: Any, runs: int = 1, on: Target | None = None
    ) -> Result:
        """Work that loads the model as many times as `runs`, in the sandbox and within its limits."""
        limits, is_cuda = limits_for(self.own_settings), (on or self.job.target).device == "cuda"
        limits = replace(limits, seconds=runs * limits.seconds, lasting_bytes=_CUDA_BYTES if is_cuda else 0)
        with require_unchanged(self.job, self.model), _gpu if is_cuda else nullcontext():
            return self.device_work.contain(limits, work, *arguments)

    def own_work(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Sandboxed work of Assay's own on the model's files."""
        with require_unchanged(self.job, self.model):
            return workspace_of(self.job.run_id).own_work(self.own_settings, work, *arguments)

    @cached_property
    def _downloads(self) -> Path:
        (folder := self.scratch()).mkdir()
        return folder

    def _has_private_data(self) -> bool:
        source, model = self.job.source, self.model
        if model.archive or source.local_path(model.key):
            places = (self.onnx.path.parent / key.removeprefix(model.folder) for key in model.data_keys)
            return any(is_private_place(str(place)) for place in places)
        bundles = {above for key in model.data_keys for above in folders_above_private(key)}
        return any(source.stat(above + REQUEST_FILE) for above in bundles)
