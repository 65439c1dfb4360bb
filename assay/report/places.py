"""Where a command finds a run's store, its source and each of its models, from any folder."""

import re
from collections import Counter

from assay.formats.archives import is_archive
from assay.report.records import Report
from assay.report.shell import command_line

# A run stores the bytes of a path that are not UTF-8 like this, and no file has that name.
_UNDECODABLE = re.compile(r"\\udc[89a-f][0-9a-f]")


def store_of(report: Report) -> str | None:
    return report.store if _is_absolute(report.store) else None


class Places:
    """What cannot be named is None."""

    def __init__(self, report: Report) -> None:
        self.store, manifest = store_of(report), report.upload_manifest
        self.source = report.source if manifest or _is_absolute(report.source) else None
        self.download: str | None = None
        """For an upload, the command that has to restore its files first."""
        self._root = None if manifest or not self.source else self.source.rstrip("/")
        if manifest and self.store:
            self._root = f"upload-{manifest.partition(':')[2][:12]}"
            self.download = command_line(
                "assay", "download", manifest, "--store", self.store, "--out", self._root
            )
        self._has_every_model = not (report.gate and report.gate.only)
        self._models_by_archive = Counter(_archive_of(one.model) for one in report.models)

    def of_file(self, name: str) -> str | None:
        """`name` is from the fleet's root."""
        is_named = self._root is not None and not (_archive_of(name) or _UNDECODABLE.search(name))
        return f"{self._root}/{name}" if is_named else None

    def of_model(self, model: str) -> str | None:
        """An archive stands for a model only if it holds no other."""
        archive = _archive_of(model)
        is_alone = self._has_every_model and self._models_by_archive[archive] == 1
        return self.of_file(archive if archive and is_alone else model)


def _is_absolute(location: str) -> bool:
    return location.startswith(("/", "s3://")) and not _UNDECODABLE.search(location)


def _archive_of(name: str) -> str | None:
    """The outermost that holds it."""
    folders = name.split("/")[:-1]
    return next(("/".join(folders[: at + 1]) for at, one in enumerate(folders) if is_archive(one)), None)
