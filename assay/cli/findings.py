"""The findings of a check, as a compiler would print them."""

from collections.abc import Iterator, Sequence

import assay
from assay.text import counted


def finding_lines(path: str, valid: bool, findings: Sequence["assay.Finding"]) -> Iterator[str]:
    for finding in findings:
        yield f"{path}: {finding.severity} {finding.code} at {finding.pointer or '/'}"
        yield f"    {finding.message}"
        yield f"    repair: {finding.repair}"
    errors = sum(finding.severity == "error" for finding in findings)
    counts = {"error": errors, "warning": len(findings) - errors}
    parts = ["valid" if valid else "not valid", *(counted(n, noun) for noun, n in counts.items() if n)]
    yield f"{path}: {', '.join(parts)}"
