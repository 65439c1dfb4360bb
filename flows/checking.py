"""The phases that the nightly and the gate share: from planned work to each model's outcome."""

from collections.abc import Callable, Mapping
from functools import partial

from assay.fidelity.history.accepted import Accepted
from assay.flows.prefect.tracking import Track
from assay.tasks.evaluate.concluding import evaluate_all
from assay.tasks.pipeline import Due
from assay.tasks.plan import check_all, plan_unjudged
from assay.tasks.records import Job, Outcome
from assay.tasks.spread import Spread, Work


def check_models(
    job: Job,
    work: list[Work[Due]],
    carried: Mapping[str, Outcome],
    accepted: Mapping[str, Accepted],
    track: Track,
    spread: Callable[[str], Spread],
) -> dict[str, Outcome]:
    """By id, with those that are `carried` from an earlier run. `spread` takes the name of a phase."""
    outcomes = {**carried, **track("check", partial(check_all, job, spread("check"), work))}
    if work := list(plan_unjudged(job, work, outcomes)):
        outcomes |= track("baselines", partial(check_all, job, spread("baselines"), work))
    if any(one.awaits_data for one in outcomes.values()):
        outcomes |= track("data", partial(evaluate_all, job, spread("data"), outcomes, accepted))
    return outcomes
