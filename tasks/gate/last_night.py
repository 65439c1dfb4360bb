"""How a fleet stood before the change: its accepted results, and what its last night found."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from assay.errors import UsageError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressions import with_own_statuses
from assay.fidelity.results import ModelResult, Regression
from assay.storage.fleets import fleet_called, list_fleets
from assay.storage.history import History, read_history
from assay.storage.past_runs import latest_readable
from assay.storage.store import Store
from assay.tasks.ingest.fleet_choice import choose_history
from assay.tasks.report.stored_run import StoredRun
from assay.text import some


@dataclass(frozen=True)
class LastNight:
    history: History
    stored: StoredRun

    @property
    def accepted(self) -> dict[str, Accepted]:
        return self.history.ledger.models

    @cached_property
    def results(self) -> dict[str, ModelResult]:
        """Of the models that it judged, with their own statuses."""
        return {model: one for model, one in self.stored.results.items() if not one.outside_fault}

    @cached_property
    def regressions(self) -> dict[str, Regression]:
        """Those that nobody has accepted since."""
        return {
            one.model: one
            for one in self.stored.run.regressions
            if one.model in self.accepted and self.accepted[one.model].regressed
        }


def read_last_night(store: Store, name: str | None, source: str, models: Set[str]) -> LastNight:
    """Raises for a fleet with no history: there every model would be new, and drift would pass."""
    if not (fleets := list_fleets(store)):
        raise UsageError(
            f"{store.location} has no history to judge by. Run `assay nightly` on the fleet first."
        )
    if name is None:
        history = choose_history(store, fleets, None, source, models)
    else:
        history = read_history(store, fleet_called(store, fleets, name))
    if not history.fleet.manifests:
        raise UsageError(
            f"{store.location} has no history for the models of {source}. Its fleets are "
            f"{some(one.name for one in fleets)}. Give the folder that the nightly is given, with --only for "
            "a part of it; name the fleet with --fleet; or run `assay nightly` on it first."
        )
    damaged = list[str]()
    run, _ = latest_readable(store, history.fleet.manifests, damaged)
    return LastNight(history, StoredRun(store, with_own_statuses(run), damaged))
