"""Convert: read a model with its data and samples, and state it as a workload."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from assay.errors import AssayError, InvalidModelError, OutsideFaultError, RunError
from assay.formats import external_data
from assay.formats.onnx_file import read_structure
from assay.formats.samples.sets import SampleSet
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.runtime.inputs.examples import Claim, Samples, SampleUse
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.convert.drafts import Draft, make_draft, structure_of
from assay.tasks.convert.samples import find_samples
from assay.tasks.provenance import samples_digest, scanned
from assay.tasks.records import Outcome
from assay.tasks.worker.checkout import entries_beside, is_unverified, require_unchanged
from assay.tasks.worker.local_model import LocalModel

# A model whose bytes lack this has no external data, and need not be parsed to learn so.
_EXTERNAL_DATA_KEY = b"location"


def convert(local: LocalModel, outcome: Outcome) -> Outcome:
    local.log("convert")
    if (outcome := identify(local, outcome)).is_judged or local.model.kind == "bundle":
        return outcome
    try:
        with _unless_replaced(local):
            outcome = _drafted(local, outcome.warned(*local.onnx.warnings))
    except AssayError as error:
        outcome = outcome.ended_by(error)
    return _with_files(local, outcome)


def identify(local: LocalModel, outcome: Outcome) -> Outcome:
    """Find the model's external data and its samples, and note their digests. `validate` has a bundle's."""
    if outcome.is_judged or local.model.kind == "bundle":
        return replace(outcome, has_workload=not outcome.is_judged)
    try:
        with _unless_replaced(local):
            outcome = _with_samples_digest(local, outcome)
            digest = find_data_files(local)
            outcome = outcome.noting(model_digest=digest).with_provenance(model=digest)
            digest = digest_with_data(local, digest)
            outcome = outcome.noting(model_digest=digest).with_provenance(model=digest)
            before = local.model
            find_samples(local)
            if local.model is not before:
                notes = local.model.samples.notes[len(before.samples.notes) :]
                outcome = _with_samples_digest(local, outcome).warned(*notes)
    except AssayError as error:
        outcome = outcome.ended_by(error)
    return _with_files(local, outcome)


@contextmanager
def _unless_replaced(local: LocalModel) -> Iterator[None]:
    """A file that is being replaced is not invalid."""
    try:
        yield
    except AssayError:
        with require_unchanged(local.job, local.model):
            raise


def _with_files(local: LocalModel, outcome: Outcome) -> Outcome:
    return replace(outcome, model=local.model, is_unverified=is_unverified(local.job, local.model))


class Fit(NamedTuple):
    """How a model takes the samples that it shares with others."""

    referenced: tuple[SampleSet, ...] = ()
    """Those whose references fit it."""
    whole_files: frozenset[str] = frozenset()
    """The candidates of which it uses all that they hold."""


def try_samples(local: LocalModel) -> Fit:
    """Only learn which of its folder's samples fit the model. `convert` reports what is wrong with it."""
    local.log("samples")
    find_data_files(local)
    doubted = {path for note in find_samples(local) for path in note.files}
    model = local.model
    local.uses = local.own_work(_uses, local.onnx.path, model.kind, model.samples)
    found = {path for samples in model.samples.sets if samples.is_found for path in samples.files}
    return Fit(tuple(use.samples for use in local.uses if use.references), frozenset(found - doubted))


def _claim_samples(local: LocalModel, outcome: Outcome, uses: tuple[SampleUse, ...]) -> Outcome:
    model, rivalled = local.model, local.model.rivalled_samples
    local.uses = tuple(
        replace(use, contested=use.references and use.samples.name in model.contested_samples) for use in uses
    )
    for use in uses:
        if model.samples.claim is Claim.BORROWER and use.misfit:
            outcome = outcome.warned(f"It does not run on the samples of its folder. {use.misfit}")
        elif (
            model.samples.claim is not Claim.PEER
            or use.samples.name in rivalled
            or (use.samples.is_found and not use.references)
        ):
            continue
        elif model.unread_peer:  # That model may be their owner.
            raise OutsideFaultError(f"Whether the samples are its own depends on {model.unread_peer}")
        elif not use.references:
            cause = f"{use.samples.name} fits none of the models in this folder. For this one: {use.misfit}"
            outcome = outcome.ended_by(InvalidModelError(cause))
    return outcome


def find_data_files(local: LocalModel) -> str:
    """Add the model's external data to its files. Returns the digest of its own file."""
    model, (digest, may_have_data) = local.model, scanned(local.path, _EXTERNAL_DATA_KEY)
    if model.kind != "onnx" or not may_have_data:
        return digest
    try:
        locations = local.own_work(_data_locations, local.path)
    except SandboxError as fault:
        raise RunError(f"Reading the model {fault}.") from None
    except InvalidModelError:  # It keeps its digest, and opening it gives this error again.
        return digest
    files = (*model.files, *entries_beside(local.job, model, locations))
    local.add_files(replace(model, files=files, data_keys=tuple(model.folder + name for name in locations)))
    return digest


def digest_with_data(local: LocalModel, digest: str) -> str:
    """`digest` is that of the model's own file."""
    locations = [key.removeprefix(local.model.folder) for key in local.model.data_keys]
    data = {location: scanned(external_data.locate(local.path, location))[0] for location in locations}
    return digest_bytes(canonical_json({"model": digest, "external_data": data})) if data else digest


def _drafted(local: LocalModel, outcome: Outcome) -> Outcome:
    model, digest = local.model, outcome.result.model_digest
    accepted = model.accepted.result if model.accepted else None
    table = accepted.digests if accepted and accepted.model_digest == digest else None
    arguments = local.scratch(), local.onnx.path, replace(model, accepted=None), digest, local.settings
    try:
        draft = local.own_work(make_draft, *arguments, bool(local.blobs and not table))
    except SandboxError as fault:
        if not isinstance(draft := fault.checkpoint, Draft):
            raise RunError(f"Reading the model and its samples {fault}.") from None
        if not draft.has_workload:
            outcome = outcome.transient(f"The model has no workload: converting it {fault}.")
    local.draft = draft
    if local.blobs and draft.digest_table:
        table = local.blobs.add(draft.digest_table)
    outcome = replace(outcome.noting(digests=table).warned(*draft.warnings), has_workload=draft.has_workload)
    return _claim_samples(local, outcome, draft.uses)


def _with_samples_digest(local: LocalModel, outcome: Outcome) -> Outcome:
    """A model that is too broken to try its candidates has samples that nobody knows."""
    is_known = not local.model.candidates
    return outcome.with_provenance(
        samples=samples_digest(local.model, local.path.parent) if is_known else None
    )


def _uses(path: Path, kind: str, samples: Samples) -> tuple[SampleUse, ...]:
    return samples.uses_by(structure_of(path, kind))


def _data_locations(path: Path) -> list[str]:
    return list(read_structure(path).data_files)
