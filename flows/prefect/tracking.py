"""Run a flow's body under Prefect, one task a phase, or untracked when there is no Prefect API."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from assay.errors import UsageError

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Track:
    """Calling it runs one phase of a flow. With these defaults, nothing is tracked."""

    as_task: Callable[[str, Callable[[], Any]], Any] = lambda _, phase: phase()
    progress: Callable[[str, int, int], None] = lambda *_: None
    """Any thread may tell it a stage, how much of that is done, and the total. It never waits or raises."""

    def __call__(self, name: str, phase: Callable[[], Result]) -> Result:
        _log.info("Began the phase %s.", name)
        started = time.monotonic()
        result: Result = self.as_task(name, phase)
        _log.info("Ended the phase %s after %.1f s.", name, time.monotonic() - started)
        return result


def run_flow(
    name: str,
    run_name: str,
    body: Callable[[Track], Result],
    *,
    embedded: bool,
    summary: Callable[[Result], str] | None = None,
) -> Result:
    """With `embedded`, Prefect's own temporary server stands in when no API is configured.

    Under Prefect, `summary` gives the Markdown that the flow leaves as an artifact.
    """

    def run(*tracking: Any) -> Result:
        _log.info("Began %s %s.", name, run_name)
        return body(Track(*tracking))

    if not embedded and not api_is_configured():
        return run()
    from assay.flows.prefect.tracked import run_tracked  # Importing Prefect takes seconds.

    return run_tracked(name, run_name, run, summary)


def api_is_configured() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml").expanduser()
    marks = {profiles: "API_URL", Path(".env"): "PREFECT_", Path("prefect.toml"): "url"}
    marks[Path("pyproject.toml")] = "tool.prefect"
    if not any(_mentions(path, mark) for path, mark in marks.items()):
        return False
    try:
        from prefect.settings import get_current_settings

        return bool(get_current_settings().api.url)
    except ValueError as error:
        raise UsageError(f"Prefect's settings are not valid: {error}") from None


def _mentions(path: Path, mark: str) -> bool:
    with suppress(OSError):
        return mark.lower() in path.read_text(errors="replace").lower()
    return False
