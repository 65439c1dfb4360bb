"""Validate: check each workload against the protocol's rules."""

import os
from dataclasses import replace

from assay.errors import AssayError, InvalidModelError, RunError
from assay.protocol.bundle import OBJECTS_FOLDER, PRIVATE_FOLDER
from assay.protocol.findings import Finding
from assay.rules.check import CheckReport, check, check_bundle
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Settings
from assay.tasks.convert.drafts import Draft, WrittenBundle, workload_of
from assay.tasks.convert.provenance import bundle_traits
from assay.tasks.records import Case, Job, Spread, advance
from assay.tasks.worker.checkout import with_verification
from assay.tasks.worker.workspace import workspace_of


def validate(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    return advance(spread, _validate_workload, job, cases, lambda case: case.converted and not case.verdict)


def _validate_workload(job: Job, case: Case) -> Case:
    return with_verification(job, _validated(job, case))


def _validated(job: Job, case: Case) -> Case:
    """A bundle must keep the rules. An ONNX model that breaks one is still run: the runtime is its judge."""
    is_bundle = case.found.kind == "bundle"
    try:
        with workload_of(job, case) as handle:
            own_work, settings = workspace_of(job.run_id).own_work, job.settings
            report = own_work(settings.for_model(case.found.id), _check, handle, settings)
            if isinstance(handle, WrittenBundle):
                case = _with_unlisted_files(case, handle)
            if is_valid_bundle := isinstance(handle, WrittenBundle) and report.valid:
                traits = own_work(settings.for_model(case.found.id), bundle_traits, handle.request_file)
    except SandboxError as fault:
        cause = f"Checking the workload {fault}."
        return case.ended_by(RunError(cause)) if is_bundle else replace(case, converted=False).shaken(cause)
    except AssayError as error:
        return case.ended_by(error)

    case = replace(case, contract_digest=report.contract_digest, revision_digest=report.revision_digest)
    if is_valid_bundle:
        case = replace(case, model_digest=report.contract_digest, baseline_link=traits.baseline)
        case = case.traced(model=traits.model, samples=traits.samples)
    if is_bundle and not report.valid:
        errors = _in_brief([finding for finding in report.findings if finding.severity == "error"])
        more = f" `assay check` lists {len(errors) - 1} more." if len(errors) > 1 else ""
        # An invalid bundle is not published: the fault may be a private value in a public file.
        awaits_upload = any(finding.code == "SCHEMA.FILE_MISSING" for finding in report.findings)
        return replace(case, converted=False, unsettled=case.unsettled or awaits_upload).ended_by(
            InvalidModelError(errors[0] + more)
        )
    return case.warned(*_in_brief(list(report.findings)))


def _with_unlisted_files(case: Case, bundle: WrittenBundle) -> Case:
    """A listing shows neither `stored` files, nor those behind a link to a folder above it."""
    stored = tuple((digest, path.stat().st_size) for digest, path in (bundle.stored or {}).items())
    folder = bundle.request_file.parent.resolve()
    loops = any(
        folder.is_relative_to(os.path.realpath(folder / name)) for name in (OBJECTS_FOLDER, PRIVATE_FOLDER)
    )
    return replace(case, stored_files=stored, unsettled=case.unsettled or loops)


def _check(handle: Draft | WrittenBundle, settings: Settings) -> CheckReport:
    if isinstance(handle, WrittenBundle):
        allowed = {"allow_stored": settings.allow_stored, "allow_urls": settings.allow_urls}
        return check(handle.request_file, lookup=handle.lookup, **allowed)
    return check_bundle(handle.workload().bundle)


def _in_brief(findings: list[Finding]) -> list[str]:
    """One line a code."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        by_code.setdefault(finding.code, []).append(finding)
    return [
        f"{code} at {first.pointer or '/'}{f' and {len(others):,} more' if others else ''}: "
        f"{first.message} {first.repair}"
        for code, (first, *others) in by_code.items()
    ]
