"""All that a model is held to with one load: its references, its probes, and itself."""

from collections.abc import Iterator
from dataclasses import replace

from assay.fidelity import flaws
from assay.fidelity.checks.invariance import Invariances
from assay.fidelity.checks.probes import Chosen, run_probes
from assay.fidelity.checks.reference import run_examples
from assay.fidelity.execution import Execution
from assay.fidelity.flaws import Flaw
from assay.fidelity.results import Status, Verdict
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Example, Outputs
from assay.onnx_walk import SEEDED
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.probes.search import Probed, Search
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.traits import nodes_in_training, weights_with_nan


def check_own_examples(model: OnnxFile, execution: Execution, chosen: Chosen) -> Execution:
    own = run_examples(model, execution)
    statuses = {example.status for example in execution.examples}
    if chosen.any or statuses != {Status.PASS}:  # NaN from its weights is no fault of its inputs.
        found = flaws_in_graph(model.structure)
        execution.flaws += (flaw for flaw in found if flaw.is_wrong or chosen.any)
    is_wrong = any(flaw.is_wrong for flaw in execution.flaws) or any(status.is_bad for status in statuses)
    if not chosen.any or is_wrong or not own:
        return execution

    def keep(example: Example, outputs: Outputs) -> None:
        execution.probes.append(example)
        execution.note(model, example, outputs, Verdict(Status.PASS), [])

    has_references = any(example.references for example in execution.examples)
    execution.was_probed = True
    if search := run_probes(model, own, chosen, keep):
        execution.left_out = search.left_out
        execution.flaws += _fixed_axes(search)
        if own[0][1] and not (search.telling or has_references) and search.study.plans:
            execution.flaws.append(flaws.says_nothing())
        if SEEDED.isdisjoint(model.random_operators):  # Two calls would draw other numbers.
            invariances = Invariances(model, search, has_references and statuses == {Status.PASS})
            invariances.check(Probed(replace(own[0][0], references={}), own[0][1]), chosen)
            execution.flaws += invariances.flaws
            execution.measurements += invariances.rows
    return execution


def flaws_in_graph(model: OnnxModel) -> Iterator[Flaw]:
    if spoilt := next(weights_with_nan(model), None):
        yield flaws.nan_weight(*spoilt)
    if training := list(nodes_in_training(model)):
        yield flaws.in_training(training)


def _fixed_axes(search: Search) -> Iterator[Flaw]:
    """Converters leave many an axis open and unnamed that nobody means to vary. A batch is not among them."""
    for axis, (extent, refusal) in search.fixed_axes.items():
        if (first := axis.places[0]).label or axis.kind is Kind.BATCH:
            yield flaws.fixed_axis(f"{first.port.name}[{first.index}]", axis.name, extent, str(refusal))
