"""Five nights in the life of a small fleet, and the report of the last."""

import os
from collections.abc import Callable
from pathlib import Path

from assay.api.accept import accept
from assay.api.demo.fleet import episodes
from assay.api.demo.folder import clean_stage
from assay.flows.cluster.pool import Progress
from assay.flows.nightly import nightly
from assay.flows.report import make_report
from assay.report.records import Report
from assay.settings import Settings
from assay.text import counted


def demo(
    folder: str | os.PathLike[str] = "assay-demo",
    *,
    progress: Progress | None = None,
    narrate: Callable[[str], None] | None = None,
) -> Report:
    """Play the nights in `folder`, which gets `fleet`, `store` and `report.html`.

    `narrate` is told a line after each night.
    """
    with clean_stage(Path(folder)) as stage:
        fleet, store = stage / "fleet", stage / "store"
        for number, episode in enumerate(episodes(), 1):
            for name, content in episode.uploads.items():
                (fleet / name).parent.mkdir(parents=True, exist_ok=True)
                (fleet / name).write_bytes(content)
            # These models take microseconds, so a second sandbox would only cost its start.
            run = nightly(fleet, store, settings=Settings(workers=1), progress=progress)
            if episode.accepted:
                accept(store, episode.accepted[0], reason=episode.accepted[1], by="search-team")
            if narrate:
                narrate(f"Night {number}: {counted(len(run.regressions), 'regression'):13}  {episode.story}")
        return make_report(store, html=stage / "report.html")
