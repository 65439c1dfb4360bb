"""Run a model on its probes. They have no references: history, a baseline or the model itself judges them."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from assay.errors import AssayError, RunError
from assay.fidelity.compare import alone
from assay.fidelity.execution import Probing
from assay.fidelity.flaws import over_its_limit, probing_broke
from assay.formats.values import Example, LeftOut, Outputs
from assay.runtime.inputs.probes.budget import budget_for
from assay.runtime.inputs.probes.search import Search
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.sandbox.parent import SandboxError

Result = TypeVar("Result")

_MOST_LIMITS_MET = 2


def run_probes(
    model: OnnxFile,
    own: Sequence[tuple[Example, Outputs]],
    chosen: Container[str],
    keep: Callable[[Example, Outputs], None],
) -> Search | None:
    """`own` has the model's examples that ran, and at least its first. `keep` gets each usable probe.

    None if no inputs can be made up for this model.
    """
    checkpoint(Probing(""))
    if (study := model.study) is None:
        return None
    unusable: dict[str, LeftOut] = {}

    def attempt(example: Example) -> Outputs | AssayError | None:
        if example.name not in chosen:
            return None
        checkpoint(Probing(example.name))
        try:
            outputs = model.run(example := model.described(example))
        except RunError as refusal:
            return refusal
        diffs = (
            alone(example, name, outputs[name], partial(model.banned_share, example, name))
            for name in outputs
        )
        if any(diff and diff.faulty_nonfinite for diff in diffs):
            unusable[example.name] = "nonfinite"
        elif judged := {name: one for name, one in outputs.items() if example.is_judged_on(name, one)}:
            keep(example, judged)
        return outputs

    search = Search(study, own[0][0], budget_for(study, *own[0], reloads=not model.is_steady), attempt)
    for example, outputs in own:
        if outputs:
            search.note(example, outputs)
    search.run()
    search.left_out |= unusable
    return search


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
