"""A progress artifact for each stage of the current flow run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

_SECONDS_BETWEEN_UPDATES = 2.0
_LAST_UPDATE_SECONDS = 5.0


@contextmanager
def progress_artifacts() -> Iterator[Callable[[str, int, int], None]]:
    """A report only notes its figures. A thread sends them, so that a slow or failing API costs no work."""
    unsent: dict[str, tuple[int, int]] = {}
    artifacts: dict[str, UUID] = {}
    ended = threading.Event()

    def send(stage: str, done: int, total: int) -> None:
        percent, description = 100 * min(done / total, 1), f"{stage}: {done:,} of {total:,}"
        if stage in artifacts:
            update_progress_artifact(artifacts[stage], percent, description)
        else:
            artifacts[stage] = cast(UUID, create_progress_artifact(percent, description=description))

    def keep_sending() -> None:
        while not ended.wait(_SECONDS_BETWEEN_UPDATES) or unsent:
            for stage in list(unsent):
                with suppress(Exception):
                    send(stage, *unsent.pop(stage))

    sender = threading.Thread(target=copy_context().run, args=(keep_sending,), daemon=True)
    sender.start()
    try:
        yield lambda stage, done, total: unsent.update({stage: (done, total)} if total else {})
    finally:
        ended.set()
        sender.join(_LAST_UPDATE_SECONDS)
