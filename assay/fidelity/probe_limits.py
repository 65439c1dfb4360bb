"""Keep a probe that breaks a limit from being held against its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from assay.fidelity.execution import Probing
from assay.fidelity.flaws import over_its_limit, probing_broke
from assay.runtime.sandbox.parent import SandboxError

Result = TypeVar("Result")

_MOST_LIMITS_MET = 2


@dataclass(frozen=True)
class Chosen:
    """Which probes and invariances are to run."""

    any: bool
    left_out: Mapping[str, str] = field(default_factory=dict)
    """By name, the warning for each that broke a limit."""

    def __contains__(self, name: object) -> bool:
        return self.any and name not in self.left_out


def within_limits(work: Callable[[Chosen], Result], has_probes: bool) -> tuple[Result, Chosen]:
    """Do sandboxed work again without each probe that breaks a limit, and in the end without any."""
    chosen = Chosen(has_probes)
    while True:
        try:
            return work(chosen), chosen
        except SandboxError as fault:
            if fault.crashed or not isinstance(fault.checkpoint, Probing):
                raise
            name = fault.checkpoint.name
            goes_on = bool(name) and not fault.is_bug and len(chosen.left_out) < _MOST_LIMITS_MET
            warning = (
                probing_broke(str(fault)) if fault.is_bug else over_its_limit(name * goes_on, str(fault))
            )
            chosen = Chosen(goes_on, {**chosen.left_out, name if goes_on else "all": warning})
