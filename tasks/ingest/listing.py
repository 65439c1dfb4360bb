"""Ingest: list the source, and find its models and their samples, inside archives too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

from assay.errors import FileOutageError, InvalidModelError, OutsideFaultError, RunError, UsageError
from assay.formats.neataptic.recognition import Content
from assay.settings import Settings, matches
from assay.storage.backends.base import Entry
from assay.storage.backends.locations import open_backend
from assay.tasks.ingest.discovery import discover, is_companion, json_files
from assay.tasks.ingest.json_contents import content_of
from assay.tasks.records import Case, Found, Job, Spread
from assay.tasks.worker.checkout import is_unverified, reading_source, unpacked
from assay.text import storable, suggestion

# Looking into this many files is quicker than starting a cluster to do it.
_FEW_FILES = 16

_Known = TypeVar("_Known")


@dataclass
class Findings:
    """What files that had to be opened turned out to hold, by `_mark`. It spares the next run the look."""

    contents: dict[str, Content] = field(default_factory=dict)
    archives: dict[str, tuple[list[Case], list[str]]] = field(default_factory=dict)


def ingest(
    job: Job, spread: Spread, listing: Iterable[Entry], findings: Findings | None = None
) -> tuple[list[Case], list[str]]:
    """A case for each model, and warnings that concern no one model. `findings` is brought up to date."""
    entries, findings = list(listing), findings or Findings()

    seen = _recalled(findings.contents, json_files(entries), partial(_look_inside_all, job, spread))
    contents = {file: held for file, held in seen.items() if isinstance(held, Content)}
    unread = {file: fault for file, fault in seen.items() if isinstance(fault, OutsideFaultError)}
    findings.contents = {
        _mark(file): held for file, held in contents.items() if held is not Content.UNREADABLE
    }
    # A file that could not be read keeps its claim on the samples beside it.
    likely = {file: Content.MODEL for file in unread if not is_companion(file.key)}
    discovery = discover(entries, None, contents | likely)
    opened = _recalled(findings.archives, discovery.archives, partial(spread, _open_archive, job))
    archives = {
        file: ([_case_of(file, "archive").ended_by(held)], [])
        if isinstance(held, OutsideFaultError)
        else held
        for file, held in opened.items()
    }
    findings.archives = {
        _mark(file): held
        for file, held in archives.items()
        if all(one.is_lasting for one in held[0] if one.verdict)
    }
    cases, warnings = [Case(found) for found in discovery.models], discovery.warnings
    if unread:
        cases += (_case_of(file, "neataptic") for file in unread if file not in likely)
        faults = {file.key: fault for file, fault in unread.items()}
        cases = [one.ended_by(faults[one.found.key]) if one.found.key in faults else one for one in cases]
        warnings += (str(fault) for file, fault in unread.items() if file not in likely)
    for inner_cases, inner_warnings in archives.values():
        cases += inner_cases
        warnings += inner_warnings
    if not cases:
        raise UsageError(
            f"{job.source.location} holds no model: no .onnx file, NeatapticTS JSON or workload.json, "
            f"even in an archive. {' '.join(warnings[:1])}".rstrip()
        )
    return cases, warnings + idle_patterns(job.settings, [case.found.id for case in cases])


def is_unread_companion(case: Case) -> bool:
    """A JSON file such as tokenizer.json that could not be read. Only a history can show it to be a model."""
    return case.outside_fault and case.found.kind == "neataptic" and is_companion(case.found.key)


def look_inside(job: Job, file: Entry) -> Content | OutsideFaultError:
    try:
        with reading_source(job.source, file.key):
            return content_of(job.source, file)
    except OutsideFaultError as fault:
        return fault


def _look_inside_all(job: Job, spread: Spread, files: list[Entry]) -> list[Content | OutsideFaultError]:
    def look(file: Entry) -> Content | OutsideFaultError:
        try:
            return look_inside(job, file)
        except FileOutageError as error:
            return OutsideFaultError(str(error))

    return spread(look_inside, job, files) if len(files) > _FEW_FILES else list(map(look, files))


def _case_of(file: Entry, kind: Literal["archive", "neataptic"]) -> Case:
    """For a file whose models are not known."""
    return Case(Found(id=storable(file.key), kind=kind, key=file.key))


def _recalled(
    known: Mapping[str, _Known],
    files: list[Entry],
    find: Callable[[list[Entry]], Sequence[_Known | OutsideFaultError]],
) -> dict[Entry, _Known | OutsideFaultError]:
    new = [file for file in files if _mark(file) not in known]
    found = dict(zip(new, find(new), strict=True))
    return {file: found[file] if file in found else known[_mark(file)] for file in files}


def _mark(file: Entry) -> str:
    return ascii((file.key, file.size, file.version))


def _open_archive(job: Job, archive: Entry) -> tuple[list[Case], list[str]] | OutsideFaultError:
    try:
        with unpacked(job, archive) as root:
            folder = open_backend(str(root))
            entries = list(folder.list())
            contents = {entry: content_of(folder, entry) for entry in json_files(entries)}
            discovery = discover(entries, archive, contents)
    except (InvalidModelError, RunError) as error:
        return [
            replace(_case_of(archive, "archive"), unverified=is_unverified(job, [archive])).ended_by(error)
        ], []
    return [Case(found) for found in discovery.models], discovery.warnings


def idle_patterns(settings: Settings, models: list[str]) -> list[str]:
    """Only a warning, since a model that leaves the fleet should not stop the night."""
    return [
        f"The settings for {pattern!r} match no model.{suggestion(pattern, models[:10_000])}"
        for pattern in settings.models
        if not any(matches(pattern, model) for model in models)
    ]
