"""Verify a store, and collect its garbage."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from assay.storage.backends.locations import open_backend
from assay.storage.collection import Collection, collect, plan
from assay.storage.retention import Retention
from assay.storage.store import Store
from assay.storage.verification import Verification, verify


def verify_store(
    store: str | os.PathLike[str], *, progress: Callable[[str, int, int], None] | None = None
) -> Verification:
    """Read every blob, and look for all that the records promise. It writes nothing."""
    backend = open_backend(os.fspath(store))
    backend.check(write=False)
    return verify(Store(backend), partial(progress or (lambda *_: None), "verify"))


def collect_garbage(
    store: str | os.PathLike[str],
    *,
    delete: bool = False,
    keep_days: float | None = None,
    keep_runs: int | None = None,
    keep_upload_days: float | None = None,
    keep_revisions: int | None = None,
    drop_fleets: Iterable[str] | str = (),
    grace_hours: float = 24,
) -> Collection:
    """List, or with `delete` remove, the expired records and the blobs that no kept record needs.

    A run is kept if either `keep_days` or `keep_runs` keeps it, or if neither is given.
    The fleets that `drop_fleets` names or matches go whole, with their accepted results.
    """
    retention = Retention(
        keep_days=keep_days,
        keep_runs=keep_runs,
        keep_upload_days=keep_upload_days,
        keep_revisions=keep_revisions,
        grace_hours=grace_hours,
        drop_fleets=(drop_fleets,) if isinstance(drop_fleets, str) else tuple(drop_fleets),
    )
    opened = Store.open(os.fspath(store), create=False)
    return collect(opened, retention) if delete else plan(opened, retention)
