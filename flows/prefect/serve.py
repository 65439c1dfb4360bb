"""`assay serve`: register the flows as Prefect deployments, and run them as they fall due."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from assay.errors import UsageError
from assay.log import is_verbose
from assay.settings_file import load_settings

PathLike = str | os.PathLike[str]

_TAG = "tag:"
_GRACE_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When each flow runs, in cron's five fields. An empty one runs only on request."""

    nightly: str = "0 2 * * *"
    report: str = "0 7 * * *"
    upload: str = "0 1 * * *"
    timezone: str = "UTC"
    retries: int = 2
    """For a run that could not do its job. A verdict is never retried."""
    retry_seconds: int = 300

    def __post_init__(self) -> None:
        if self.retries < 0 or self.retry_seconds < 0:
            raise UsageError("The number of retries, and the seconds between them, cannot be negative.")


@dataclass(frozen=True)
class Serving:
    api: str
    deployments: dict[str, str | None]
    """Each one's cron schedule, by FLOW/NAME."""
    timezone: str


def serve(
    source: PathLike | None = None,
    store: PathLike | None = None,
    *,
    config: PathLike | None = None,
    scheduler: str | None = None,
    schedule: Schedule | None = None,
    upload: Sequence[PathLike] = (),
    html: PathLike | None = None,
    name: str = "assay",
    port: int = 4200,
    on_ready: Callable[[Serving], None] | None = None,
) -> None:
    """Serve the nightly, the report and the upload until interrupted. Each run reads `config` afresh.

    A flow that lacks its source, store or paths gets no schedule. With no Prefect API configured, a server
    is started on loopback at `port`.
    """
    load_settings(config, scheduler=scheduler)  # A mistake should show now, not at two in the morning.
    if (source or upload or html) and not store:
        raise UsageError("Name the store, with --store FOLDER or --store s3://bucket/prefix.")
    if not 0 < port < 2**16:
        raise UsageError(f"The port must be from 1 to 65535, not {port}.")
    schedule, place = schedule or Schedule(), _fixed(source)
    tag = place.removeprefix(_TAG) if place and place.startswith(_TAG) else None
    shared = {"store": _fixed(store), "config": _fixed(config)}
    plans: dict[str, tuple[Any, dict[str, Any]]] = {
        "nightly": (source and schedule.nightly, {"source": place, "scheduler": scheduler, **shared}),
        "report": (store and schedule.report, {"store": _fixed(store), "html": _fixed(html)}),
        "upload": (upload and schedule.upload, {"paths": list(map(_fixed, upload)), "tag": tag, **shared}),
    }

    # Importing Prefect takes seconds, so the arguments are checked first.
    from prefect.exceptions import TerminationSignal
    from prefect.runner import Runner
    from prefect.settings import get_current_settings, temporary_settings

    from assay.flows.prefect.server import prefect_server
    from assay.flows.prefect.tracked import require_answer

    made = {flow: _deployment(flow, name, cron, given, schedule) for flow, (cron, given) in plans.items()}
    with ExitStack() as stack:
        if url := get_current_settings().api.url:
            require_answer(url, "to have a server started")
        else:
            url = stack.enter_context(prefect_server(port, get_current_settings().home))
            own_server: dict[Any, Any] = {"api.url": url}
            stack.enter_context(temporary_settings(own_server))
        runner = Runner(name=name)
        for deployment in made.values():
            runner.add_deployment(deployment)
        if on_ready:
            crons = {f"{made[flow].flow_name}/{name}": cron or None for flow, (cron, _) in plans.items()}
            parts = urlsplit(url)
            api = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            on_ready(Serving(api, crons, schedule.timezone))
        with suppress(SystemExit, TerminationSignal, asyncio.CancelledError):
            asyncio.run(_run(runner))
    raise KeyboardInterrupt  # Only a signal ends the runner, and Prefect takes SIGTERM for itself.


async def _run(runner: Any) -> None:
    """On SIGTERM Prefect cancels the runs in progress, but waits out one that is only just starting."""
    loop, graceful = asyncio.get_running_loop(), runner.handle_sigterm

    def stop(*_: object) -> None:
        loop.call_soon_threadsafe(lambda: loop.call_later(_GRACE_SECONDS, serving.cancel))
        graceful()

    runner.handle_sigterm = stop
    serving = asyncio.create_task(runner.start())
    await serving


def _deployment(flow: str, name: str, cron: Any, parameters: dict[str, Any], schedule: Schedule) -> Any:
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.exceptions import InvalidNameError
    from prefect.types.entrypoint import EntrypointType

    from assay.flows.prefect import deployments

    try:
        when = CronSchedule(cron=getattr(schedule, flow) or "0 0 * * *", timezone=schedule.timezone)
    except ValueError:
        raise UsageError(
            f"The {flow} cannot be scheduled at {getattr(schedule, flow)!r} in {schedule.timezone!r}. "
            'Write five cron fields, such as "0 2 * * *", and a time zone such as Europe/Paris.'
        ) from None
    common = {"retries": schedule.retries, "retry_seconds": schedule.retry_seconds, "verbose": is_verbose()}
    try:
        return getattr(deployments, flow).to_deployment(
            name,
            schedules=[when] if cron else [],
            parameters={key: value for key, value in parameters.items() if value} | common,
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except (InvalidNameError, ValueError):
        raise UsageError(f"{name!r} cannot name a deployment. Use letters, digits and hyphens.") from None


def _fixed(place: PathLike | None) -> str | None:
    """A run need not start in this working directory."""
    text = os.fspath(place) if place else None
    is_path = text and "://" not in text and not text.startswith((_TAG, "sha256:"))
    return os.path.abspath(text) if text and is_path else text  # noqa: PTH100
