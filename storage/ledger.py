"""Where the accepted results of each source lie.

history/<source>/<run id>.json          names the blob of the ledger as that run left it
acceptances/<source>/<id>.json          what `assay accept` decided; the next run takes it into the ledger
"""

import hashlib
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from assay.errors import DamagedError, NotFoundError, StorageError, UsageError
from assay.fidelity.history import Acceptance, Accepted
from assay.protocol.hashing import is_digest
from assay.storage.runs import has_run, new_run_id
from assay.storage.store import Store


class Ledger(Struct, frozen=True, kw_only=True):
    models: dict[str, Accepted] = {}
    acceptances: tuple[str, ...] = ()
    """The keys of those that `models` has taken in. A list, unlike a time, is safe from skewed clocks."""


class _Pointer(Struct, frozen=True):
    ledger: str
    stamps: str | None = None
    """The blob by which the next run tells which of this one's results it can reuse."""


class _Decision(Struct, frozen=True):
    acceptance: Acceptance
    accepted: dict[str, Accepted | None]
    """None for a model whose removal was accepted."""


def source_key(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def read_ledger(store: Store, source: str, warnings: list[str]) -> Ledger:
    """As the last whole run left it, with later acceptances. What is damaged is named in `warnings`."""
    ledger = _last_ledger(store, source_key(source), warnings)
    models, taken = dict(ledger.models), set(ledger.acceptances)
    for key, decision in _decisions(store, source, warnings, skip=taken):
        taken.add(key)
        for model, accepted in decision.accepted.items():
            models.pop(model, None)
            models |= {model: accepted} if accepted else {}
    return Ledger(models=models, acceptances=tuple(sorted(taken)))


def every_ledger(store: Store) -> Iterator[Ledger]:
    return (_last_ledger(store, key, []) for key in runs_by_source(store))


def ledger_left_by(store: Store, source: str, run_id: str) -> Ledger:
    return _ledger_at(store, f"history/{source_key(source)}/{run_id}.json")


def _ledger_at(store: Store, key: str) -> Ledger:
    try:
        digest = msgspec.json.decode(store.backend.read(key), type=_Pointer).ledger
        return msgspec.json.decode(store.read_blob(digest), type=Ledger)
    except (ValueError, msgspec.DecodeError, NotFoundError, DamagedError, UsageError):
        raise DamagedError(f"{store.location}/{key} or its blob is damaged or missing.") from None


def write_ledger(store: Store, source: str, run_id: str, ledger: Ledger, stamps: bytes | None = None) -> None:
    """A night that changes nothing stores only the pointer."""
    digest = store.put_blob(msgspec.json.encode(ledger, order="deterministic"))
    store.backend.create(
        f"history/{source_key(source)}/{run_id}.json",
        msgspec.json.encode(_Pointer(digest, store.put_blob(stamps) if stamps else None)),
    )


def last_stamps(store: Store, source: str) -> tuple[str, bytes]:
    """The source's last whole run, and the stamps that it left."""
    run_id, key = next(_whole_runs(store, source_key(source)), ("", ""))
    if key and is_digest(digest := msgspec.json.decode(store.backend.read(key), type=_Pointer).stamps):
        return run_id, store.read_blob(str(digest))
    raise NotFoundError(f"{store.location} has no result of {source} to reuse.")


def runs_by_source(store: Store) -> dict[str, list[str]]:
    """Run ids, oldest first, by `source_key`. The last can be of a run that never got its manifest."""
    runs: dict[str, list[str]] = {}
    for entry in store.backend.list("history"):
        source, _, name = entry.key.removeprefix("history/").partition("/")
        runs.setdefault(source, []).append(name.removesuffix(".json"))
    return runs


def write_acceptance(store: Store, acceptance: Acceptance, accepted: Mapping[str, Accepted | None]) -> None:
    key = f"acceptances/{source_key(acceptance.source)}/{new_run_id(acceptance.accepted_at)}.json"
    store.backend.create(key, msgspec.json.encode(_Decision(acceptance, dict(accepted))))


def read_acceptances(store: Store, source: str, warnings: list[str]) -> list[Acceptance]:
    """Oldest first."""
    return [decision.acceptance for _, decision in _decisions(store, source, warnings, skip=set())]


def _decisions(
    store: Store, source: str, warnings: list[str], skip: set[str]
) -> Iterator[tuple[str, _Decision]]:
    for entry in store.backend.list(f"acceptances/{source_key(source)}"):
        if entry.key.endswith(".json") and entry.key not in skip:
            try:
                yield entry.key, msgspec.json.decode(store.backend.read(entry.key), type=_Decision)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                warnings.append(f"{store.location}/{entry.key} is damaged, and accepts nothing: {error}.")


def _whole_runs(store: Store, source: str) -> Iterator[tuple[str, str]]:
    """The id and the pointer's key of each, newest first."""
    for entry in reversed(list(store.backend.list(f"history/{source}"))):
        run_id = entry.key.rpartition("/")[2].removesuffix(".json")
        if entry.key.endswith(".json") and has_run(store, run_id):
            yield run_id, entry.key


def _last_ledger(store: Store, source: str, warnings: list[str]) -> Ledger:
    damaged = []
    for _, key in _whole_runs(store, source):
        try:
            ledger = _ledger_at(store, key)
        except DamagedError:
            damaged.append(key)
        else:
            warnings += [
                f"{store.location}/{key} or its blob is damaged. An earlier one serves." for key in damaged
            ]
            return ledger
    if damaged:
        # Starting afresh would accept whatever the models do tonight.
        raise StorageError(
            f"The accepted results are damaged: {store.location}/{damaged[0]}, or the blob that it names. "
            f"Restore them, or delete history/{source} to start the history afresh."
        )
    if next(store.backend.list(f"history/{source}"), None):
        warnings.append(
            f"No run of {store.location}/history/{source} is in runs/, so the history starts afresh."
        )
    return Ledger()
