"""A model against the outputs in its samples. Their own tolerances judge, and only randomness excuses."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from assay.errors import AssayError
from assay.fidelity.compare import alone, compare, missing
from assay.fidelity.cost.meter import Meter
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.execution import Execution, Phase, verdict_on_failure
from assay.fidelity.judge import Policy
from assay.fidelity.messages import CONTESTED, verdict_on
from assay.fidelity.metrics.orders import in_order_of
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.results import Status, Verdict, worst
from assay.formats.values import Example, Outputs
from assay.protocol.tolerances import parse_tolerance
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.child import checkpoint

POLICY = Policy()
_MOST_CALLS_KEPT = 2


def run_examples(model: OnnxFile, execution: Execution) -> list[tuple[Example, Outputs]]:
    """Returns the first few examples with their outputs, for the probes to start from."""
    calls: list[tuple[Example, Outputs]] = []
    checkpoint(Phase.LOADING)
    (meter := Meter(model)).load()
    checkpoint(Phase.RUNNING)
    contested = {use.samples.name for use in model.uses if use.contested}
    for example in (example for example in model.examples() if not example.probe):
        outputs: Outputs = {}
        try:
            model.load(example)
            with nullcontext() if calls else meter.first_call():
                outputs = execution.timed(model, example)
            if not calls:
                meter.warm_up(example)
                execution.cost = meter.cost()
            verdict, diffs = check_references(model, example, outputs)
        except AssayError as error:
            verdict, diffs = verdict_on_failure(example, error), []
        # References that may be another model's cannot fail this one. Its own NaN still can.
        if example.name in contested and verdict.status is Status.FAIL:
            unaided, _ = check_references(model, replace(example, references={}), outputs)
            if unaided.status is not Status.FAIL:
                verdict = Verdict(Status.INCONCLUSIVE, f"{example.name}: {CONTESTED}")
        execution.note(model, example, outputs, verdict, diffs)
        calls += [(example, outputs)] if len(calls) < _MOST_CALLS_KEPT else []
    return calls


def check_references(model: Model, example: Example, outputs: Outputs) -> tuple[Verdict, list[OutputDiff]]:
    """For outputs that the model has just given.

    A random operator in the graph is no excuse by itself: it may not reach an output, or be switched off.
    """
    diffs = compare_references(example, outputs, partial(model.banned_share, example))
    suspects = [Suspect(diff, example, diff.output, outputs.get(diff.output)) for diff in diffs]
    measure_noise(model, [one for one in suspects if one.diff.is_breach], ["redraw"], POLICY)
    diffs = [suspect.diff for suspect in suspects]
    return verdict_of(diffs, ", ".join(model.random_operators)), diffs


def compare_references(
    example: Example, outputs: Outputs, banned: Callable[[str], float] = lambda _: 0.0
) -> list[OutputDiff]:
    """An output with no reference only has to be finite, or banned."""
    diffs = []
    for name, value in in_order_of(example.references, outputs, example.order).items():
        if name in example.references:
            tolerance = parse_tolerance(example.tolerances[name]) if name in example.tolerances else NO_LIMITS
            diffs.append(compare("reference", example, name, value, example.references[name], tolerance))
        elif diff := alone(example, name, value, partial(banned, name)):
            diffs.append(diff)
    return diffs + [missing("reference", example, name) for name in example.references if name not in outputs]


def verdict_of(diffs: list[OutputDiff], random_operators: str = "") -> Verdict:
    return worst([Verdict(Status.PASS), *(verdict_on(diff, POLICY, note=random_operators) for diff in diffs)])
