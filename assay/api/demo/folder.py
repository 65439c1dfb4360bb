"""A clean folder for the demo, got without deleting anything that the demo did not make."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import FileLock

from assay.protocol.hashing import digest_file
from assay.storage.backends.disk import explained

_MADE = ("fleet", "store", "report.html")
_RECORD = ".assay-demo.json"
_LOCK = ".assay-demo.lock"


@contextmanager
def clean_stage(folder: Path) -> Iterator[Path]:
    """`folder`, cleared of an earlier demo. If anything there is new or changed, `folder`/2, and so on."""
    with explained("create the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        stage = next(filter(_is_ours, chain([folder], (folder / str(number) for number in count(2)))))
        stage.mkdir(exist_ok=True)
        for path in (stage / name for name in _MADE):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        try:
            yield stage
        finally:
            (stage / _RECORD).write_text(json.dumps(dict(_contents(stage))))


def _is_ours(stage: Path) -> bool:
    if os.path.lexists(stage) and not stage.is_dir():
        return False
    made = {}
    with suppress(OSError, ValueError, TypeError):
        made = dict(json.loads((stage / _RECORD).read_text()))
    # Names first: a real fleet at this path could take long to hash.
    return all(_name(path, stage) in made for path in _paths(stage)) and all(
        state != "other" and made[name] == state for name, state in _contents(stage)
    )


def _contents(stage: Path) -> Iterator[tuple[str, str]]:
    for path in _paths(stage):
        is_plain = not path.is_symlink() and (path.is_dir() or path.is_file())
        yield (
            _name(path, stage),
            "other" if not is_plain else "folder" if path.is_dir() else digest_file(path),
        )


def _paths(stage: Path) -> Iterator[Path]:
    for top in (stage / name for name in _MADE):
        if os.path.lexists(top):
            yield top
            yield from top.rglob("*")


def _name(path: Path, stage: Path) -> str:
    return path.relative_to(stage).as_posix()
