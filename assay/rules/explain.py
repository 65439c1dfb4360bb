"""What the rules mean, for people."""

from dataclasses import dataclass

from assay.errors import UsageError
from assay.protocol.findings import Severity
from assay.rules.registry import all_rules
from assay.text import suggestion


@dataclass(frozen=True)
class RuleDescription:
    code: str
    severity: Severity
    meaning: str


def describe_rules(code: str | None = None) -> tuple[RuleDescription, ...]:
    """Every rule, or those that `code` names: GRAPH.CYCLE, the family GRAPH, or CYCLE in any family."""
    wanted = (code or "").strip().rstrip(".*").upper()
    chosen = tuple(
        RuleDescription(rule.code, rule.severity, rule.meaning)
        for rule in all_rules().values()
        if wanted in ("", rule.code, *rule.code.split("."))
    )
    if not chosen:
        known = [name for code in all_rules() for name in (code, code.partition(".")[0])]
        raise UsageError(f"No rule is called {code!r}.{suggestion(wanted, known)} `assay rules` lists them.")
    return chosen
