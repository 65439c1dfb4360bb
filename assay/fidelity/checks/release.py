"""A model on one release of ONNX Runtime against the same model on another."""

from collections.abc import Mapping
from dataclasses import dataclass

from assay.fidelity.judge import Policy
from assay.fidelity.messages import verdict_on
from assay.fidelity.results import Status
from assay.fidelity.side_by_side import Call, Terms, side_by_side
from assay.formats.values import Example
from assay.runtime.models.base import Model
from assay.runtime.target import Target

# Loud noise excuses nothing, since a faulty optimization of the first release would count as noise.
_POLICY = Policy("slight noise", on_noise=Status.PASS, is_same_file=True)


@dataclass(frozen=True)
class Difference:
    message: str
    example: str | None = None
    """The one that shows it best. None if the model does not run."""


def difference_between(
    model: Model, first: Target, second: Target, stated: Mapping[str, float], examples: list[Example]
) -> Difference | None:
    """None if they agree, as drift would judge it. `stated` has the user's rtol and atol."""
    calls = [Call(example.name, example, "baseline") for example in examples]
    terms = Terms("baseline", None, _POLICY, stated)
    compared = side_by_side(model.on(first), model.on(second), calls, terms)
    for problem in compared.problems:
        if problem.status is not Status.SKIPPED:
            return Difference(problem.message)
    for diff in sorted(compared.diffs, key=lambda one: (bool(one.probe), one.sqnr_db)):
        verdict = verdict_on(diff, _POLICY, other="the other release's")
        if verdict.status is Status.FAIL and diff.is_breach:
            return Difference(verdict.message, diff.example)
    return None
