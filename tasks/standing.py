"""How a stored run, or a fleet, stands now: what was found, less what has since been accepted."""

from collections.abc import Iterable

from msgspec.structs import replace

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.regressed import with_regressed_statuses
from assay.fidelity.results import Run
from assay.report.records import VERDICTS, AcceptedRegression, FleetSummary, count_bad, verdict_of
from assay.storage.fleets import Fleet
from assay.storage.ledger import read_decisions
from assay.storage.parallel import all_of, each
from assay.storage.runs import fleet_key_in, read_run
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


def summaries_of(store: Store, fleets: Iterable[Fleet]) -> tuple[FleetSummary, ...]:
    """Worst first."""

    def summary_of(fleet: Fleet) -> FleetSummary:
        try:
            recorded = read_run(store, fleet.run_ids[-1])
        except (DamagedError, NotFoundError):
            return FleetSummary(fleet=fleet.name, run_id=fleet.run_ids[-1], verdict="unknown")
        run = less_accepted(store, recorded, recorded, [])[0]
        return FleetSummary(
            fleet=fleet.name,
            run_id=run.run_id,
            verdict=verdict_of(run),
            regressions=len(run.regressions),
            bad_models=count_bad(run),
        )

    summaries = all_of(each(summary_of, [*fleets], threads=4))
    return tuple(sorted(summaries, key=lambda summary: VERDICTS.index(summary.verdict)))
