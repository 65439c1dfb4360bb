"""Write docs/reference/rules.md from the registry of rules."""

from itertools import groupby
from pathlib import Path

from assay import describe_rules

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "rules.md"

_HEAD = """\
# Rules

<!-- Generated: edit a rule's docstring, then run `make rules-page`. -->

Each finding of `assay check` names one of these codes. `assay rules CODE` prints the same text. An error \
makes a workload invalid, and a warning does not. `JSON` and `SCHEMA` are Assay's own codes for faults of \
syntax and structure; the other families are the [protocol's](protocol.md).
"""


def rules_page() -> str:
    lines = [_HEAD]
    for family, rules in groupby(describe_rules(), key=lambda rule: rule.code.partition(".")[0]):
        lines += [f"## {family}\n", "| Code | Demands |", "|---|---|"]
        for rule in rules:
            mark = " (warning)" if rule.severity == "warning" else ""
            meaning = rule.meaning.replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")
            lines.append(f"| `{rule.code}`{mark} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(rules_page(), encoding="utf-8")
