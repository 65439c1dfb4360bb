"""The Prefect side of `tracking.run_flow`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic
from urllib.parse import urlsplit

from filelock import FileLock
from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings, temporary_settings

from assay.errors import UsageError
from assay.flows.tracking import Result, Track

_ANSWER_SECONDS = 5
# The embedded server migrates its database on first start, which takes longer than Prefect waits.
_EMBEDDED_START_SECONDS = 180


class _Sealed(Generic[Result]):
    """A result that Prefect does not search through: it can hold tens of thousands of records."""

    def __init__(self, content: Result) -> None:
        self.content = content


def run_tracked(name: str, run_name: str, body: Callable[[Track], Result]) -> Result:
    @flow(name=name, flow_run_name=run_name, persist_result=False)
    def tracked_body() -> _Sealed[Result]:
        return _Sealed(body(_as_task))

    with ExitStack() as stack:
        if url := get_current_settings().api.url:
            _require_answer(url)
        else:
            _start_embedded_server(stack)
        return tracked_body().content


def _as_task(name: str, stage: Callable[[], Result]) -> Result:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def tracked_stage() -> _Sealed[Result]:
        return _Sealed(stage())

    return tracked_stage().content


def _require_answer(url: str) -> None:
    """Prefect itself would retry for a minute or more, and then show a traceback."""
    patience: dict[Any, Any] = {"client.max_retries": 0, "api.request_timeout": _ANSWER_SECONDS}
    try:
        with temporary_settings(patience), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except Exception as error:
        host = urlsplit(url).netloc.rpartition("@")[2] or "PREFECT_API_URL"
        raise UsageError(
            f"The Prefect API at {host} does not answer or refuses access ({type(error).__name__}). "
            "Start it, or unset PREFECT_API_URL to run untracked."
        ) from None


def _start_embedded_server(stack: ExitStack) -> None:
    settings: dict[Any, Any] = {
        "server.ephemeral.enabled": True,
        "server.ephemeral.startup_timeout_seconds": _EMBEDDED_START_SECONDS,
    }
    stack.enter_context(temporary_settings(settings))
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    # Two first starts would race to migrate one database.
    with FileLock(home / "assay-start.lock"):
        try:
            get_client(sync_client=True)
        except RuntimeError as error:
            raise UsageError(f"Prefect's embedded server did not start: {error}") from None
