"""How a stored run, or a fleet, stands now: what was found, less what has since been accepted."""

from collections.abc import Iterable

from msgspec.structs import replace

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.history.regressions import with_regressed_statuses
from assay.fidelity.results import Run
from assay.report.groups import count_other_bad, groups_of
from assay.report.records import VERDICTS, AcceptedRegression, FleetSummary, count_bad, verdict_of
from assay.storage.fleets import Fleet, are_alike, is_gone
from assay.storage.ledger import read_decisions
from assay.storage.run_keys import fleet_key_in
from assay.storage.runs import read_run
from assay.storage.store import Store


def less_accepted(
    store: Store, recorded: Run, run: Run, damaged: list[str]
) -> tuple[Run, tuple[AcceptedRegression, ...]]:
    """`run` is `recorded`, or that run judged again.

    An acceptance covers what the run itself found, and not what another comparison turns up.
    """
    found = {(one.model, one.kind, one.accepted_run) for one in recorded.regressions}
    decisions = {
        model: decision.acceptance
        for _, decision in (read_decisions(store, fleet_key_in(run.history), damaged) if found else ())
        if decision.acceptance.run_id == run.run_id
        for model in decision.acceptance.models
    }
    accepted = {
        one.model: AcceptedRegression(
            regression=one, by=word.by, reason=word.reason, accepted_at=word.accepted_at
        )
        for one in run.regressions
        if (word := decisions.get(one.model)) and (one.model, one.kind, one.accepted_run) in found
    }
    still_open = tuple(one for one in run.regressions if one.model not in accepted)
    return with_regressed_statuses(replace(run, regressions=still_open)), tuple(accepted.values())


def summaries_of(store: Store, fleets: Iterable[Fleet], reported: Run) -> tuple[FleetSummary, ...]:
    """Worst first. `fleets` are the others than the reported run's, with the one that ran last first."""
    summaries, later = [], [{result.model for result in reported.models}]
    for fleet in fleets:
        try:
            recorded = read_run(store, fleet.run_ids[-1])
        except (DamagedError, NotFoundError):
            summaries.append(FleetSummary(fleet=fleet.name, run_id=fleet.run_ids[-1], verdict="unknown"))
            continue
        models = {result.model for result in recorded.models}
        # Format 1 took each workspace of one fleet for a fleet of its own.
        is_former_workspace = recorded.ledger is None and is_gone(fleet.source)
        if not (is_former_workspace and any(are_alike(models, others) for others in later)):
            later.append(models)
            summaries.append(_summary_of(fleet, less_accepted(store, recorded, recorded, [])[0]))
    return tuple(sorted(summaries, key=lambda summary: VERDICTS.index(summary.verdict)))


def _summary_of(fleet: Fleet, run: Run) -> FleetSummary:
    return FleetSummary(
        fleet=fleet.name,
        run_id=run.run_id,
        verdict=verdict_of(run),
        regressions=len(run.regressions),
        bad_models=count_bad(run),
        other_bad_models=count_other_bad(groups_of(run)),
    )
