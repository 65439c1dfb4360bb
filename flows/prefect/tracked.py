"""The Prefect side of `tracking.run_flow`."""

import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit
from uuid import UUID

from filelock import FileLock
from prefect import flow, get_client, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.client.schemas.objects import FlowRunPolicy, State
from prefect.logging import get_logger
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run, task_run
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Failed

from assay.errors import AssayError, StorageError, UsageError
from assay.flows.prefect.progress import progress_artifacts
from assay.flows.prefect.states import COULD_NOT, state_of
from assay.log import forwarding, to_stderr

Result = TypeVar("Result")

_ONE_TRY: dict[Any, Any] = {"client.max_retries": 0, "api.request_timeout": 5}
# The embedded server migrates its database on first start, which takes longer than Prefect waits.
_EMBEDDED_START_SECONDS = 180
_RECORDING_SECONDS = 60
_POLL_SECONDS = 0.1

_is_deployed = ContextVar("is_deployed", default=False)


def _run_under(
    decorator: Callable[[Callable[[], Any]], Any],
    function: Callable[[], Result],
    ending: Callable[[Result], Any] = lambda _: None,
) -> Result:
    """Run it as a flow or a task. Its result stays out of Prefect, which would search every record of it."""
    outcomes: list[Result | AssayError] = []

    def work() -> Any:
        try:
            outcomes.append(result := function())
        except AssayError as error:  # Raised, it would be logged with a traceback.
            outcomes.append(error)
            return Failed(message=str(error))
        return ending(result)

    state = decorator(work)(return_state=True)
    if not outcomes:
        state.result()  # It raises whatever ended the work.
    if isinstance(outcome := outcomes[-1], AssayError):
        raise outcome
    return outcome


def run_tracked(
    name: str, run_name: str, body: Callable[..., Result], summary: Callable[[Result], str] | None
) -> Result:
    """`body` is given the fields of a `Track`."""
    tasks: list[UUID] = []

    def summarised() -> Result:
        # A thread of Dask's has no Prefect context, so each line is sent from a copy of the flow's.
        context, api = copy_context(), APILogHandler()
        with forwarding(lambda line: context.copy().run(api.handle, line)), progress_artifacts() as progress:
            result = body(partial(_as_task, tasks), progress)
        if summary:
            _leave_artifact(name, summary(result))
        return result

    if _is_deployed.get():
        _update_run(name=run_name)
        return summarised()
    with ExitStack() as stack:
        if url := get_current_settings().api.url:
            require_answer(url, "to run untracked")
        else:
            _start_embedded_server(stack)
            stack.push(lambda kind, *_: None if kind is KeyboardInterrupt else _wait_until_recorded(tasks))
        as_flow = flow(name=name, flow_run_name=run_name, persist_result=False)
        return _run_under(as_flow, summarised, state_of)


def deployed(command: Callable[[], object], retries: int, retry_seconds: int, verbose: bool) -> State[Any]:
    """Run a command as the flow run that Prefect has started, rather than as a flow inside it."""
    if flow_run.run_count <= 1:
        _update_run(empirical_policy=FlowRunPolicy(retries=retries, retry_delay=retry_seconds))
    token = _is_deployed.set(True)
    try:
        with to_stderr() if verbose else nullcontext():
            state = state_of(command())
    finally:
        _is_deployed.reset(token)
    if state.name == COULD_NOT:
        raise StorageError(state.message)  # Prefect retries what raises.
    if state.is_failed():  # A second run would only reach the same verdict.
        _update_run(empirical_policy=FlowRunPolicy(retries=0))
    return state


def _update_run(**changes: Any) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run(UUID(flow_run.id), **changes)


def _leave_artifact(key: str, markdown: str) -> None:
    """The work is done and stored by now, so a refusal must not cost its verdict."""
    try:
        create_markdown_artifact(markdown, key=key)
    except Exception as error:
        get_run_logger().warning(
            "Prefect did not take the summary as an artifact (%s).", type(error).__name__
        )


def _as_task(started: list[UUID], name: str, phase: Callable[[], Result]) -> Result:
    """`started` collects the ids of the task runs."""

    def noted() -> Result:
        started.append(UUID(task_run.id))
        return phase()

    return _run_under(task(name=name, cache_policy=NO_CACHE, persist_result=False), noted)


def _wait_until_recorded(tasks: list[UUID]) -> None:
    """Prefect records task runs from a queue of events, and its embedded server drops that queue on exit."""
    if not tasks or not get_current_settings().server.services.task_run_recorder.enabled:
        return
    deadline, ours = time.monotonic() + _RECORDING_SECONDS, TaskRunFilter(id=TaskRunFilterId(any_=tasks))
    # The work is done and stored by now, so a server that fails must not cost its verdict.
    with suppress(Exception), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            recorded = client.read_task_runs(task_run_filter=ours)
            if sum(bool(run.state and run.state.is_final()) for run in recorded) == len(tasks):
                return
            time.sleep(_POLL_SECONDS)
    get_logger("assay").warning("Prefect's embedded server did not record every phase of this run.")


def require_answer(url: str, otherwise: str) -> None:
    """Prefect itself would retry for a minute or more, and then show a traceback."""
    try:
        with temporary_settings(_ONE_TRY), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except Exception as error:
        host = urlsplit(url).netloc.rpartition("@")[2] or "PREFECT_API_URL"
        raise UsageError(
            f"The Prefect API at {host} does not answer or refuses access ({type(error).__name__}). "
            f"Start it, or unset PREFECT_API_URL {otherwise}."
        ) from None


def keeps_leases_in_memory() -> bool:
    """False for an API that does not show its settings, such as Prefect Cloud."""
    with suppress(Exception), temporary_settings(_ONE_TRY), get_client(sync_client=True) as client:
        storage = client.request("GET", "/admin/settings").json()["server"]["concurrency"]["lease_storage"]
        return bool(storage == "prefect.server.concurrency.lease_storage.memory")
    return False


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
