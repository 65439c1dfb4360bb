"""Judge one example of a bundle: by its references, its stated statistics and its float form."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from assay.fidelity.judge import BannedShare, Judgement, Outputs, Randomness, judge_example
from assay.fidelity.metrics.pairs import FormMismatchError, pair_tensors
from assay.fidelity.metrics.tensors import measure
from assay.fidelity.verdicts import Measurement, Status, Verdict, worst
from assay.formats.values import Value
from assay.protocol.model.examples import OutputBinding
from assay.protocol.tolerances import parse_tolerance
from assay.runtime.workloads.examples import BundleExample
from assay.runtime.workloads.statistics import contradiction
from assay.tasks.publish.run_evidence import has_passed


def judge_bundle_example(loaded: BundleExample, outputs: Outputs, banned: BannedShare) -> Judgement:
    loaded.require_weight_statistics()
    example, operators = loaded.example, ", ".join(sorted(loaded.program.random_operators))
    randomness = Randomness(operators, loaded.run) if operators else None
    judgement = judge_example(example, outputs, randomness, banned=banned)
    verdict = worst([judgement.verdict, *_by_statistics(loaded, outputs)])
    if verdict.status is Status.FAIL and _may_be_other_values(loaded):
        # Other values cannot explain another type or shape, or NaN in an output that has no reference.
        rest = {name: value for name, value in outputs.items() if not _is_comparable(loaded, name, value)}
        references = {name: value for name, value in example.references.items() if name in rest}
        verdict = judge_example(
            replace(example, references=references), rest, randomness, banned=banned
        ).verdict
        if verdict.status is not Status.FAIL:
            verdict = Verdict(
                Status.INCONCLUSIVE,
                f"{example.name}: the outputs differ from references that may have been made from another "
                "tool's uniform or integer values. Put the generated values in files.",
            )
    return Judgement(verdict, (*judgement.measurements, *_against_float(loaded, outputs)))


def _may_be_other_values(loaded: BundleExample) -> bool:
    """References that Assay has once reproduced were made from its own values."""
    return loaded.is_drawn() and not has_passed(loaded.program.workload, loaded.example.name)


def _is_comparable(loaded: BundleExample, name: str, output: Value) -> bool:
    try:
        return name in loaded.example.references and bool(
            list(pair_tensors(output, loaded.example.references[name]))
        )
    except FormMismatchError:
        return False


def _by_statistics(loaded: BundleExample, outputs: Outputs) -> Iterator[Verdict]:
    """They stand in for a reference that the example does not give."""
    for name, binding in (loaded.stated.outputs or {}).items():
        if binding.statistics is None or name in loaded.example.references:
            continue
        if figure := contradiction(binding.statistics, [outputs[name]], slack=_largest_difference(binding)):
            is_random = loaded.program.random_operators and _varies(loaded, name, outputs[name])
            yield Verdict(
                Status.INCONCLUSIVE if is_random else Status.FAIL,
                f"{loaded.example.name}: the {'random ' if is_random else ''}output {name!r} contradicts "
                f"{figure}. Find what changed; if the change is meant, measure again.",
            )


def _varies(loaded: BundleExample, name: str, first: Value) -> bool:
    return not np.array_equal(np.asarray(first), np.asarray(loaded.run()[name]), equal_nan=True)


def _largest_difference(binding: OutputBinding) -> float:
    limits = parse_tolerance(binding.tolerance).limits if isinstance(binding.tolerance, str) else ()
    return min((limit.bound for limit in limits if limit.metric == "max_abs" and limit.at_most), default=0.0)


def _against_float(loaded: BundleExample, outputs: Outputs) -> Iterator[Measurement]:
    """No fixed limit suits every quantized model, so these rows have none."""
    for name, reference in (loaded.run_float() or {}).items():
        try:
            metrics = measure(pair_tensors(outputs[name], reference)).metrics()
        except FormMismatchError:
            metrics = {"mismatch_fraction": 1.0}
        for metric, number in metrics.items():
            yield Measurement(loaded.example.name, name, "baseline", metric, number)
