"""The status `regressed`, which a run's regressions give to models that are not bad in themselves."""

from collections.abc import Iterable

from msgspec.structs import replace

from assay.fidelity.results import ModelResult, Regression, Run
from assay.fidelity.verdicts import Status, Verdict


def with_regressed_statuses(run: Run) -> Run:
    """The run as it is stored and shown."""
    regressions = {regression.model: regression for regression in run.regressions}
    models = (_regressed(_own(result), regressions.get(result.model)) for result in run.models)
    return replace(run, models=worst_first(models))


def with_own_statuses(run: Run) -> Run:
    """Each model with the status that its checks gave it. Judging and accepting start from those."""
    return replace(run, models=worst_first(map(_own, run.models)))


def worst_first(results: Iterable[ModelResult]) -> tuple[ModelResult, ...]:
    return tuple(sorted(results, key=lambda result: (result.status.rank, result.model)))


def _regressed(result: ModelResult, regression: Regression | None) -> ModelResult:
    if regression is None or result.status.is_bad:
        return result
    own = Verdict(result.status, result.message)
    return replace(result, status=Status.REGRESSED, message=regression.message, if_accepted=own)


def _own(result: ModelResult) -> ModelResult:
    own = result.if_accepted
    return replace(result, status=own.status, message=own.message, if_accepted=None) if own else result
