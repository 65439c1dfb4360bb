"""Where the accepted results of each fleet lie.

history/<fleet key>/<run id>.json       names the fleet, and the blob of the ledger as that run left it
acceptances/<fleet key>/<id>.json       what `assay accept` decided; the next run takes it into the ledger
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from assay.errors import DamagedError, NotFoundError, UsageError
from assay.fidelity.history.accepted import Acceptance, Accepted
from assay.fidelity.results import Run
from assay.shelf import Shelf
from assay.storage.line_by_line import document_of, parts_of
from assay.storage.run_keys import fleet_key_in, next_id
from assay.storage.store import Store


def shelved() -> Shelf[str, Accepted]:
    """Its encoded values are those that the store holds."""
    return Shelf(msgspec.json.Encoder(order="deterministic").encode, msgspec.json.Decoder(Accepted).decode)


class Ledger(Struct, frozen=True, kw_only=True):
    models: Shelf[str, Accepted] = field(default_factory=shelved)
    acceptances: tuple[str, ...] = ()
    """The keys of those that `models` has taken in. A list, unlike a time, is safe from skewed clocks."""

    def changed(self, models: Mapping[str, Accepted | None]) -> "Ledger":
        """With these accepted results, and without the models that have None."""
        after = self.models.copy()
        for model, accepted in models.items():
            if accepted:
                after[model] = accepted
            else:
                after.pop(model, None)
        return replace(self, models=after)


class _StoredLedger(Struct, frozen=True):
    models: dict[str, Raw] = {}
    acceptances: tuple[str, ...] = ()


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
        with store.open_blob(digest or "") as file:
            head, lines = parts_of(file, b"{}")
            stored, models = msgspec.json.decode(head, type=_StoredLedger), shelved()
            members = (msgspec.json.decode(b"{%b}" % line, type=dict[str, Raw]) for line in lines)
            for model, accepted in (
                pair for some in chain([stored.models], members) for pair in some.items()
            ):
                msgspec.json.decode(accepted, type=Accepted)  # So that no later look-up can fail.
                models.put_encoded(sys.intern(model), bytes(accepted))
        return Ledger(models=models, acceptances=stored.acceptances)
    except (ValueError, msgspec.DecodeError, NotFoundError, DamagedError, UsageError):
        place = f"{store.location}/{named_by}"
        raise DamagedError(f"The accepted results that {place} names are damaged or missing.") from None


def ledger_left_by(store: Store, run: Run) -> Ledger:
    return read_ledger(store, run.ledger or read_pointer(store, run.history).ledger, run.history)


def store_ledger(store: Store, ledger: Ledger) -> str:
    """A night that changes nothing stores no new blob. One that is there is read back, to be sure of it."""
    lines = (
        b"%b:%b" % (msgspec.json.encode(one), ledger.models.encoded(one)) for one in sorted(ledger.models)
    )
    with document_of({"acceptances": ledger.acceptances}, b"{}", lines) as document:
        return store.put_blob(document, reread=True)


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
    return replace(ledger.changed(decision.accepted), acceptances=tuple(sorted({*ledger.acceptances, key})))


def _acceptances_of(fleet_key: str) -> str:
    return f"acceptances/{fleet_key}"
