"""One model through the nightly's stages, with no cluster and no store."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from assay.errors import AssayError, OutsideFaultError, StorageError, UsageError
from assay.fidelity.results import Placement, TargetResult
from assay.fidelity.verdicts import Measurement, Status
from assay.formats.archives import is_archive
from assay.formats.neataptic.recognition import Content
from assay.protocol.bundle_layout import REQUEST_FILE
from assay.runtime.target import Target
from assay.settings import Settings, matches
from assay.storage.backends.base import Backend, Entry, Source
from assay.storage.backends.locations import open_backend
from assay.storage.runs import new_run_id
from assay.storage.store import Store
from assay.tasks.execute import probe_device
from assay.tasks.ingest.discovery import is_model_name, may_be_neataptic, may_hold_parts
from assay.tasks.ingest.json_contents import content_of
from assay.tasks.ingest.listing import ingest, is_unread_companion
from assay.tasks.outside_faults import raise_if_outside_fault
from assay.tasks.pipeline import MODEL_STAGES
from assay.tasks.publish.run_evidence import file_to_record, record_run
from assay.tasks.records import Case, Claim, Found, Item, Job, Outcome
from assay.tasks.targets import probe_targets
from assay.tasks.worker.workspace import close_workspace
from assay.text import some


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    model: str
    status: Status
    message: str
    compared: bool
    warnings: tuple[str, ...]
    device: str
    runtime_version: str
    metrics: tuple[Measurement, ...]
    recorded: str | None = None
    """The version that `record` wrote."""
    device_reason: str = ""
    placement: Placement | None = None
    targets: tuple[TargetResult, ...] = ()


def run(
    path: str | os.PathLike[str],
    *,
    settings: Settings | None = None,
    record: bool = False,
    store: str | os.PathLike[str] | None = None,
) -> ModelRun:
    """Run one model on the samples beside it, or on made-up inputs. Nothing is stored.

    `path` is a model, a bundle, or a folder or archive that holds one model. It may be an s3:// URL.
    `record` writes the result into a new revision of a bundle, in place. `store` has its `stored` files.
    """
    files_store = None if store is None else Store.open(os.fspath(store), create=False)
    with one_model(os.fspath(path), settings or Settings()) as (job, cases, index):
        request_file = file_to_record(job, cases[index].found) if record else None
        device, runtime_version, reason = probe_device(job.run_id, job.settings.device)
        job = replace(
            job,
            target=Target.of(job.settings, device, threads=0),
            runtime_version=runtime_version,
            files_store=files_store,
        )
        probe_targets(job.run_id, job.settings)
        # The other models of its folder go only as far as it takes to know whose the samples are.
        convert, *later_stages = MODEL_STAGES
        cases = [convert(job, in_turn, cases)[index]]
        for stage in later_stages:
            cases = stage(job, in_turn, cases)
    recorded = None
    if request_file and cases[0].examples:
        recorded = record_run(request_file, cases[0], f"ONNX Runtime {runtime_version} on {device}")
    elif request_file:
        cases = [cases[0].warned("Nothing was recorded, since no example ran to a verdict.")]
    result = cases[0].result()
    return ModelRun(
        model=result.model,
        status=result.status,
        message=result.message,
        compared=result.compared,
        warnings=result.warnings,
        device=device,
        runtime_version=runtime_version,
        metrics=cases[0].measurements,
        recorded=recorded,
        device_reason=reason,
        placement=result.placement,
        targets=result.targets,
    )


def in_turn(step: Callable[[Job, Item], Outcome], job: Job, items: Sequence[Item]) -> list[Outcome]:
    """With one model at stake, an outside fault ends the job."""
    outcomes = [step(job, item) for item in items]
    require_no_outside_fault(outcome for outcome in outcomes if isinstance(outcome, Case))
    return outcomes


def require_no_outside_fault(cases: Iterable[Case]) -> None:
    for case in cases:
        if case.outside_fault:
            raise OutsideFaultError(case.result().message)


@contextmanager
def one_model(location: str, settings: Settings) -> Iterator[tuple[Job, list[Case], int]]:
    """A job with no store, the model's case among those that share its samples, and its place there."""
    started_at = datetime.now(UTC)
    source, entry = _source_of(location)
    job = Job(
        run_id=new_run_id(started_at),
        started_at=started_at,
        source=source,
        store=None,
        settings=settings,
        target=Target(),
        runtime_version="",
    )
    try:
        cases, index = _choose(location, _cases(job, entry), entry)
        model = cases[index].found.id
        yield replace(job, settings=_settings_for(settings, source, model)), cases, index
    except StorageError:
        raise
    except (AssayError, OSError) as error:
        raise_if_outside_fault(error)
        raise
    finally:
        close_workspace(job.run_id)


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


def _cases(job: Job, entry: Entry | None) -> list[Case]:
    if entry is None:
        return ingest(job, in_turn, job.source.list())[0]
    if is_archive(entry.key):
        return ingest(job, in_turn, [entry])[0]
    content = content_of(job.source, entry) if may_be_neataptic(entry.key) else Content.OTHER
    if content is Content.UNREADABLE:
        return [Case(Found(id=entry.key, kind="neataptic", key=entry.key, files=(entry,)))]
    if is_model_name(entry.key) or content is Content.MODEL:
        return ingest(job, in_turn, (one for one in _near(job.source) if not is_archive(one.key)))[0]
    is_json = entry.key.lower().endswith(".json")
    return [Case(Found(id=entry.key, kind="bundle" if is_json else "onnx", key=entry.key, files=(entry,)))]


def _near(source: Source) -> Iterator[Entry]:
    """The files that can belong to a model at the top of a folder, which may be as large as a home."""
    root = source.local_path(REQUEST_FILE)
    if root is None:
        yield from (
            one for one in source.list() if "/" not in one.key or may_hold_parts(one.key.split("/")[0])
        )
        return
    for child in sorted(root.parent.iterdir()):
        if entry := source.stat(child.name):
            yield entry
        elif may_hold_parts(child.name):
            yield from source.list(child.name)


def _choose(location: str, cases: list[Case], entry: Entry | None) -> tuple[list[Case], int]:
    named = (
        [case for case in cases if entry and case.found.key == entry.key and not case.found.archive]
        or [case for case in cases if not is_unread_companion(case)]
        or cases
    )
    require_no_outside_fault(named)
    if len(named) > 1:
        models = some(case.found.id for case in named)
        raise UsageError(
            f"{location} holds {len(named)} models ({models}). Name one, or use `assay nightly`."
        )
    if named[0].found.claim is not Claim.PEER or not named[0].found.samples:
        return named, 0
    peers = [case for case in cases if case.found.claim is Claim.PEER]
    require_no_outside_fault(peers)
    return peers, peers.index(named[0])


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
