"""Run a flow's body under Prefect, one task a stage, or untracked when there is no Prefect API."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from assay.errors import UsageError

Result = TypeVar("Result")


class Track(Protocol):
    """Runs one stage of a flow."""

    def __call__(self, name: str, stage: Callable[[], Result]) -> Result: ...


def untracked(name: str, stage: Callable[[], Result]) -> Result:
    return stage()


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
    if not embedded and not api_is_configured():
        return body(untracked)
    from assay.flows.prefect.tracked import run_tracked  # Importing Prefect takes seconds.

    return run_tracked(name, run_name, body, summary)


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
