"""The forms of a model that its worker keeps until it is published.

They can hold private values, so they never leave that worker.
"""

import pickle
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from assay.errors import AssayError, ConversionError, MissingValueError, RunError
from assay.fidelity.locate.tables import table_of
from assay.formats.neataptic.importer import read_neataptic
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.origins.recent import origins_of_file
from assay.formats.ort_file import read_ort
from assay.formats.values import Example, tensors_of
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.file_bytes import Lookup
from assay.rules.check import CheckReport, check_bundle
from assay.runtime.inputs.examples import SampleUse, made_up_example
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Settings
from assay.storage.backends.base import path_under
from assay.tasks.convert.equivalence import with_source_evidence
from assay.tasks.publish.withheld_files import withheld_files, without_content
from assay.tasks.records import FleetModel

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
    digest_table: bytes | None = None
    report: CheckReport | None = None
    """On its workload. Checking that where it was made spares a small model a trip to the sandbox."""
    _samples: bytes | None = None
    _made_up: bytes | Path | None = None
    _workload: bytes | Path | None = None

    @property
    def has_workload(self) -> bool:
        return self._workload is not None

    def made_up(self) -> Example | None:
        example: Example | None = _unpacked(self._made_up)
        return example

    @property
    def read_samples(self) -> Callable[[], list[Example] | None]:
        return partial(_unpacked, self._samples)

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


def structure_of(path: Path, kind: str) -> OnnxModel:
    return read_ort(path).ports if kind == "ort" else open_model(path)


def make_draft(
    folder: Path, path: Path, found: FleetModel, digest: str | None, settings: Settings, wants_table: bool
) -> Draft:
    """In the sandbox. `folder` is for the parts that are too large for memory."""
    model = structure_of(path, found.kind)
    draft = Draft(found.samples.uses_by(model))
    examples = list(found.samples.examples(model, draft.uses, settings.for_model(found.id)))
    values = (value for one in examples for side in (one.inputs, one.references) for value in side.values())
    if examples and sum(one.nbytes for value in values for one in tensors_of(value)) <= _MOST_IN_MEMORY:
        draft = replace(draft, _samples=pickle.dumps(examples, protocol=5))
    checkpoint(draft)  # Whatever happens from here on, the model can still be run.
    if not examples:
        with suppress(MissingValueError):  # The model's run reports it.
            examples = [made_up_example(model, found.id, settings)]
            draft = replace(draft, _made_up=_packed(examples[0], folder / "made-up"))
    if found.kind == "ort":  # It has no ONNX graph to state.
        return draft
    try:
        conversion = convert_onnx(
            model, name=found.id, examples=examples, origins_of=origins_of_file, **settings.publishing
        )
    except ConversionError as error:
        return replace(draft, warnings=(f"The model has no workload. {error}",))
    conversion = with_source_evidence(conversion, examples, digest, settings, kind=found.kind)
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
    if isinstance(packed, bytes):
        checkpoint(draft)
        with suppress(AssayError):  # `validate` meets that again, and reports it.
            draft = replace(draft, report=check_bundle(workload.bundle))
    return draft


@dataclass(frozen=True)
class Repaired:
    path: Path
    repairs: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[str]:
        """One line for all the repairs, so that they do not crowd out a fleet's other warnings."""
        return [f"Repaired for ONNX: {'; '.join(self.repairs)}."] if self.repairs else []


def repaired(model: FleetModel, source: Path, folder: Path, contain: Callable[..., Repaired]) -> Repaired:
    """A NeatapticTS model as an ONNX file in `folder`, with its samples. `contain` runs work in a sandbox."""
    folder.mkdir()
    link_samples(model, source, folder)
    try:
        return contain(_repair, source, folder / "repaired.onnx")
    except SandboxError as fault:
        raise RunError(f"Reading the model {fault}.") from None


def link_samples(model: FleetModel, source: Path, folder: Path) -> None:
    for name in (entry.key.removeprefix(model.folder) for entry in model.files[1:]):
        (link := path_under(folder, name)).parent.mkdir(exist_ok=True)
        if (source.parent / name).exists() and not link.is_symlink():
            link.symlink_to(source.parent / name)


def _repair(source: Path, target: Path) -> Repaired:
    network = read_neataptic(source)
    target.write_bytes(network.data())
    return Repaired(target, network.repairs)
