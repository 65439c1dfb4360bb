"""The flows that `assay serve` deploys. Prefect starts each run in a new process, by importing this module.

Prefect shows and stores parameters, so none is a secret. Those come from the serving process's environment.
"""

from functools import partial

from prefect import flow

import assay
from assay.errors import UsageError
from assay.flows.prefect.tracked import deployed


@flow(name="assay-nightly", persist_result=False)
def nightly(
    source: str = "",
    store: str = "",
    full: bool = False,
    config: str | None = None,
    scheduler: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
) -> object:
    """Validate every model of a fleet, and record the run in a store."""
    _require(source=source, store=store)
    settings = assay.load_settings(config, scheduler=scheduler)
    run = partial(assay.nightly, source, store, settings=settings, full=full)
    return deployed(run, retries, retry_seconds)


@flow(name="assay-report", persist_result=False)
def report(
    store: str = "",
    run_id: str | None = None,
    against: str | None = None,
    html: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
) -> object:
    """Report on a stored run, by default the latest."""
    _require(store=store)
    make = partial(assay.make_report, store, run_id=run_id, against=against, html=html)
    return deployed(make, retries, retry_seconds)


@flow(name="assay-upload", persist_result=False)
def upload(
    paths: list[str] | None = None,
    store: str = "",
    tag: str | None = None,
    config: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
) -> object:
    """Put files, folders and bundles into a store, by digest."""
    _require(paths=paths, store=store)
    settings = assay.load_settings(config)
    send = partial(assay.upload, paths or [], store, tag=tag, settings=settings)
    return deployed(send, retries, retry_seconds)


def _require(**parameters: object) -> None:
    for name, value in parameters.items():
        if not value:
            raise UsageError(f"This run has no {name}. Give it that parameter, or give it to `assay serve`.")
