"""The files that a report is written to."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from assay.errors import UsageError
from assay.flows.prefect.tracking import Track
from assay.report.junit import render_junit
from assay.report.markdown import render_markdown
from assay.report.records import Report
from assay.storage.backends.disk import explained, replacing
from assay.text import storable

PathLike = str | os.PathLike[str]


def paths_of(**forms: PathLike | None) -> dict[str, Path]:
    """By form, those that are named."""
    paths = {form: Path(path) for form, path in forms.items() if path is not None}
    if len({path.absolute() for path in paths.values()}) < len(paths):
        raise UsageError("Two forms of the report have the same path. Give each its own.")
    return paths


def as_written(paths: Mapping[str, Path]) -> dict[str, str]:
    return {form: storable(str(path.absolute())) for form, path in paths.items()}


def write_forms(
    report: Report, paths: Mapping[str, Path], render_page: Callable[[Report], str], track: Track
) -> None:
    renderers = {"html": render_page, "markdown": render_markdown, "junit": render_junit}
    for form, path in paths.items():
        track(form, partial(_write, path, renderers[form], report))


def _write(path: Path, render: Callable[[Report], str], report: Report) -> None:
    """A plain file appears whole. A link, a pipe or a device such as /dev/stdout must not be replaced."""
    data = render(report).encode()
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with explained("write", path), path.open("wb") as stream:
            stream.write(data)
    else:
        with replacing(path) as file:
            file.write(data)
