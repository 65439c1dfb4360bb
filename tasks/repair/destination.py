"""Where a repaired model goes. It replaces no input, and appears whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from assay.errors import UsageError
from assay.fidelity.repair.rows import Rows
from assay.storage.backends.disk import explained, replacing, temporary_path
from assay.tasks.worker.local_model import LocalModel


def require_writable(out: str) -> Path:
    """Said before the search, which can be long."""
    if "://" in out or out.lower().startswith("s3:") or not out.strip():
        raise UsageError(
            f"--out must be a file on this machine, not {out!r}. `assay upload` can then store it."
        )
    path = Path(out).absolute()
    if path.suffix.lower() == ".ort":
        raise UsageError(f"ONNX Runtime would not read {out} as an ONNX file. End the name with .onnx.")
    with explained("write", path):
        if ".." in path.parts:  # After a folder that is yet to be made, it would hide which file is meant.
            path = Path(os.path.realpath(path.parent), path.name)
        if out.rpartition("/")[2] in ("", ".", "..") or (path.exists() and not path.is_file()):
            raise UsageError(f"{out} is a folder or a device. Name the file to write, such as repaired.onnx.")
        nearest = next(folder for folder in path.parents if folder.exists())
        with temporary_path(nearest) as trial:
            trial.touch()
    return path


def require_apart(out: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        with suppress(OSError):
            if out.samefile(path):
                raise UsageError(f"--out names {path}, which the repair reads. Choose another file.")


def files_of(local: LocalModel, data_files: Iterable[str]) -> Iterator[Path]:
    """Those on this machine: the model, its archive, its external data, its samples and its data sets."""
    model = local.model
    entries = [*model.files, *model.candidates, *(one.entry for one in model.data_sets), model.archive]
    yield from (path for one in entries if one and (path := local.job.source.local_path(one.key)))
    yield from (local.onnx.path.parent / location for location in data_files)


def files_for(rows: Rows) -> Iterator[Path]:
    """The data set, and the file of the user's own metric."""
    yield rows.data.path
    if (place := (rows.plan.function or "").rpartition(":")[0]).endswith(".py"):
        yield Path(place)


def name_for(out: Path) -> str:
    """What to call the model while it is made. Its external data, if it needs any, gets `.data` after that.

    Data that is already there may belong to another model, or to the one that `out` holds until the end.
    """
    names = (f"{out.name}.{number}" if number else out.name for number in count())
    return next(name for name in names if not os.path.lexists(out.with_name(f"{name}.data")))


def deliver(model: Path, out: Path) -> None:
    """The data goes first, so the model never appears without it."""
    data = model.with_name(f"{model.name}.data")
    if has_data := data.exists():
        _copy(data, out.with_name(data.name))
    try:
        _copy(model, out)
    except BaseException:
        if has_data:
            out.with_name(data.name).unlink(missing_ok=True)
        raise


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as content, replacing(target) as file:
        shutil.copyfileobj(content, file)
