"""Ingest: list the source, and find its models and their samples, inside archives too."""

from collections.abc import Iterable

from assay.errors import InvalidModelError, RunError, UsageError
from assay.settings import Settings, matches
from assay.storage.backend import Entry, open_backend
from assay.tasks.checkout import unpacked
from assay.tasks.discovery import discover, json_files
from assay.tasks.json_contents import content_of, look_inside
from assay.tasks.records import Case, Found, Job, Spread
from assay.text import storable, suggestion


def ingest(job: Job, spread: Spread, listing: Iterable[Entry]) -> tuple[list[Case], list[str]]:
    """A case for each model, and warnings that concern no one model."""
    entries = list(listing)
    unknown = json_files(entries)
    discovery = discover(entries, None, dict(zip(unknown, spread(look_inside, job, unknown), strict=True)))
    cases, warnings = [Case(found) for found in discovery.models], discovery.warnings
    for inner_cases, inner_warnings in spread(_open_archive, job, discovery.archives):
        cases += inner_cases
        warnings += inner_warnings
    if not cases:
        raise UsageError(
            f"{job.source.location} holds no model: no .onnx file, NeatapticTS JSON or workload.json, "
            f"even in an archive. {' '.join(warnings[:1])}".rstrip()
        )
    return cases, warnings + idle_patterns(job.settings, [case.found.id for case in cases])


def _open_archive(job: Job, archive: Entry) -> tuple[list[Case], list[str]]:
    try:
        with unpacked(job, archive) as root:
            folder = open_backend(str(root))
            entries = list(folder.list())
            contents = {entry: content_of(folder, entry) for entry in json_files(entries)}
            discovery = discover(entries, archive, contents)
    except (InvalidModelError, RunError) as error:
        return [Case(Found(id=storable(archive.key), kind="archive", key=archive.key)).ended_by(error)], []
    return [Case(found) for found in discovery.models], discovery.warnings


def idle_patterns(settings: Settings, models: list[str]) -> list[str]:
    """Only a warning, since a model that leaves the fleet should not stop the night."""
    return [
        f"The settings for {pattern!r} match no model.{suggestion(pattern, models[:10_000])}"
        for pattern in settings.models
        if not any(matches(pattern, model) for model in models)
    ]
