"""What a check says, as a compiler would print it."""

import json
import shutil
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from assay.cli.plain import one_line
from assay.protocol.findings import Finding
from assay.text import counted, some

if TYPE_CHECKING:
    from assay import Fix, RuleDescription, TargetReport


def show_check(path: str, valid: bool, findings: Sequence[Finding]) -> None:
    for finding in findings:
        print(one_line(f"{path}: {finding.severity} {finding.code} at {finding.pointer or '/'}"))
        print(f"    {one_line(finding.message)}")
        print(f"    repair: {one_line(finding.repair)}")
    errors = sum(finding.severity == "error" for finding in findings)
    counts = {"error": errors, "warning": len(findings) - errors}
    parts = ["valid" if valid else "not valid", *(counted(n, noun) for noun, n in counts.items() if n)]
    print(one_line(f"{path}: {', '.join(parts)}"))


def show_fixes(path: str, fixes: Sequence["Fix"]) -> None:
    for fix in fixes:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (fix.old, fix.new))
        print(one_line(f"{path}: fixed {fix.code} at {fix.pointer}"))
        print(one_line(f"    {'absent' if fix.old is None else old} -> {new}"))


def show_targets(targets: Sequence["TargetReport"]) -> None:
    for target in targets:
        boundary = vars(target.boundary) if target.boundary else {}
        facts = {
            **{
                side: [f"{one.name} {one.type or '?'}" for one in values] for side, values in boundary.items()
            },
            "quantized": [f"{entry.kind} {entry.name} of {entry.function}" for entry in target.quantization],
            "permits": list(target.permitted_work) or ["no kind of work"],
            "blocked by": [f"{one.kind} {one.name} at {one.pointer}" for one in target.blockers],
        }
        print(f"  target {target.name}, in the function {target.function}")
        for label, items in facts.items():
            if items:
                print(one_line(f"    {label}: {some(items, 3)}"))


def show_rules(rules: Sequence["RuleDescription"]) -> None:
    width = min(shutil.get_terminal_size().columns, 110)
    for rule in rules:
        print(f"{rule.code} ({rule.severity})")
        print(textwrap.fill(rule.meaning, width, initial_indent="    ", subsequent_indent="    "))
