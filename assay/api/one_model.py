"""Find the one model that a command names, and bring it here. No cluster starts, and nothing is stored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from assay.errors import AssayError, OutsideFaultError, StorageError, UsageError
from assay.formats.archives import is_archive
from assay.formats.neataptic.recognition import Content
from assay.formats.samples.polygraphy import FIRST_ITERATION_FILE, is_iteration_file
from assay.outside_faults import raise_if_outside_fault
from assay.protocol.bundle_layout import REQUEST_FILE
from assay.runtime.inputs.examples import Samples
from assay.runtime.target import Target
from assay.settings import Settings, matches
from assay.storage.backends.base import Backend, Entry, Source
from assay.storage.backends.locations import open_backend
from assay.storage.run_keys import new_run_id
from assay.tasks.convert.samples import find_samples
from assay.tasks.convert.workloads import convert
from assay.tasks.ingest.discovery import content_of, is_model_name, may_be_neataptic, may_hold_parts
from assay.tasks.ingest.listing import ingest, is_unread_companion
from assay.tasks.pipeline import Stage, run_stages
from assay.tasks.provenance import first_outcome
from assay.tasks.records import FleetModel, Job, Outcome
from assay.tasks.rivals import with_rivals
from assay.tasks.spread import Item, Result, Step, Work, here
from assay.tasks.worker.libraries import probe_libraries
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.workspace import close_workspace
from assay.text import some


class Converted(NamedTuple):
    local: LocalModel
    outcome: Outcome


@dataclass(frozen=True)
class OneModel:
    job: Job
    model: FleetModel
    stack: ExitStack

    def without_samples(self) -> "OneModel":
        """For a caller who gives the inputs."""
        if self.model.kind == "bundle":
            raise UsageError("A bundle runs its own examples, and takes no other inputs.")
        return replace(self, model=replace(self.model, samples=Samples(), candidates=(), data_sets=()))

    def converted(self, job: Job, *stages: Stage) -> Converted:
        local = LocalModel(job, self.model, self.stack)
        require_no_outside_fault(
            outcome := run_stages(local, first_outcome(job, self.model), convert, *stages)
        )
        return Converted(local, outcome)


@contextmanager
def one_model(location: str, settings: Settings, *, judges_references: bool = False) -> Iterator[OneModel]:
    """With `judges_references`, other models of its folder may be run, to learn whose the references are."""
    started_at = datetime.now(UTC)
    source, entry = _source_of(location)
    run_id, target = new_run_id(started_at), Target.of(settings, "cpu")
    job = Job(run_id=run_id, started_at=started_at, source=source, settings=settings, target=target)
    try:
        with ExitStack() as stack:
            probe_libraries(job.run_id, settings)
            model, group = _choose(job, location, entry)
            spread = partial(_each_here, source)
            group = with_rivals(
                job, spread, group, may_run=lambda one: judges_references and one.id != model.id
            )
            job = replace(job, settings=_settings_for(settings, source, model.id))
            yield OneModel(job, _with_samples(job, next(one for one in group if one.id == model.id)), stack)
    except StorageError:
        raise
    except (AssayError, OSError) as error:
        raise_if_outside_fault(error)
        raise
    finally:
        close_workspace(job.run_id)


def require_no_outside_fault(*outcomes: Outcome) -> None:
    for outcome in outcomes:
        if outcome.result.outside_fault:
            raise OutsideFaultError(outcome.result.message)


def _each_here(
    source: Backend, step: Step[Item, Result], job: Job, work: Sequence[Work[Item]]
) -> dict[int, Result | AssayError]:
    """For work on models, each of which has settings of its own."""
    jobs = (replace(job, settings=_settings_for(job.settings, source, one.name)) for one in work)
    return dict(enumerate(step(own, [one.item], [])[0] for own, one in zip(jobs, work, strict=True)))


def _with_samples(job: Job, model: FleetModel) -> FleetModel:
    """Whatever is wrong with the model itself is for the command to report."""
    with ExitStack() as stack:
        local = LocalModel(job, model, stack)
        try:
            find_samples(local)
        except AssayError as error:
            raise_if_outside_fault(error)
    return local.model


def _source_of(location: str) -> tuple[Backend, Entry | None]:
    """The folder that is named, or the folder and the file."""
    whole = open_backend(location)
    above, _, name = whole.location.rstrip("/").rpartition("/")
    if name and above != "s3:/":
        folder = open_backend(above or "/")
        if entry := folder.stat(name):
            return folder, entry
    if "://" not in location and not Path(whole.location).exists():
        raise UsageError(f"{location} does not exist. Check the path.")
    whole.check(write=False)
    return whole, None


def _models(job: Job, entry: Entry | None) -> list[FleetModel]:
    if entry is None:
        return ingest(job, here, job.source.list())[0]
    if is_archive(entry.key):
        return ingest(job, here, [entry])[0]
    content = content_of(job.source, entry) if may_be_neataptic(entry.key) else Content.OTHER
    if content is Content.UNREADABLE:
        return [FleetModel(id=entry.key, kind="neataptic", key=entry.key, files=(entry,))]
    if is_model_name(entry.key) or content is Content.MODEL:
        return ingest(job, here, (one for one in _near(job.source) if not is_archive(one.key)))[0]
    is_json = entry.key.lower().endswith(".json")
    return [FleetModel(id=entry.key, kind="bundle" if is_json else "onnx", key=entry.key, files=(entry,))]


def _near(source: Source) -> Iterator[Entry]:
    """The files that can belong to a model at the top of a folder, which may be as large as a home."""
    root = source.local_path(REQUEST_FILE)
    if root is None:
        for one in source.list():
            folder, _, rest = one.key.partition("/")
            if not rest or may_hold_parts(folder) or is_iteration_file(rest):
                yield one
        return
    for child in sorted(root.parent.iterdir()):
        if entry := source.stat(child.name):
            yield entry
        elif may_hold_parts(child.name):
            yield from source.list(child.name)
        elif os.path.exists(child / FIRST_ITERATION_FILE):  # noqa: PTH110  (`Path.exists` raises if it is denied)
            yield from (
                one for one in source.list(child.name) if is_iteration_file(one.key.partition("/")[2])
            )


def _choose(job: Job, location: str, entry: Entry | None) -> tuple[FleetModel, list[FleetModel]]:
    """The model that is meant, and all that may own its samples."""
    models = _models(job, entry)
    named = (
        [model for model in models if entry and model.key == entry.key and not model.archive]
        or [model for model in models if not is_unread_companion(model)]
        or models
    )
    require_no_outside_fault(*(first_outcome(job, model) for model in named))
    if len(named) > 1:
        ids = some(model.id for model in named)
        raise UsageError(f"{location} holds {len(named)} models ({ids}). Name one, or use `assay nightly`.")
    peers = [model for model in models if model.shares_samples]
    return named[0], peers if named[0] in peers else named


def _settings_for(settings: Settings, source: Backend, model: str) -> Settings:
    """A fleet's settings name a model from the fleet's root, which is somewhere above this model."""
    parts = f"{source.location}/{model}".split("/")
    paths = ["/".join(parts[start:]) for start in range(len(parts))]
    tables = {
        model if pattern in paths else "*" * (order + 1): table
        for order, (pattern, table) in enumerate(settings.models.items())
        if any(matches(pattern, path) for path in paths)
    }
    targets = {
        name: replace(target, models=("*",))
        for name, target in settings.targets.items()
        if any(map(target.takes, paths))
    }
    return replace(settings, models=tables, targets=targets)
