"""The gate: judge a checkout by its fleet's accepted results, and leave the store as it is."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from assay.errors import UsageError
from assay.flows.checking import check_models
from assay.flows.cluster.pool import Progress, Workers
from assay.flows.prefect.tracking import Track, run_flow
from assay.flows.report_files import PathLike, as_written, paths_of, write_forms
from assay.report.markdown import render_markdown
from assay.report.records import Report, report_of
from assay.runtime.target import Target
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.storage.backends.local.backend import LocalBackend
from assay.storage.backends.overlay import OverlayBackend
from assay.storage.runs import next_run_id
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from assay.tasks.gate.contents import contents_of
from assay.tasks.gate.last_night import LastNight, read_last_night
from assay.tasks.gate.selection import Selection, ids_matching, select, with_claims
from assay.tasks.gate.verdict import judge_change, other_machine_warnings
from assay.tasks.ingest.listing import ingest
from assay.tasks.plan import plan, with_history
from assay.tasks.records import Baseline, Due, Job
from assay.tasks.rivals import with_rivals
from assay.tasks.spread import Spread, Work
from assay.tasks.worker.devices import on_another_runtime
from assay.text import storable


def gate(
    source: PathLike,
    store: PathLike,
    *,
    settings: Settings | None = None,
    only: Sequence[str] = (),
    full: bool = False,
    runtime: str | None = None,
    python: PathLike | None = None,
    html: PathLike | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    progress: Progress | None = None,
) -> Report:
    """Judge the models under `source` as a nightly would, and write the files that are named.

    Only those run that differ from the fleet's last night, and their variants, unless `full` is true. The
    verdict is bad for what got worse. `only` has ids, folders or globs. `store` is only read.
    With `runtime`, a release of ONNX Runtime, or an environment's `python`, all run on that.
    """
    if runtime is not None and python is not None:
        raise UsageError("Give either --runtime or --python.")
    only, paths = (
        [only] if isinstance(only, str) else only,
        paths_of(html=html, markdown=markdown, junit=junit),
    )
    # A cluster's workers see neither this checkout nor the scratch folder.
    settings, started_at = replace(settings or Settings(), webhook=None, scheduler=None), datetime.now(UTC)
    backend = open_source(os.fspath(source), os.fspath(store))
    backend.check(write=False)
    original = Store.open(os.fspath(store), create=False)
    run_id = next_run_id(original, started_at)
    with ScratchFolder("gate") as scratch, Workers(settings, run_id, starts_for_one=False) as workers:
        # The stages store and read back what a nightly's would, and all of it goes with the scratch folder.
        copy = Store(OverlayBackend(original.backend, LocalBackend(str(scratch))))
        job = Job(
            run_id=run_id,
            started_at=started_at,
            source=backend,
            settings=settings,
            history=copy,
            sink=copy,
            full=full,
        )

        def body(track: Track) -> Report:
            def spread(phase: str) -> Spread:
                return workers.spread_for(phase, progress, track.progress)

            ingesting = partial(_ingest, job, original, workers, spread("ingest"), only, (runtime, python))
            planned, night, selection, work, warnings = track("ingest", ingesting)
            outcomes = check_models(planned, work, selection.unchanged, night.accepted, track, spread)
            ran = {model: outcomes[model] for model in selection.reasons}
            warnings += other_machine_warnings(night, ran.values())
            run, found = judge_change(planned, night, selection, ran, only, warnings)
            report = report_of(
                run,
                gate=found,
                store=storable(original.location),
                written=as_written(paths),
            )

            def render_page(report: Report) -> str:
                from assay.tasks.gate.page import render_gate_page  # Jinja takes a while to import.

                return render_gate_page(report, copy, night, ran)

            write_forms(report, paths, render_page, track)
            return report

        return run_flow("assay-gate", run_id, body, embedded=settings.prefect, summary=render_markdown)


class _Ingested(NamedTuple):
    job: Job
    night: LastNight
    selection: Selection
    work: list[Work[Due]]
    warnings: list[str]


def _ingest(
    job: Job,
    store: Store,
    workers: Workers,
    spread: Spread,
    only: Sequence[str],
    other_runtime: tuple[str | None, PathLike | None],
) -> _Ingested:
    found, warnings = ingest(job, spread, job.source.list())
    present, source = {model.id for model in found}, storable(job.source.location)
    night = read_last_night(store, job.settings.fleet, source, present)
    if not only and present.isdisjoint(night.accepted):
        raise UsageError(
            f"{source} has none of the models of the fleet {night.history.fleet.name}. "
            "Give the folder that the nightly is given, with --only for a part of it."
        )
    named = ids_matching(only, present | night.accepted.keys())
    runtime = workers.runtime()
    job = replace(
        job,
        target=Target.of(job.settings, runtime.device, workers.threads),
        runtime_version=runtime.version,
        device_reason=runtime.reason,
        fleet=night.history.fleet.key,
    )
    job = on_another_runtime(job, *other_runtime)
    # A sparse checkout lacks the models outside the globs, which are still the baselines of its variants.
    elsewhere = night.results.keys() - present - named
    found = with_history(job, night.history.ledger, with_claims(found, elsewhere), elsewhere)
    models = {one.id: one for one in found}
    selection = select(job, night, models, named, partial(contents_of, job))
    due = with_rivals(job, spread, [models[one] for one in selection.reasons])
    work = [
        replace(one, item=Due(one.item.model, Baseline(name, night.results[name])))
        if (name := one.item.model.baseline or "") in elsewhere
        else one
        for one in plan(due, night.accepted, selection.unchanged)
    ]
    return _Ingested(job, night, selection, work, night.history.warnings + warnings)
