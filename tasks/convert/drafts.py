"""A converted model, kept by its worker from one stage to the next.

A draft can hold private values, so it never goes through the store. A worker that lacks it converts again.
"""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from assay.errors import AssayError, ConversionError, MissingValueError, RunError
from assay.fidelity.locate.tables import table_of
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.values import Example
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.bundle_layout import REQUEST_FILE, folders_above_private
from assay.protocol.file_bytes import Lookup
from assay.runtime.inputs.examples import choose_samples, made_up_example, sample_examples
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Settings
from assay.storage.private_places import is_private_place
from assay.tasks.convert.equivalence import with_source_evidence
from assay.tasks.convert.onnx_form import onnx_checkout
from assay.tasks.publish.withheld_files import withheld_files, without_content
from assay.tasks.records import Case, Found, Job, SampleUse
from assay.tasks.worker.checkout import checkout
from assay.tasks.worker.stored_files import stored_files
from assay.tasks.worker.workspace import workspace_of

_MOST_IN_MEMORY = 128 * 2**10


@dataclass(frozen=True)
class Workload:
    bundle: Bundle
    withheld: frozenset[str] = frozenset()
    """The files that hold private values."""


@dataclass(frozen=True)
class Draft:
    """Its parts stay pickled until a sandbox needs them: in memory when small, and otherwise in files."""

    uses: tuple[SampleUse, ...]
    warnings: tuple[str, ...] = ()
    unsettled: bool = False
    digest_table: bytes | None = None
    _made_up: bytes | Path | None = None
    _workload: bytes | Path | None = None

    @property
    def converted(self) -> bool:
        return self._workload is not None

    @property
    def size_in_memory(self) -> int | None:
        """None when it needs its folder."""
        parts = self._made_up, self._workload, self.digest_table
        sizes = [len(part) for part in parts if isinstance(part, bytes)]
        return None if any(isinstance(part, Path) for part in parts) else sum(sizes)

    def made_up(self) -> Example | None:
        example: Example | None = _unpacked(self._made_up)
        return example

    def workload(self) -> Workload:
        workload: Workload = _unpacked(self._workload)
        return workload


def _packed(content: object, path: Path, *, on_disk: bool = False) -> bytes | Path:
    data = pickle.dumps(content, protocol=5)
    if len(data) <= _MOST_IN_MEMORY and not on_disk:
        return data
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def _unpacked(part: bytes | Path | None) -> Any:
    # Only this run writes these: the workspace is a private temporary folder.
    return part and pickle.loads(part.read_bytes() if isinstance(part, Path) else part)


@dataclass(frozen=True)
class WrittenBundle:
    """A user's own bundle, which needs no draft."""

    request_file: Path
    settings: Settings
    stored: dict[str, Path] | None
    """Its `stored` files, by digest. None when there is no store."""

    @property
    def lookup(self) -> Lookup | None:
        return None if self.stored is None else self.stored.get

    def workload(self) -> Workload:
        """For a bundle that is known to be valid."""
        bundle = read_bundle(self.request_file)
        withheld = withheld_files(bundle, self.settings).names
        return Workload(replace(bundle, request=without_content(bundle.request, withheld)), withheld)


@contextmanager
def draft_of(job: Job, case: Case) -> Iterator[Draft]:
    workspace, key = workspace_of(job.run_id), ("draft", case.found.id)

    def fill(folder: Path) -> None:
        if workspace.recall(key) is None and not (folder / "draft").exists():
            draft = _drafted(job, case, folder)
            if draft.size_in_memory is None or not workspace.remember(key, draft, draft.size_in_memory):
                _packed(draft, folder / "draft", on_disk=True)

    if draft := workspace.recall(key):
        yield draft
    else:
        with workspace.folder(key, fill, job.settings.cache_size, made=False) as folder:
            yield workspace.recall(key) or _unpacked(folder / "draft")


@contextmanager
def written_bundle(job: Job, case: Case) -> Iterator[WrittenBundle]:
    with checkout(job, case.found) as path, stored_files(job, case.found, path) as stored:
        yield WrittenBundle(path, job.settings, stored)


@contextmanager
def workload_of(job: Job, case: Case) -> Iterator[Draft | WrittenBundle]:
    """A handle that is cheap to send to the sandbox, which then loads the workload."""
    if case.found.kind == "bundle":
        with written_bundle(job, case) as bundle:
            yield bundle
    else:
        with draft_of(job, case) as draft:
            yield draft


def _drafted(job: Job, case: Case, folder: Path) -> Draft:
    found, settings = case.found, job.settings
    wants_table = job.store is not None and case.known_digests is None
    with onnx_checkout(job, found) as path:
        if settings.publish_weights and has_private_data(job, case, path):
            settings = replace(settings, publish_weights=False)
        arguments = folder, path, found, case.model_digest, settings, wants_table
        try:
            return workspace_of(job.run_id).own_work(settings.for_model(found.id), _convert, *arguments)
        except SandboxError as fault:
            draft: Draft | None = fault.checkpoint
            if draft is None:
                raise RunError(f"Reading the model and its samples {fault}.") from None
            if draft.converted:
                return draft
            return replace(
                draft, warnings=(f"The model has no workload: converting it {fault}.",), unsettled=True
            )


def has_private_data(job: Job, case: Case, path: Path) -> bool:
    """Whether some of the model's external data lies in a bundle's `private/`."""
    folder = case.found.folder
    if case.found.archive or job.source.local_path(case.found.key):
        return any(is_private_place(str(path.parent / key.removeprefix(folder))) for key in case.data_keys)
    bundles = {above for key in case.data_keys for above in folders_above_private(key)}
    return any(job.source.stat(above + REQUEST_FILE) for above in bundles)


def _convert(
    folder: Path, path: Path, found: Found, digest: str | None, settings: Settings, wants_table: bool
) -> Draft:
    model = open_model(path)
    draft = Draft(choose_samples(model, found))
    examples = list(sample_examples(model, found, draft.uses, settings.for_model(found.id)))
    checkpoint(draft)  # Whatever happens from here on, the model can still be run.
    if not examples:
        with suppress(MissingValueError):  # The model's run reports it.
            examples = [made_up_example(model, found.id, settings)]
            draft = replace(draft, _made_up=_packed(examples[0], folder / "made-up"))
    try:
        conversion = convert_onnx(
            model,
            name=found.id,
            examples=examples,
            publish_weights=settings.publish_weights,
            publish_samples=settings.publish_samples,
        )
    except ConversionError as error:
        return replace(draft, warnings=(f"The model has no workload. {error}",))
    conversion = with_source_evidence(conversion, examples, digest, kind=found.kind)
    if has_files := any(isinstance(content, Path) for content in conversion.bundle.objects.values()):
        folder.mkdir(exist_ok=True)
    # A large file is temporary, and lasts only as long as the conversion.
    objects = {
        name: Path(shutil.move(content, folder / f"object-{name}")) if isinstance(content, Path) else content
        for name, content in conversion.bundle.objects.items()
    }
    workload = Workload(Bundle(conversion.bundle.request, objects), conversion.withheld)
    packed = _packed(workload, folder / "workload", on_disk=has_files)
    draft = replace(draft, warnings=conversion.warnings, _workload=packed)
    if wants_table:
        checkpoint(draft)
        with suppress(AssayError):  # It only serves to name what changed, some later night.
            table = table_of(model, public=settings.publish_weights)
            draft = replace(draft, digest_table=msgspec.json.encode(table, order="deterministic"))
    return draft
