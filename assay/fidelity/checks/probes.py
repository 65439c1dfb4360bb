"""Run a model on its probes. They have no references: history, a baseline or the model itself judges them."""

from collections.abc import Callable, Container, Sequence
from functools import partial

from assay.errors import AssayError, RunError
from assay.fidelity.compare import alone
from assay.fidelity.execution import Probing
from assay.formats.values import Example, LeftOut, Outputs
from assay.runtime.inputs.probes.budget import budget_for
from assay.runtime.inputs.probes.search import Search
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.child import checkpoint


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
