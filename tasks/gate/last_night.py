"""How a fleet stood before the change: its accepted results, and what its last night found."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.regressions import with_own_statuses
from assay.fidelity.results import Measurement, ModelResult, Regression
from assay.storage.fleets import fleet_called, list_fleets
from assay.storage.history import History, read_history
from assay.storage.runs import read_run
from assay.storage.store import Store
from assay.tasks.ingest.fleet_choice import choose_history
from assay.tasks.report.stored_run import StoredRun
from assay.text import some

_RUN_AGAIN = "Run the nightly, and then this again."


@dataclass(frozen=True)
class LastNight:
    history: History
    stored: StoredRun

    @property
    def accepted(self) -> Mapping[str, Accepted]:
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

    def rows_of(self, model: str) -> Sequence[Measurement]:
        rows = self.stored.rows
        if self.stored.damaged:
            raise DamagedError(f"Nothing tells how bad {model} was. {self.stored.damaged[0]} {_RUN_AGAIN}")
        return rows.get(model, ())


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
    if not history.fleet.run_ids:
        raise UsageError(
            f"{store.location} has no history for the models of {source}. Its fleets are "
            f"{some(one.name for one in fleets)}. Give the folder that the nightly is given, with --only for "
            "a part of it; name the fleet with --fleet; or run `assay nightly` on it first."
        )
    try:
        run = read_run(store, history.fleet.run_ids[-1])
    except (DamagedError, NotFoundError) as error:  # An earlier night does not fit the accepted results.
        raise DamagedError(f"The fleet's last night cannot be read. {error} {_RUN_AGAIN}") from None
    return LastNight(history, StoredRun(store, with_own_statuses(run), []))
