"""A model as an ONNX file with its samples beside it. For NeatapticTS, that is a repaired copy.

The copy holds private weights, so it stays in the worker's own scratch folder.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from assay.errors import RunError
from assay.formats.neataptic.importer import read_neataptic
from assay.runtime.sandbox.parent import SandboxError
from assay.storage.backends.base import path_under
from assay.tasks.records import Found, Job
from assay.tasks.worker.checkout import checkout
from assay.tasks.worker.workspace import workspace_of

_MODEL, _REPAIRS = "repaired.onnx", "repairs"


@contextmanager
def onnx_checkout(job: Job, found: Found) -> Iterator[Path]:
    with checkout(job, found) as path:
        if found.kind != "neataptic":
            yield path
            return
        fill = partial(_fill, job, found, path)
        with workspace_of(job.run_id).folder(("onnx", found.id), fill, job.settings.cache_size) as folder:
            yield folder / _MODEL


def repair_warnings(found: Found, onnx_path: Path) -> tuple[str, ...]:
    """One line for all the repairs, so that they do not crowd out a fleet's other warnings."""
    if found.kind != "neataptic":
        return ()
    repairs = json.loads(onnx_path.with_name(_REPAIRS).read_text())
    return (f"Repaired for ONNX: {'; '.join(repairs)}.",)


def _fill(job: Job, found: Found, source: Path, folder: Path) -> None:
    # The links are made anew, because a download may have been dropped and fetched to another place.
    for entry in found.files[1:]:
        name = entry.key.removeprefix(found.folder)
        link = path_under(folder, name)
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        if (source.parent / name).exists():
            link.symlink_to(source.parent / name)
    if not (folder / _REPAIRS).exists():
        own_work = workspace_of(job.run_id).own_work
        try:
            repairs = own_work(job.settings.for_model(found.id), _repair, source, folder / _MODEL)
        except SandboxError as fault:
            raise RunError(f"Reading the model {fault}.") from None
        (folder / _REPAIRS).write_text(json.dumps(repairs))


def _repair(source: Path, target: Path) -> tuple[str, ...]:
    repaired = read_neataptic(source)
    target.write_bytes(repaired.data())
    return repaired.repairs
