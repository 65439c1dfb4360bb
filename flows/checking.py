"""The phases that the nightly and the gate share: from planned work to each model's outcome."""

from collections.abc import Callable, Mapping
from functools import partial

from assay.fidelity.history.accepted import Accepted
from assay.flows.prefect.tracking import Track
from assay.shelf import merged
from assay.tasks.plan import check_all, plan_unjudged
from assay.tasks.records import Due, Job, Outcome
from assay.tasks.spread import Spread, Work


def check_models(
    job: Job,
    work: list[Work[Due]],
    carried: Mapping[str, Outcome],
    accepted: Mapping[str, Accepted],
    track: Track,
    spread: Callable[[str], Spread],
) -> Mapping[str, Outcome]:
    """By id, with those that are `carried` from an earlier run. `spread` takes the name of a phase."""
    ran = track("check", partial(check_all, job, spread("check"), work))
    unfinished = {model: one for model, one in ran.items() if one.awaits_data or not one.is_judged}
    if unjudged := [one for one in work if one.name in unfinished and not unfinished[one.name].is_judged]:
        unjudged = list(plan_unjudged(job, unjudged, merged(carried, ran)))
        unfinished |= track("baselines", partial(check_all, job, spread("baselines"), unjudged))
    if any(one.awaits_data for one in unfinished.values()):
        from assay.tasks.evaluate.concluding import evaluate_all  # A quiet night does without the checks.

        unfinished |= track("data", partial(evaluate_all, job, spread("data"), unfinished, accepted))
    return merged(carried, ran, unfinished)
