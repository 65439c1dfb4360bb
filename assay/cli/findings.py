"""Findings as a compiler would print them."""

from collections.abc import Sequence

from assay.cli.plain import one_line
from assay.protocol.findings import Finding
from assay.text import counted


def show_check(path: str, valid: bool, findings: Sequence[Finding]) -> None:
    for finding in findings:
        print(one_line(f"{path}: {finding.severity} {finding.code} at {finding.pointer or '/'}"))
        print(f"    {one_line(finding.message)}")
        print(f"    repair: {one_line(finding.repair)}")
    errors = sum(finding.severity == "error" for finding in findings)
    counts = {"error": errors, "warning": len(findings) - errors}
    parts = ["valid" if valid else "not valid", *(counted(n, noun) for noun, n in counts.items() if n)]
    print(one_line(f"{path}: {', '.join(parts)}"))
