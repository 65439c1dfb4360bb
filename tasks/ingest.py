"""Ingest: list the source, and find its models and their samples, inside archives too."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from assay.errors import InvalidModelError, RunError, UsageError
from assay.formats.neataptic.recognition import Content
from assay.settings import Settings, matches
from assay.storage.backend import Entry, open_backend
from assay.tasks.checkout import is_denied, unpacked
from assay.tasks.discovery import discover, json_files
from assay.tasks.json_contents import content_of, look_inside
from assay.tasks.records import Case, Found, Job, Spread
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

    def look(files: list[Entry]) -> list[Content]:
        return (
            spread(look_inside, job, files)
            if len(files) > _FEW_FILES
            else [look_inside(job, file) for file in files]
        )

    contents = _recalled(findings.contents, json_files(entries), look)
    findings.contents = {
        _mark(file): held for file, held in contents.items() if held is not Content.UNREADABLE
    }
    discovery = discover(entries, None, contents)
    archives = _recalled(findings.archives, discovery.archives, partial(spread, _open_archive, job))
    findings.archives = {
        _mark(file): held
        for file, held in archives.items()
        if all(one.is_lasting for one in held[0] if one.verdict)
    }
    cases, warnings = [Case(found) for found in discovery.models], discovery.warnings
    for inner_cases, inner_warnings in archives.values():
        cases += inner_cases
        warnings += inner_warnings
    if not cases:
        raise UsageError(
            f"{job.source.location} holds no model: no .onnx file, NeatapticTS JSON or workload.json, "
            f"even in an archive. {' '.join(warnings[:1])}".rstrip()
        )
    return cases, warnings + idle_patterns(job.settings, [case.found.id for case in cases])


def _recalled(
    known: Mapping[str, _Known], files: list[Entry], find: Callable[[list[Entry]], list[_Known]]
) -> dict[Entry, _Known]:
    new = [file for file in files if _mark(file) not in known]
    found = dict(zip(new, find(new), strict=True))
    return {file: found[file] if file in found else known[_mark(file)] for file in files}


def _mark(file: Entry) -> str:
    return ascii((file.key, file.size, file.version))


def _open_archive(job: Job, archive: Entry) -> tuple[list[Case], list[str]]:
    try:
        with unpacked(job, archive) as root:
            folder = open_backend(str(root))
            entries = list(folder.list())
            contents = {entry: content_of(folder, entry) for entry in json_files(entries)}
            discovery = discover(entries, archive, contents)
    except (InvalidModelError, RunError) as error:
        found = Found(id=storable(archive.key), kind="archive", key=archive.key)
        return [Case(found, unsettled=is_denied(job, [archive])).ended_by(error)], []
    return [Case(found) for found in discovery.models], discovery.warnings


def idle_patterns(settings: Settings, models: list[str]) -> list[str]:
    """Only a warning, since a model that leaves the fleet should not stop the night."""
    return [
        f"The settings for {pattern!r} match no model.{suggestion(pattern, models[:10_000])}"
        for pattern in settings.models
        if not any(matches(pattern, model) for model in models)
    ]
