"""Check one workload, with the store and the settings that bear on it."""

import os
from pathlib import Path
from typing import Any

from assay.protocol.bundle import read_bundle
from assay.protocol.findings import DocumentError
from assay.protocol.workload import inspect_workload
from assay.rules import check as rules
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.storage.store import Store


def check(
    path: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
) -> rules.CheckReport:
    """Check a bundle folder or a JSON file. It runs no code, opens no local value and fetches no URL.

    With a `store`, `stored` files are found there and checked too. Otherwise they are taken on trust.
    """
    settings = settings or Settings()
    allowed = {"allow_stored": settings.allow_stored, "allow_urls": settings.allow_urls}
    if store is None:
        return rules.check(Path(path), lookup=None, **allowed)
    opened = Store.open(os.fspath(store), create=False)
    with ScratchFolder("stored") as scratch:
        return rules.check(Path(path), lookup=lambda digest: opened.blob_file(digest, scratch), **allowed)


def elaborate(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The request with its defaults filled, and `*` and `lift` expanded. It has the same digests.

    Raises `InvalidModelError` when its structure is too faulty for that.
    """
    workload, findings = inspect_workload(read_bundle(Path(path)))
    if workload is None or workload.digests is None:
        raise DocumentError(findings or rules.check(Path(path)).findings)
    return workload.elaborated()
