"""A bundle against what its examples state: references, statistics, and its own float form."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from assay.errors import AssayError
from assay.fidelity.checks.reference import check_references
from assay.fidelity.compare import compare
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.execution import Execution, Phase, verdict_on_failure
from assay.fidelity.messages import OTHER_GENERATOR, contradicted
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.results import Status, Verdict, worst
from assay.formats.values import Example, Outputs, Value
from assay.protocol.model.examples import OutputBinding
from assay.protocol.model.knowledge import Evidence
from assay.protocol.tolerances import parse_tolerance
from assay.protocol.workload import Workload
from assay.runtime.models.bundle import BundleModel
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.workloads.examples import BundleExample
from assay.runtime.workloads.statistics import contradiction

ENTRY = "assay_run"


def run_bundle_examples(model: BundleModel, execution: Execution) -> Execution:
    checkpoint(Phase.LOADING)
    for name in model.names:
        example = Example(name, {})
        outputs: Outputs = {}
        try:
            checkpoint(Phase.LOADING)
            loaded = model.load_named(name)
            outputs = execution.timed(model, example := loaded.example)
            verdict, diffs = _checked(model, loaded, outputs)
        except AssayError as error:
            verdict, diffs = verdict_on_failure(example, error), []
        execution.note(model, example, outputs, verdict, diffs)
    return execution


def status_mark(example_digest: str, status: str) -> str:
    """The protocol's evidence has no field for one example's status, so this stands in its `procedure`."""
    return f"({example_digest}): {status}"


def _has_passed(workload: Workload, example: str) -> bool:
    """Whether a recorded run passed this very example, with these values and references."""
    entry = workload.request.knowledge.get(ENTRY)
    if not isinstance(entry, Evidence) or workload.digests is None:
        return False
    return status_mark(workload.digests.examples[example], Status.PASS) in entry.procedure


def _checked(model: BundleModel, loaded: BundleExample, outputs: Outputs) -> tuple[Verdict, list[OutputDiff]]:
    loaded.require_weight_statistics()
    example = loaded.example
    verdict, diffs = check_references(model, example, outputs)
    verdict = worst([verdict, *_by_statistics(loaded, outputs)])
    # References that Assay has once reproduced were made from its own values.
    may_differ = verdict.status is Status.FAIL and loaded.is_drawn()
    if may_differ and not _has_passed(model.program.workload, example.name):
        # Other values cannot explain another type or shape, or NaN in an output that has no reference.
        sized = {diff.output for diff in diffs if diff.check and not diff.mismatch}
        rest = {name: value for name, value in outputs.items() if name not in sized}
        references = {name: value for name, value in example.references.items() if name in rest}
        verdict, _ = check_references(model, replace(example, references=references), rest)
        if verdict.status is not Status.FAIL:
            verdict = Verdict(Status.INCONCLUSIVE, f"{example.name}: {OTHER_GENERATOR}")
    # No fixed limit suits every quantized model.
    for name, unquantized in (loaded.run_float() or {}).items():
        diff = compare("baseline", example, name, outputs[name], unquantized, NO_LIMITS)
        diffs.append(replace(diff, tolerance=NO_LIMITS))
    return verdict, diffs


def _by_statistics(loaded: BundleExample, outputs: Outputs) -> Iterator[Verdict]:
    """They stand in for a reference that the example does not give."""
    for name, binding in (loaded.stated.outputs or {}).items():
        if binding.statistics is None or name in loaded.example.references:
            continue
        if figure := contradiction(binding.statistics, [outputs[name]], slack=_largest_difference(binding)):
            is_random = bool(loaded.program.random_operators) and _varies(loaded, name, outputs[name])
            yield contradicted(loaded.example.name, name, figure, is_random=is_random)


def _varies(loaded: BundleExample, name: str, first: Value) -> bool:
    return not np.array_equal(np.asarray(first), np.asarray(loaded.run()[name]), equal_nan=True)


def _largest_difference(binding: OutputBinding) -> float:
    limits = parse_tolerance(binding.tolerance).limits if isinstance(binding.tolerance, str) else ()
    return min((limit.bound for limit in limits if limit.metric == "max_abs" and limit.at_most), default=0.0)
