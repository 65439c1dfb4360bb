"""Five nights in the life of a small fleet, and the report of the last."""

import os
from collections.abc import Callable
from pathlib import Path

from assay.api.accept import accept
from assay.api.demo.fleet import episodes
from assay.api.demo.folder import clean_stage
from assay.api.repair import repair
from assay.errors import AssayError
from assay.fidelity.results import Run
from assay.flows.cluster.pool import Progress
from assay.flows.nightly import nightly
from assay.flows.report import make_report
from assay.report import groups
from assay.report.records import Report
from assay.scratch import ScratchFolder
from assay.settings import Settings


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
            if episode.repaired:
                _repair_in_place(*(fleet / name for name in episode.repaired))
            # These models take microseconds, so a second sandbox would only cost its start.
            run = nightly(fleet, store, settings=Settings(workers=1), progress=progress)
            accepted: tuple[str, ...] = ()
            if episode.accepted:
                model, reason = episode.accepted
                accepted = accept(store, model, reason=reason, by="search-team").models
            if narrate:
                narrate(f"Night {number}: {_standing(run, accepted)}  {episode.story}")
        return make_report(store, html=stage / "report.html")


def _repair_in_place(baseline: Path, variant: Path) -> None:
    with ScratchFolder("demo") as scratch:
        if (repaired := repair(baseline, variant, out=scratch / variant.name)).out is None:
            raise AssayError(f"The demo's variant was not repaired. {repaired.message}")
        variant.write_bytes(repaired.out.read_bytes())


def _standing(run: Run, accepted: tuple[str, ...]) -> str:
    """As the report counts them in the morning."""
    regressed = sum(one.model not in accepted for one in run.regressions)
    return f"{regressed} regressed, {groups.count_other_bad(groups.groups_of(run))} other bad"
