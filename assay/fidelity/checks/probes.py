"""Run a model on its probes. They have no references: history, a baseline or the model itself judges them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeVar

from assay.errors import AssayError, RunError
from assay.fidelity.compare import alone
from assay.fidelity.execution import Probing
from assay.fidelity.flaws import over_its_limit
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
    skipped: Collection[str],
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
        if example.name in skipped:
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
        else:
            keep(example, outputs)
        return outputs

    search = Search(study, own[0][0], budget_for(study, *own[0], reloads=not model.is_steady), attempt)
    for example, outputs in own:
        if outputs:
            search.note(example, outputs)
    search.run()
    search.left_out |= unusable
    return search


def within_limits(
    work: Callable[[frozenset[str] | None], Result], has_probes: bool
) -> tuple[Result, dict[str, str]]:
    """Do sandboxed work again without each probe that breaks a limit. Also gives the warning for each.

    `work` gets the names of the probes to skip, or None for all.
    """
    warnings: dict[str, str] = {}
    while True:
        is_probing = has_probes and "" not in warnings
        try:
            return work(frozenset(warnings) if is_probing else None), warnings
        except SandboxError as fault:
            if fault.crashed or not isinstance(fault.checkpoint, Probing):
                raise
            name = fault.checkpoint.name if len(warnings) < _MOST_LIMITS_MET else ""
            warnings[name] = over_its_limit(name, str(fault))
