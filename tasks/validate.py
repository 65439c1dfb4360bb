"""Validate: check each workload against the protocol's rules."""

import os
from dataclasses import replace

from assay.errors import AssayError, InvalidModelError, RunError
from assay.protocol.bundle import OBJECTS_FOLDER, PRIVATE_FOLDER
from assay.protocol.findings import Finding
from assay.rules.check import CheckReport, check, check_bundle
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Settings
from assay.tasks.convert.drafts import Draft, WrittenBundle
from assay.tasks.provenance import BundleTraits, bundle_traits
from assay.tasks.records import Outcome
from assay.tasks.worker.checkout import is_unverified
from assay.tasks.worker.local_model import LocalModel


def validate(local: LocalModel, outcome: Outcome) -> Outcome:
    """A bundle must keep the rules. An ONNX model that breaks one is still run: the runtime is its judge."""
    if outcome.is_judged or not outcome.has_workload:
        return outcome
    is_bundle = local.model.kind == "bundle"
    try:
        known = local.draft and local.draft.report
        report, traits = (
            (known, None) if known else local.own_work(_check, local.workload, local.job.settings)
        )
    except SandboxError as fault:
        cause, outcome = f"Checking the workload {fault}.", replace(outcome, has_workload=False)
        return outcome.ended_by(RunError(cause)) if is_bundle else outcome.transient(cause)
    except AssayError as error:
        return replace(outcome, is_unverified=is_unverified(local.job, local.model)).ended_by(error)
    outcome = outcome.noting(contract_digest=report.contract_digest, revision_digest=report.revision_digest)
    if is_bundle:
        outcome = _with_unlisted_files(local, outcome)
    if is_bundle and not report.valid:
        errors = _in_brief([finding for finding in report.findings if finding.severity == "error"])
        more = f" `assay check` lists {len(errors) - 1} more." if len(errors) > 1 else ""
        if any(finding.code == "SCHEMA.FILE_MISSING" for finding in report.findings):
            outcome = outcome.transient()  # That file may yet be uploaded.
        # An invalid bundle is not published: the fault may be a private value in a public file.
        return replace(outcome, has_workload=False).ended_by(InvalidModelError(errors[0] + more))
    if traits:
        outcome = replace(outcome, baseline_link=traits.baseline).noting(model_digest=report.contract_digest)
        outcome = outcome.with_provenance(model=traits.model, samples=traits.samples)
    return outcome.warned(*_in_brief(list(report.findings)))


def _with_unlisted_files(local: LocalModel, outcome: Outcome) -> Outcome:
    """A listing shows neither `stored` files, nor those behind a link to a folder above it."""
    stored = tuple((digest, path.stat().st_size) for digest, path in (local.bundle.stored or {}).items())
    folder = local.path.parent.resolve()
    if any(
        folder.is_relative_to(os.path.realpath(folder / name)) for name in (OBJECTS_FOLDER, PRIVATE_FOLDER)
    ):
        outcome = outcome.transient()
    return replace(outcome, stored_files=stored, is_unverified=is_unverified(local.job, local.model))


def _check(handle: Draft | WrittenBundle, settings: Settings) -> tuple[CheckReport, BundleTraits | None]:
    if isinstance(handle, Draft):
        return check_bundle(handle.workload().bundle), None
    allowed = {"allow_stored": settings.allow_stored, "allow_urls": settings.allow_urls}
    report = check(handle.request_file, lookup=handle.lookup, **allowed)
    return report, bundle_traits(handle.request_file) if report.valid else None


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
