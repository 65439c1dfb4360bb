"""The rules by code. Any module of this package adds one with `@rule`; nothing else need be told."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

import assay.rules
from assay.protocol.findings import Place, Severity

if TYPE_CHECKING:
    from assay.rules.context import Context


@dataclass(frozen=True)
class Fault:
    """What a rule yields. The check adds the rule's code to make it a Finding."""

    at: Place
    message: str
    repair: str
    severity: Severity | None = None
    """Set only where this case differs from its rule."""


Check: TypeAlias = "Callable[[Context], Iterable[Fault]]"


@dataclass(frozen=True)
class Rule:
    code: str
    meaning: str
    severity: Severity = "error"
    check: "Check | None" = None
    """None for a code that reading the documents reports, before any rule runs."""


_RULES: dict[str, Rule] = {}


def register(entry: Rule) -> None:
    if entry.code in _RULES:
        raise ValueError(f"{entry.code} is registered twice")
    _RULES[entry.code] = entry


def rule(code: str, severity: Severity = "error") -> Callable[[Check], Check]:
    """Register a generator of faults. Its docstring is the meaning that users are shown."""

    def decorate(check: Check) -> Check:
        register(Rule(code, " ".join((inspect.getdoc(check) or "").split()), severity, check))
        return check

    return decorate


@cache
def all_rules() -> Mapping[str, Rule]:
    for module in pkgutil.walk_packages(assay.rules.__path__, "assay.rules."):
        importlib.import_module(module.name)
    return dict(sorted(_RULES.items()))
