"""A model on a named target against the same model on the CPU."""

from collections.abc import Collection

from assay.errors import RunError
from assay.fidelity.judge import Policy
from assay.fidelity.side_by_side import Call, Compared, Terms, side_by_side
from assay.fidelity.verdicts import Status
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


def check_target(model: Model, target: Target, names: Collection[str], terms: Terms) -> Compared:
    """`names` are those of the examples that gave outputs tonight."""
    cpu = model.on(Target(threads=target.threads))
    if not (calls := [Call(one.name, one, "baseline") for one in cpu.examples() if one.name in names]):
        raise RunError("None of its examples could be loaded again.")
    return side_by_side(cpu, model.on(target), calls, terms)
