"""Where the accepted results of each fleet lie.

history/<fleet key>/<run id>.json       names the fleet, and the blob of the ledger as that run left it
acceptances/<fleet key>/<id>.json       what `assay accept` decided; the next run takes it into the ledger
"""

from collections.abc import Collection, Iterator, Mapping

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Acceptance, Accepted
from assay.fidelity.results import Run
from assay.storage.runs import fleet_key_in, next_id
from assay.storage.store import Store


class Ledger(Struct, frozen=True, kw_only=True):
    models: dict[str, Accepted] = {}
    acceptances: tuple[str, ...] = ()
    """The keys of those that `models` has taken in. A list, unlike a time, is safe from skewed clocks."""


class Pointer(Struct, frozen=True):
    """A file of `history/`. Those of format 1 have no `fleet` and no `source`."""

    ledger: str | None
    """None in a file that was written again after a loss, for a run whose ledger is gone."""
    stamps: str | None = None
    """The blob by which the next run tells which of this one's results it can reuse."""
    fleet: str | None = None
    source: str | None = None


class Decision(Struct, frozen=True):
    acceptance: Acceptance
    accepted: dict[str, Accepted | None]
    """None for a model whose removal was accepted."""


def read_pointer(store: Store, key: str) -> Pointer:
    try:
        return store.read_record(key, Pointer)
    except NotFoundError:
        raise DamagedError(f"{store.location}/{key} is missing.") from None


def read_ledger(store: Store, digest: str | None, named_by: str) -> Ledger:
    try:
        return msgspec.json.decode(store.read_blob(digest or ""), type=Ledger)
    except (ValueError, msgspec.DecodeError, NotFoundError, DamagedError, UsageError):
        place = f"{store.location}/{named_by}"
        raise DamagedError(f"The accepted results that {place} names are damaged or missing.") from None


def ledger_left_by(store: Store, run: Run) -> Ledger:
    return read_ledger(store, run.ledger or read_pointer(store, run.history).ledger, run.history)


def store_ledger(store: Store, ledger: Ledger) -> str:
    """A night that changes nothing stores no new blob. One that is there is read back, to be sure of it."""
    return store.put_blob(msgspec.json.encode(ledger, order="deterministic"), reread=True)


def write_pointer(store: Store, run: Run, stamps: bytes | None = None) -> None:
    pointer = Pointer(run.ledger, store.put_blob(stamps) if stamps else None, run.fleet, run.source)
    store.backend.replace(run.history, msgspec.json.encode(pointer))


def write_acceptance(
    store: Store, run: Run, acceptance: Acceptance, accepted: Mapping[str, Accepted | None]
) -> None:
    folder = _acceptances_of(fleet_key_in(run.history))
    name = next_id(acceptance.accepted_at, (entry.key for entry in store.backend.list(folder)))
    store.backend.create(f"{folder}/{name}.json", msgspec.json.encode(Decision(acceptance, dict(accepted))))


def release_results(store: Store, key: str) -> None:
    """The acceptance still says who accepted what and why, and keeps no blob any more."""
    acceptance = store.read_record(key, Decision).acceptance
    store.backend.replace(key, msgspec.json.encode(Decision(acceptance, {})))


def read_decisions(
    store: Store, fleet_key: str, warnings: list[str], skip: Collection[str] = ()
) -> Iterator[tuple[str, Decision]]:
    """Each with its key, oldest first."""
    for entry in store.backend.list(_acceptances_of(fleet_key)):
        if entry.key.endswith(".json") and entry.key not in skip:
            try:
                yield entry.key, store.read_record(entry.key, Decision, "It accepts nothing.")
            except DamagedError as error:
                warnings.append(str(error))


def with_decision(ledger: Ledger, key: str, decision: Decision) -> Ledger:
    models = {model: one for model, one in (ledger.models | decision.accepted).items() if one}
    return Ledger(models=models, acceptances=tuple(sorted({*ledger.acceptances, key})))


def _acceptances_of(fleet_key: str) -> str:
    return f"acceptances/{fleet_key}"
