"""All that a model is held to with one load: its references, its probes, and itself."""

from collections.abc import Iterator

from assay.fidelity import flaws
from assay.fidelity.checks.reference import run_examples
from assay.fidelity.execution import Execution
from assay.fidelity.flaws import Flaw
from assay.fidelity.probe_limits import Chosen
from assay.fidelity.results import Status
from assay.formats.onnx_file import OnnxModel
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

    from assay.fidelity.checks.probing import probe  # It imports onnx-ir, which takes a while.

    probe(model, own, execution, chosen)
    return execution


def flaws_in_graph(model: OnnxModel) -> Iterator[Flaw]:
    if spoilt := next(weights_with_nan(model), None):
        yield flaws.nan_weight(*spoilt)
    if training := list(nodes_in_training(model)):
        yield flaws.in_training(training)
