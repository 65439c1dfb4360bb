"""The arrays of an npz file as columns, with the rows along the first axis."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from assay.errors import InvalidModelError
from assay.formats.data_sets.rows import Chunk, Kind, Layout
from assay.formats.tensor_files import NpyHeader, as_native, members_of, read_npy_header
from assay.formats.values import Array


def layout_of(file: IO[bytes]) -> Layout:
    headers = {}
    with members_of(file) as (archive, members):
        for name, member in members.items():
            with archive.open(member) as content:
                headers[name] = read_npy_header(content)
    lengths = {name: one.shape[0] if one.shape else 1 for name, one in headers.items()}
    rows = next((length for length, _ in Counter(lengths.values()).most_common(1)), 0)
    for name, length in lengths.items():
        if headers[name].dtype.hasobject:
            raise InvalidModelError(
                f"The column {name!r} is pickled, which is refused. Save ragged rows as Parquet, and "
                "strings with dtype=str."
            )
        if length != rows:
            usual = next(other for other in lengths if lengths[other] == rows)
            raise InvalidModelError(
                f"The column {name!r} has {length:,} rows and {usual!r} has {rows:,}, so row "
                f"{min(length, rows):,} is not whole. Give every column the same length."
            )
    return Layout(rows, {name: _kind_of(one) for name, one in headers.items()})


def chunks_of(file: IO[bytes], names: Collection[str], rows: range, size: int) -> Iterator[Chunk]:
    with members_of(file) as (archive, members), ExitStack() as stack:
        columns = {
            name: _pieces(stack.enter_context(archive.open(members[name])), rows, size) for name in names
        }
        for first in rows[::size]:
            yield Chunk(
                first, min(size, rows.stop - first), {name: next(one) for name, one in columns.items()}
            )


def _pieces(content: IO[bytes], rows: range, size: int) -> Iterator[Array]:
    shape, is_fortran, dtype = read_npy_header(content)
    if is_fortran:  # No row lies in one piece, so this column is held whole.
        whole = np.frombuffer(content.read(), dtype).reshape(shape, order="F")
        yield from (as_native(whole[first : min(first + size, rows.stop)]) for first in rows[::size])
        return
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    content.seek(content.tell() + rows.start * row_bytes)
    for first in rows[::size]:
        count = min(size, rows.stop - first)
        yield as_native(np.frombuffer(content.read(count * row_bytes), dtype).reshape(count, *shape[1:]))


def _kind_of(header: NpyHeader) -> Kind:
    if math.prod(header.shape[1:]) != 1:
        return "array"
    return "category" if header.dtype.kind in "biuUS" else "number" if header.dtype.kind == "f" else "other"
