"""The flows that `assay serve` deploys. Prefect starts each run in a new process, by importing this module.

Prefect shows and stores parameters, so none is a secret. Those come from the serving process's environment.
"""

from functools import partial

from prefect import flow

from assay.errors import UsageError
from assay.flows.nightly import run_night
from assay.flows.prefect.tracked import deployed
from assay.flows.report import make_report
from assay.flows.upload import upload as run_upload
from assay.settings_file import load_settings


@flow(name="assay-nightly", persist_result=False)
def nightly(
    source: str = "",
    store: str = "",
    full: bool = False,
    config: str | None = None,
    scheduler: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
    verbose: bool = False,
) -> object:
    """Validate every model of a fleet, and record the run in a store."""
    _require(source=source, store=store)
    settings = load_settings(config, scheduler=scheduler)
    run = partial(run_night, source, store, settings, full=full, in_brief=True)
    return deployed(run, retries, retry_seconds, verbose)


@flow(name="assay-report", persist_result=False)
def report(
    store: str = "",
    run_id: str | None = None,
    against: str | None = None,
    html: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
    verbose: bool = False,
) -> object:
    """Report on a stored run, by default the latest."""
    _require(store=store)
    make = partial(make_report, store, run_id=run_id, against=against, html=html)
    return deployed(make, retries, retry_seconds, verbose)


@flow(name="assay-upload", persist_result=False)
def upload(
    paths: list[str] | None = None,
    store: str = "",
    tag: str | None = None,
    config: str | None = None,
    retries: int = 0,
    retry_seconds: int = 0,
    verbose: bool = False,
) -> object:
    """Put files, folders and bundles into a store, by digest."""
    _require(paths=paths, store=store)
    settings = load_settings(config)
    send = partial(run_upload, paths or [], store, tag=tag, settings=settings)
    return deployed(send, retries, retry_seconds, verbose)


def _require(**parameters: object) -> None:
    for name, value in parameters.items():
        if not value:
            raise UsageError(f"This run has no {name}. Give it that parameter, or give it to `assay serve`.")
