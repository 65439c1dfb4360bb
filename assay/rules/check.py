"""Check a workload against every rule. A check runs no code, opens no local value and fetches nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.file_bytes import Lookup
from assay.protocol.findings import DocumentError, Finding, pointer
from assay.protocol.json_text import collector_paused
from assay.protocol.structure import UncheckableError
from assay.protocol.workload import inspect_workload
from assay.rules.context import Context
from assay.rules.optimize.report import TargetReport, describe_targets
from assay.rules.registry import all_rules

_GENERAL_CODES = ("SCHEMA.REFERENCE_NOT_FOUND", "SCHEMA.OBJECT_UNEXPECTED")


@dataclass(frozen=True)
class CheckReport:
    """`valid` means that no finding is an error. A request with a faulty structure has no digests."""

    valid: bool
    findings: tuple[Finding, ...]
    revision_digest: str | None = None
    contract_digest: str | None = None
    example_digests: Mapping[str, str] = field(default_factory=dict)
    targets: tuple[TargetReport, ...] = ()
    """Empty unless the request is valid."""


def check(
    path: Path | str, *, lookup: Lookup | None = None, allow_stored: bool = True, allow_urls: bool = True
) -> CheckReport:
    """Check a bundle folder or a JSON file, as `check_bundle` does. Raises UsageError if it is unreadable."""
    try:
        bundle = read_bundle(path)
    except DocumentError as refusal:
        return CheckReport(False, refusal.findings)
    return check_bundle(bundle, lookup=lookup, allow_stored=allow_stored, allow_urls=allow_urls)


def check_bundle(
    bundle: Bundle, *, lookup: Lookup | None = None, allow_stored: bool = True, allow_urls: bool = True
) -> CheckReport:
    """Check a bundle. Whatever it holds, the answer is a report.

    With a `lookup`, each `stored` file is found by its digest and checked like one that travels. Without
    one, its size and digest are taken on trust. The two switches forbid `stored` and `url` locations.
    """
    forbidden = [kind for kind, allowed in (("stored", allow_stored), ("url", allow_urls)) if not allowed]
    # The typed documents are freed when _check returns, so the collector never has to visit them.
    with collector_paused():
        return _check(bundle, lookup if allow_stored else None, forbidden)


def _check(bundle: Bundle, lookup: Lookup | None, forbidden_locations: list[str]) -> CheckReport:
    workload, structural = inspect_workload(bundle, lookup)
    if workload is None:
        return CheckReport(False, tuple(structural))
    context = Context(workload, forbidden_locations)
    findings = _merge(structural, list(_apply_rules(context)))
    valid = all(finding.severity != "error" for finding in findings)
    if (digests := workload.digests) is None:
        return CheckReport(valid, findings)
    targets = describe_targets(context) if valid else ()
    return CheckReport(valid, findings, digests.revision, digests.contract, digests.examples, targets)


def _apply_rules(context: Context) -> Iterator[Finding]:
    for rule in all_rules().values():
        try:
            for fault in rule.check(context) if rule.check else ():
                severity = fault.severity or rule.severity
                yield Finding(rule.code, severity, pointer(fault.at), fault.message, fault.repair)
        except UncheckableError:
            continue


def _merge(structural: list[Finding], semantic: list[Finding]) -> tuple[Finding, ...]:
    """Errors first. Where a rule has its own word for a general fault, that word stands alone."""
    explained = {finding.pointer for finding in semantic if finding.severity == "error"}
    kept = [
        found for found in structural if not (found.code in _GENERAL_CODES and found.pointer in explained)
    ]
    return tuple(sorted(dict.fromkeys(kept + semantic), key=lambda finding: finding.severity != "error"))
