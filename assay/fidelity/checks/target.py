"""A model on a named target against the same model on the CPU."""

from collections.abc import Mapping, Sequence

from assay.errors import RunError
from assay.fidelity.history.twins import private_outputs
from assay.fidelity.judge import Policy
from assay.fidelity.results import ExampleResult, Status
from assay.fidelity.side_by_side import Call, Compared, Terms, side_by_side
from assay.runtime.models.base import Model
from assay.runtime.target import Target


def target_policy(limits: str | None, *, has_history: bool = False) -> Policy:
    """With no limits, history judges a difference. A loud one needs a history that someone has accepted."""
    if limits:
        return Policy()
    loud = Status.MEASURED if has_history else Status.INCONCLUSIVE
    return Policy(
        "any noise", on_noise=Status.PASS, on_slight=Status.MEASURED, on_loud=loud, on_mismatch=loud
    )


def check_target(
    model: Model,
    target: Target,
    tonight: Sequence[ExampleResult],
    limits: str | None,
    stated: Mapping[str, float],
) -> Compared:
    """On tonight's examples that gave outputs, without probes. `stated` has the user's rtol and atol."""
    cpu = model.on(Target(threads=target.threads, libraries=target.libraries))
    names = {one.name for one in tonight if one.outputs and not one.probe}
    if not (calls := [Call(one.name, one, "baseline") for one in cpu.examples() if one.name in names]):
        raise RunError("None of its examples could be loaded again.")
    terms = Terms("device", limits, target_policy(limits), stated, private_outputs(tonight), unsearched=())
    return side_by_side(cpu, model.on(target), calls, terms)
