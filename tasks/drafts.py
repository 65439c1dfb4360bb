"""A converted model, kept on the worker's disk from one stage to the next.

A draft can hold private values, so it never goes through the store. A worker that lacks it converts again.
"""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from assay.errors import ConversionError, MissingValueError, RunError
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.values import Example
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.file_bytes import Lookup
from assay.runtime.sandbox import SandboxError
from assay.runtime.sandbox_child import checkpoint
from assay.settings import Settings
from assay.tasks.checkout import checkout
from assay.tasks.examples import choose_samples, made_up_example, sample_examples
from assay.tasks.onnx_form import onnx_checkout
from assay.tasks.records import Case, Job, SampleUse
from assay.tasks.source_evidence import with_source_evidence
from assay.tasks.stored_files import stored_files
from assay.tasks.workspace import workspace_of

_SUMMARY, _MADE_UP, _WORKLOAD = "summary", "made-up", "workload"


@dataclass(frozen=True)
class Summary:
    uses: tuple[SampleUse, ...]
    warnings: tuple[str, ...] = ()
    converted: bool = False
    unsettled: bool = False


@dataclass(frozen=True)
class Workload:
    bundle: Bundle
    withheld: frozenset[str] = frozenset()
    """The files that hold private values."""


@dataclass(frozen=True)
class Draft:
    folder: Path

    def summary(self) -> Summary:
        summary: Summary = self._load(_SUMMARY)
        return summary

    def made_up(self) -> Example | None:
        example: Example | None = self._load(_MADE_UP) if (self.folder / _MADE_UP).exists() else None
        return example

    def workload(self) -> Workload:
        workload: Workload = self._load(_WORKLOAD)
        return workload

    def save(self, name: str, content: object) -> None:
        unfinished = self.folder / "unfinished"
        with unfinished.open("wb") as file:
            pickle.dump(content, file, protocol=5)
        unfinished.rename(self.folder / name)

    def _load(self, name: str) -> Any:
        # Only this run's own sandbox writes here: the workspace is a private temporary folder.
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)


@dataclass(frozen=True)
class WrittenBundle:
    """A user's own bundle, which needs no draft."""

    request_file: Path
    publish_samples: bool
    stored: dict[str, Path] | None
    """Its `stored` files, by digest. None when there is no store."""

    @property
    def lookup(self) -> Lookup | None:
        return None if self.stored is None else self.stored.get

    def workload(self) -> Workload:
        """For a bundle that is known to be valid."""
        bundle = read_bundle(self.request_file)
        samples = {name for name, file in bundle.request["files"].items() if file["role"] == "sample"}
        return Workload(bundle, frozenset(() if self.publish_samples else samples))


@contextmanager
def draft_of(job: Job, case: Case) -> Iterator[Draft]:
    fill = partial(_fill, job, case)
    with workspace_of(job.run_id).folder(("draft", case.found.id), fill, job.settings.cache_size) as folder:
        yield Draft(folder)


@contextmanager
def written_bundle(job: Job, case: Case) -> Iterator[WrittenBundle]:
    with checkout(job, case.found) as path, stored_files(job, case.found, path) as stored:
        yield WrittenBundle(path, job.settings.publish_samples, stored)


@contextmanager
def workload_of(job: Job, case: Case) -> Iterator[Draft | WrittenBundle]:
    """A handle that is cheap to send to the sandbox, which then loads the workload."""
    if case.found.kind == "bundle":
        with written_bundle(job, case) as bundle:
            yield bundle
    else:
        with draft_of(job, case) as draft:
            yield draft


def _fill(job: Job, case: Case, folder: Path) -> None:
    if (folder / _SUMMARY).exists():
        return
    found, draft, own_work = case.found, Draft(folder), workspace_of(job.run_id).own_work
    with onnx_checkout(job, found) as path:
        try:
            summary = own_work(job.settings.for_model(found.id), _convert, draft, path, case, job.settings)
        except SandboxError as fault:
            if fault.checkpoint is None:
                raise RunError(f"Reading the model and its samples {fault}.") from None
            summary = replace(
                fault.checkpoint,
                warnings=(f"The model has no workload: converting it {fault}.",),
                unsettled=True,
            )
    draft.save(_SUMMARY, summary)


def _convert(draft: Draft, path: Path, case: Case, settings: Settings) -> Summary:
    found, model = case.found, open_model(path)
    uses = choose_samples(model, found)
    examples = list(sample_examples(model, found, uses, settings.for_model(found.id)))
    checkpoint(Summary(uses))  # Whatever happens from here on, the model can still be run.
    if not examples:
        with suppress(MissingValueError):  # The model's run reports it.
            examples = [made_up_example(model, found.id, settings)]
            draft.save(_MADE_UP, examples[0])
    try:
        conversion = convert_onnx(
            model,
            name=found.id,
            examples=examples,
            publish_weights=settings.publish_weights,
            publish_samples=settings.publish_samples,
        )
    except ConversionError as error:
        return Summary(uses, (f"The model has no workload. {error}",))
    conversion = with_source_evidence(conversion, examples, case.model_digest, kind=found.kind)
    # A large file is temporary, and lasts only as long as the conversion.
    objects = {
        name: Path(shutil.move(content, draft.folder / f"object-{name}"))
        if isinstance(content, Path)
        else content
        for name, content in conversion.bundle.objects.items()
    }
    draft.save(_WORKLOAD, Workload(Bundle(conversion.bundle.request, objects), conversion.withheld))
    return Summary(uses, conversion.warnings, converted=True)
