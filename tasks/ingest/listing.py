"""Ingest: list the source, and find its models and their samples, inside archives too."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

from assay.errors import (
    AssayError,
    FileOutageError,
    InvalidModelError,
    OutsideFaultError,
    RunError,
    UsageError,
)
from assay.formats.neataptic.recognition import Content
from assay.outside_faults import as_outside_fault
from assay.settings import Settings, matches
from assay.storage.backends.base import Entry
from assay.storage.backends.locations import open_backend
from assay.tasks.ingest.discovery import content_of, discover, is_companion, json_files
from assay.tasks.records import FleetModel, Job, Problem
from assay.tasks.spread import Spread, Work
from assay.tasks.worker.checkout import reading_source, unpacked
from assay.tasks.worker.workspace import workspace_of
from assay.text import storable, suggestion

# Looking into this many files is quicker than starting a cluster to do it.
_FEW_FILES = 16

_Known = TypeVar("_Known")
_Reader = Callable[[Job, Entry], _Known]


@dataclass
class Findings:
    """What files that had to be opened turned out to hold, by `_mark`. It spares the next run the look."""

    contents: dict[str, Content] = field(default_factory=dict)
    archives: dict[str, tuple[list[FleetModel], list[str]]] = field(default_factory=dict)


def ingest(
    job: Job, spread: Spread, listing: Iterable[Entry], findings: Findings | None = None
) -> tuple[list[FleetModel], list[str]]:
    """The models, and warnings that concern no one model. `findings` is brought up to date."""
    entries, findings = list(listing), findings or Findings()

    seen = _recalled(job, spread, look_inside, json_files(entries), findings.contents, here=_FEW_FILES)
    contents = {file: held for file, held in seen.items() if isinstance(held, Content)}
    unread = {file: problem for file, problem in seen.items() if isinstance(problem, Problem)}
    findings.contents = {
        _mark(file): held for file, held in contents.items() if held is not Content.UNREADABLE
    }
    # A file that could not be read keeps its claim on the samples beside it.
    likely = {file: Content.MODEL for file in unread if not is_companion(file.key)}
    discovery = discover(entries, None, contents | likely)
    archives = {
        file: ([_unopened(file, "archive", held)], []) if isinstance(held, Problem) else held
        for file, held in _recalled(job, spread, _open_archive, discovery.archives, findings.archives).items()
    }
    findings.archives = {
        _mark(file): held
        for file, held in archives.items()
        if not any(model.problem and model.problem.is_transient for model in held[0])
    }
    problems = {file.key: problem for file, problem in unread.items()}
    companions = {file: problem for file, problem in unread.items() if file not in likely}
    models = [
        replace(one, problem=problems[one.key]) if one.key in problems else one for one in discovery.models
    ]
    models += (_unopened(file, "neataptic", problem) for file, problem in companions.items())
    warnings = discovery.warnings + [problem.verdict.message for problem in companions.values()]
    for inner_models, inner_warnings in archives.values():
        models += inner_models
        warnings += inner_warnings
    if not models:
        raise UsageError(
            f"{job.source.location} holds no model: no .onnx or .ort file, NeatapticTS JSON or "
            f"workload.json, even in an archive. {' '.join(warnings[:1])}".rstrip()
        )
    return models, warnings + idle_patterns(job.settings, [model.id for model in models])


def is_unread_companion(model: FleetModel) -> bool:
    """A JSON file such as tokenizer.json that could not be read. Only a history can show it to be a model."""
    return model.problem is not None and model.kind == "neataptic" and is_companion(model.key)


def look_inside(job: Job, file: Entry) -> Content:
    with reading_source(job, file.key):
        return content_of(job.source, file)


def _recalled(
    job: Job,
    spread: Spread,
    read: _Reader[_Known],
    files: list[Entry],
    known: Mapping[str, _Known],
    here: int = 0,
) -> dict[Entry, _Known | Problem]:
    """What each file holds. Those not `known` are read on the cluster, unless there are at most `here`."""
    new = [file for file in files if _mark(file) not in known]
    if len(new) <= here:
        found: Iterable[_Known | AssayError] = _read_batch(read, job, new, is_last_try=True)
    else:
        found = spread(
            partial(_read_batch, read), job, [Work(file.key, file, file.size) for file in new]
        ).values()
    held: dict[Entry, _Known | Problem] = {}
    for file, result in zip(new, found, strict=True):
        if isinstance(result, RunError):  # Workers keep dying on it.
            raise UsageError(f"{file.key} cannot be read: {result}")
        held[file] = Problem.of(result) if isinstance(result, AssayError) else result
    return {file: held[file] if file in held else known[_mark(file)] for file in files}


def _read_batch(
    read: _Reader[_Known], job: Job, files: list[Entry], _needed: object = (), *, is_last_try: bool = False
) -> list[_Known | OutsideFaultError]:
    """The cluster tries a file again after an outage."""
    results: list[_Known | OutsideFaultError] = []
    for file in files:
        try:
            results.append(read(job, file))
        except (AssayError, OSError) as error:
            is_given_up = is_last_try and isinstance(error, FileOutageError)
            results.append(OutsideFaultError(str(error)) if is_given_up else as_outside_fault(error))
    return results


def _unopened(file: Entry, kind: Literal["archive", "neataptic"], problem: Problem) -> FleetModel:
    """For a file whose models are not known."""
    return FleetModel(id=storable(file.key), kind=kind, key=file.key, problem=problem)


def _mark(file: Entry) -> str:
    return ascii((file.key, file.size, file.version))


def _open_archive(job: Job, archive: Entry) -> tuple[list[FleetModel], list[str]]:
    try:
        with unpacked(job, archive) as root:
            folder = open_backend(str(root))
            entries = list(folder.list())
            contents = {entry: content_of(folder, entry) for entry in json_files(entries)}
            discovery = discover(entries, archive, contents)
    except (InvalidModelError, RunError) as error:
        problem = Problem.of(error)
        if archive.key in workspace_of(job.run_id).unverified:  # The download may be what is damaged.
            problem = replace(problem, is_transient=True)
        return [_unopened(archive, "archive", problem)], []
    return discovery.models, discovery.warnings


def idle_patterns(settings: Settings, models: list[str]) -> list[str]:
    """Only a warning, since a model that leaves the fleet should not stop the night."""
    return [
        f"The settings for {pattern!r} match no model.{suggestion(pattern, models[:10_000])}"
        for pattern in settings.models
        if not any(matches(pattern, model) for model in models)
    ]
