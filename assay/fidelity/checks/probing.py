"""Probe a model that has run its own examples, and then hold it against itself."""

from collections.abc import Iterator
from dataclasses import replace

from assay.fidelity import flaws
from assay.fidelity.checks.invariance import Invariances
from assay.fidelity.checks.probes import run_probes
from assay.fidelity.execution import Execution
from assay.fidelity.flaws import Flaw
from assay.fidelity.probe_limits import Chosen
from assay.fidelity.results import Status, Verdict
from assay.formats.values import Example, Outputs
from assay.onnx_walk import SEEDED
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.probes.search import Probed, Search
from assay.runtime.models.onnx import OnnxFile


def probe(model: OnnxFile, own: list[tuple[Example, Outputs]], execution: Execution, chosen: Chosen) -> None:
    def keep(example: Example, outputs: Outputs) -> None:
        execution.probes.append(example)
        execution.note(model, example, outputs, Verdict(Status.PASS), [])

    statuses = {example.status for example in execution.examples}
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


def _fixed_axes(search: Search) -> Iterator[Flaw]:
    """Converters leave many an axis open and unnamed that nobody means to vary. A batch is not among them."""
    for axis, (extent, refusal) in search.fixed_axes.items():
        if (first := axis.places[0]).label or axis.kind is Kind.BATCH:
            yield flaws.fixed_axis(f"{first.port.name}[{first.index}]", axis.name, extent, str(refusal))
