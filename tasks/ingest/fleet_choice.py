"""Choose the fleet whose accepted results judge a night. No night starts afresh in silence."""

import shlex
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

from assay.errors import DamagedError, UsageError
from assay.storage.fleets import Fleet, are_alike, is_gone, new_fleet
from assay.storage.history import History, read_history
from assay.storage.ledger import Ledger
from assay.storage.run_keys import key_for
from assay.storage.store import Store
from assay.text import some


def known_fleet(fleets: list[Fleet], name: str | None, source: str) -> Fleet | None:
    """The fleet that the name points to, or with no name the one fleet that the source does."""
    if name is not None:
        found = [one for one in fleets if one.name == name or one.key == new_fleet(name, source).key][:1]
    else:
        found = [one for one in fleets if one.source == source or one.key == key_for(source)]
    if len(found) != 1:
        return None
    return replace(found[0], name=name or source) if found[0].has_lost_its_name else found[0]


def choose_history(
    store: Store, fleets: list[Fleet], name: str | None, source: str, models: Set[str]
) -> History:
    choice = _Choice(store, fleets, source, models)
    if fleet := known_fleet(fleets, name, source):
        history = read_history(store, fleet)
        if name is None:
            choice.require_no_likelier_fleet(history)
        return history
    return choice.for_unknown_source() if name is None else choice.for_new_name(name)


@dataclass
class _Choice:
    store: Store
    fleets: list[Fleet]
    source: str
    models: Set[str]

    def require_no_likelier_fleet(self, history: History) -> None:
        """One workspace can hold one fleet today and another tomorrow."""
        if not are_alike(self.models, history.ledger.models.keys()) and self._alike:
            raise UsageError(
                f"{self.source} last had the fleet {history.fleet.name}, and now has mostly the models of "
                f"{self._alike[0].fleet.name}. Say which it is with --fleet NAME."
            )

    def for_unknown_source(self) -> History:
        """Format 1 gave each path of one fleet a history of its own. Of those, the likeliest goes on."""
        alike = [one for one in self._alike if one.fleet.source == self.source] or self._alike
        if len(alike) > 1 and any(one.fleet.is_named for one in alike):
            names = some(one.fleet.name for one in alike)
            raise UsageError(
                f"{self.source} has the models of several fleets: {names}. Choose one with --fleet."
            )
        if not alike:
            for lost in self._histories:
                if isinstance(lost, DamagedError):
                    raise DamagedError(f"{self.source} may be a fleet whose history cannot be read. {lost}")
            return self._afresh(new_fleet(None, self.source))
        fleet = alike[0].fleet
        if fleet.source != self.source:
            alike[0].warnings.insert(
                0,
                f"{self.source} has mostly the models of the fleet {fleet.name}, so that fleet's accepted "
                f"results judge it. To confirm that, add --fleet {shlex.quote(fleet.name)}. "
                "If it is another fleet, give it a new name with --fleet.",
            )
        return alike[0]

    def for_new_name(self, name: str) -> History:
        """A team that starts to name its fleet must not lose its history by that."""
        fleet = new_fleet(name, self.source)
        began_here = [one for one in self._readable if one.fleet.key == key_for(self.source)]
        unnamed = [one for one in (*began_here, *self._alike) if not one.fleet.is_named]
        if not unnamed:
            return self._afresh(fleet)
        old = unnamed[0].fleet
        if old.key == key_for(self.source) or is_gone(old.name):
            note = f"The fleet {old.name} is called {name} from now on, and keeps its history."
            return replace(unnamed[0], fleet=replace(old, name=name), warnings=[note, *unnamed[0].warnings])
        if old.source != old.name:  # It has moved, and its first source may still be another fleet's.
            note = f"The fleet {name} is new, and starts from the accepted results of the fleet {old.name}."
            return History(fleet, Ledger(models=unnamed[0].ledger.models), [note])
        return self._afresh(fleet)

    def _afresh(self, fleet: Fleet) -> History:
        if not self.fleets:
            return History(fleet)
        advice = (
            f"If it is one of the others ({some(one.name for one in self.fleets)}), name that with --fleet."
        )
        if self._alike:
            other = self._alike[0].fleet.name
            advice = f"To go on with that of {other}, which is like it, use --fleet {shlex.quote(other)}."
        note = f"The fleet {fleet.name} is new to this store, so its history starts afresh. {advice}"
        return History(fleet, warnings=[note])

    @cached_property
    def _alike(self) -> list[History]:
        """Those that share the most models come first, and of them the one that ran last."""
        alike = (one for one in self._readable if are_alike(self.models, one.ledger.models.keys()))
        return sorted(alike, key=lambda one: -len(self.models & one.ledger.models.keys()))

    @property
    def _readable(self) -> list[History]:
        return [one for one in self._histories if isinstance(one, History)]

    @cached_property
    def _histories(self) -> list[History | DamagedError]:
        def read(fleet: Fleet) -> History | DamagedError:
            try:
                return read_history(self.store, fleet)
            except DamagedError as error:
                return error

        return [*map(read, self.fleets)]
