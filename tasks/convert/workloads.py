"""Convert: read each model with its data and samples, and state it as a workload."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from assay.errors import AssayError, InvalidModelError, OutsideFaultError, RunError
from assay.formats import external_data
from assay.formats.onnx_file import read_structure
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.cache.resume import blobs_of
from assay.tasks.convert.drafts import draft_of
from assay.tasks.convert.onnx_form import onnx_checkout, repair_warnings
from assay.tasks.convert.provenance import samples_digest, scanned
from assay.tasks.records import Case, Claim, Job, SampleUse, Spread, advance
from assay.tasks.worker.checkout import checkout, entries_beside, with_verification
from assay.tasks.worker.workspace import workspace_of

# A model whose bytes lack this has no external data, and need not be parsed to learn so.
_EXTERNAL_DATA_KEY = b"location"


def convert(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    return _settle_claims(advance(spread, _convert_model, job, cases, lambda case: not case.verdict))


def _convert_model(job: Job, case: Case) -> Case:
    return with_verification(job, _converted(job, case))


def _converted(job: Job, case: Case) -> Case:
    if case.found.kind == "bundle":
        return replace(case, converted=True)
    try:
        # The outer checkout keeps the download from being dropped between the steps.
        with checkout(job, case.found) as path:
            case = case.traced(samples=samples_digest(case.found, path.parent))
            case = _with_data_keys(job, case, path)
            case = _with_data_digest(job, case, path)
            with ExitStack() as stack:
                if case.found.kind == "neataptic":
                    repaired = stack.enter_context(onnx_checkout(job, case.found))
                    case = case.warned(*repair_warnings(case.found, repaired))
                draft = stack.enter_context(draft_of(job, case))
    except AssayError as error:
        return case.ended_by(error)
    digests = case.known_digests
    if job.store and draft.digest_table:
        digests = blobs_of(job, job.store).add(draft.digest_table)
    case = replace(
        case, uses=draft.uses, converted=draft.converted, unsettled=draft.unsettled, digests=digests
    )
    return case.warned(*draft.warnings)


def with_data_files(job: Job, case: Case, path: Path) -> Case:
    """The case with the model's digest, and its external data among its files."""
    return _with_data_digest(job, _with_data_keys(job, case, path), path)


def _with_data_keys(job: Job, case: Case, path: Path) -> Case:
    """Its digest is so far that of its own file."""
    found, (digest, may_have_data) = case.found, scanned(path, _EXTERNAL_DATA_KEY)
    case = replace(case, model_digest=digest).traced(model=digest)
    if found.kind == "neataptic" or not may_have_data:
        return case
    try:
        locations = workspace_of(job.run_id).own_work(job.settings.for_model(found.id), _data_locations, path)
    except SandboxError as fault:
        raise RunError(f"Reading the model {fault}.") from None
    except InvalidModelError:  # It keeps its digest, and opening it gives this error again.
        return case
    found = replace(found, files=(*found.files, *entries_beside(job, found, locations)))
    return replace(case, found=found, data_keys=tuple(found.folder + location for location in locations))


def _with_data_digest(job: Job, case: Case, path: Path) -> Case:
    if not (locations := [key.removeprefix(case.found.folder) for key in case.data_keys]):
        return case
    with checkout(job, case.found):
        data = {location: scanned(external_data.locate(path, location))[0] for location in locations}
    digest = digest_bytes(canonical_json({"model": case.model_digest, "external_data": data}))
    return replace(case, model_digest=digest).traced(model=digest)


def _data_locations(path: Path) -> list[str]:
    return list(read_structure(path).data_files)


def _settle_claims(cases: list[Case]) -> list[Case]:
    """Decide whose samples are whose, in the folders that have no `model.onnx` to own them."""
    takers: defaultdict[tuple[str, str], int] = defaultdict(int)
    for case in cases:
        for use in case.uses:
            takers[case.found.place, use.samples.name] += use.references
    unread = {
        case.found.place: case for case in cases if case.outside_fault and case.found.claim is Claim.PEER
    }
    if unread:
        cases = [_beside_unread(case, unread.get(case.found.place), takers) for case in cases]
    return [
        case if case.found.claim is Claim.OWNER or case.cached else _settled(case, takers) for case in cases
    ]


def _beside_unread(case: Case, peer: Case | None, takers: defaultdict[tuple[str, str], int]) -> Case:
    """A model that could not be read may be the one that the samples belong to."""
    if peer is None or peer.verdict is None or case.verdict or case.found.claim is not Claim.PEER:
        return case
    if any(takers[case.found.place, use.samples.name] == use.references for use in case.uses):
        cause = f"Whether the samples are its own depends on {peer.found.id}. {peer.verdict.message}"
        return case.ended_by(OutsideFaultError(cause))
    return case


def _settled(case: Case, takers: defaultdict[tuple[str, str], int]) -> Case:
    uses: list[SampleUse] = []
    for use in case.uses:
        count = takers[case.found.place, use.samples.name]
        if case.found.claim is Claim.PEER and not count and not case.verdict:
            cause = f"{use.samples.name} fits none of the models in this folder. For this one: {use.misfit}"
            case = case.ended_by(InvalidModelError(cause))
        elif case.found.claim is Claim.BORROWER and use.misfit:
            case = case.warned(f"It does not run on the samples of its folder. {use.misfit}")
        uses.append(replace(use, contested=use.references and count > 1))
    return replace(case, uses=tuple(uses))
