"""A data set in either format, and which files are one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO

from assay.formats.data_sets import npz
from assay.formats.data_sets.rows import Chunk, Layout
from assay.formats.samples.matching import reading
from assay.formats.samples.names import PARQUET, suffix_of
from assay.formats.tensor_files import npz_sizes

LABELS = "labels"


@dataclass(frozen=True)
class DataFile:
    name: str
    path: Path

    def layout(self) -> Layout:
        with reading(self.name), self.path.open("rb") as file:
            layout: Layout = _reader(self.name).layout_of(file)
            return layout

    def chunks(self, columns: Collection[str], rows: range, size: int) -> Iterator[Chunk]:
        """Each has at most `size` rows."""
        with reading(self.name), self.path.open("rb") as file:
            yield from _reader(self.name).chunks_of(file, columns, rows, size)


def column_names(name: str, file: IO[bytes]) -> set[str]:
    """Only the list at the end of the file is read."""
    with reading(name):
        return set(_reader(name).layout_of(file).columns if is_parquet(name) else npz_sizes(file))


def is_parquet(name: str) -> bool:
    return suffix_of(name) in PARQUET


def _reader(name: str) -> ModuleType:
    if not is_parquet(name):
        return npz
    from assay.formats.data_sets import parquet  # Importing pyarrow takes a while.

    return parquet
