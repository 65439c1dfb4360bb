"""What the readers of npz and Parquet have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from assay.formats.values import Array

Kind = Literal["category", "number", "array", "other"]
"""What a column holds in each row. A category is one integer, boolean or string."""

Column = Array | list[Array]
"""With the rows first. It is a list where they differ in shape."""


@dataclass(frozen=True)
class Layout:
    rows: int
    columns: Mapping[str, Kind]


@dataclass(frozen=True)
class Chunk:
    first: int
    """The number of its first row in the file, from 0."""
    count: int
    columns: Mapping[str, Column]
