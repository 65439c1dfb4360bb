"""Accept what a run found, so that later runs are compared with that."""

import getpass
import os
from collections.abc import Iterable
from datetime import UTC, datetime

from assay.errors import UsageError
from assay.fidelity.history.accepted import Acceptance, as_chosen
from assay.fidelity.history.regressions import with_own_statuses
from assay.fidelity.results import Run
from assay.settings import matches
from assay.storage.fleets import fleet_called, list_fleets
from assay.storage.history import read_history
from assay.storage.leases import writing
from assay.storage.ledger import write_acceptance
from assay.storage.runs import has_run, read_run
from assay.storage.store import Store
from assay.text import storable, suggestion


def accept(
    store: str | os.PathLike[str],
    models: Iterable[str] | str = (),
    *,
    reason: str = "",
    by: str | None = None,
    run_id: str | None = None,
    fleet: str | None = None,
) -> Acceptance:
    """Accept the results of the latest run, or of `run_id`: for `models`, or for all that regressed in it.

    With `fleet`, it is that fleet's latest run. A folder or a glob takes the models in it that regressed.
    A model's own id takes that model alone, whatever characters it has. `by` defaults to the login name.
    """
    opened = Store.open(os.fspath(store), create=False)
    fleets = list_fleets(opened)
    if run_id is None and fleet is not None:
        run_id = fleet_called(opened, fleets, fleet).run_ids[-1]
    run = with_own_statuses(read_run(opened, run_id))
    acceptance = Acceptance(
        run_id=run.run_id,
        source=run.source,
        fleet=run.fleet,
        accepted_at=datetime.now(UTC),
        by=storable((by or "").strip() or _login_name()),
        reason=storable(reason),
        models=tuple(sorted(_chosen(run, [models] if isinstance(models, str) else list(models)))),
    )
    results = {result.model: result for result in run.models}
    own = (one for one in fleets if run.run_id in one.run_ids)
    known = {model: one for each in own for model, one in read_history(opened, each).ledger.models.items()}
    accepted = {
        model: as_chosen(run.run_id, results[model], known.get(model)) if model in results else None
        for model in acceptance.models
    }
    if accepted:
        with writing(opened):
            if not has_run(opened, run.run_id):
                raise UsageError(
                    f"`assay store gc` has just removed the run {run.run_id}. Accept a later one."
                )
            write_acceptance(opened, run, acceptance, accepted)
    return acceptance


def _chosen(run: Run, patterns: list[str]) -> set[str]:
    regressed = {regression.model for regression in run.regressions}
    known, chosen = regressed | {result.model for result in run.models}, set()
    unjudged = {result.model for result in run.models if result.outside_fault}
    for typed in patterns:
        # ./ keeps an id that starts with a dash from being an option. It is an id still, and not a glob.
        pattern = typed.removeprefix("./") if typed.removeprefix("./") in known else typed
        found = {pattern} if pattern in known else {model for model in known if matches(pattern, model)}
        if not found:
            advice = suggestion(pattern, sorted(known)[:10_000]) or " For another run's models, add --run ID."
            raise UsageError(f"Nothing was accepted: the run {run.run_id} has no model {pattern!r}.{advice}")
        if pattern in unjudged:
            raise UsageError(
                f"Nothing was accepted: the run {run.run_id} could not judge {pattern}. Run it again."
            )
        chosen |= found if pattern in known else found & regressed
    return chosen if patterns else regressed


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"
