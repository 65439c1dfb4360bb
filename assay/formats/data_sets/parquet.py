"""The columns of a Parquet file as arrays. Lists, nested or ragged, become their axes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.errors import InvalidModelError
from assay.formats.data_sets.rows import Chunk, Column, Kind, Layout
from assay.formats.values import Array
from assay.outside_faults import raise_if_machine_fault

# Without a buffer, pyarrow reads a column's whole row group at once.
_BUFFER_BYTES = 2**20
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def layout_of(file: IO[bytes]) -> Layout:
    with _opened(file) as table:
        # pandas adds its index under such a name.
        fields = (one for one in table.schema_arrow if not one.name.startswith("__index_level_"))
        return Layout(table.metadata.num_rows, {one.name: _kind_of(one.type) for one in fields})


def chunks_of(file: IO[bytes], names: Collection[str], rows: range, size: int) -> Iterator[Chunk]:
    with _opened(file) as table:
        counts = [table.metadata.row_group(number).num_rows for number in range(table.num_row_groups)]
        starts = [0, *accumulate(counts)]
        groups = [
            one for one in range(len(counts)) if starts[one] < rows.stop and starts[one + 1] > rows.start
        ]
        place = starts[groups[0]] if groups else 0
        for batch in table.iter_batches(size, groups, list(names), use_threads=False):
            first, last = max(place, rows.start), min(place + len(batch), rows.stop)
            if first < last:
                part = batch.slice(first - place, last - first)
                yield Chunk(first, len(part), {name: _column(part[name], name, first) for name in names})
            if (place := place + len(batch)) >= rows.stop:
                return


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    try:
        yield pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise_if_machine_fault(error)
        raise InvalidModelError("It is truncated, corrupt, or not a Parquet file. Write it again.") from None


def _kind_of(kind: Any) -> Kind:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if isinstance(kind, _LISTS):
        return "other" if _kind_of(kind.value_type) == "other" else "array"
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_string, pa.types.is_large_string)
    return (
        "category"
        if any(test(kind) for test in tests)
        else "number"
        if pa.types.is_floating(kind)
        else "other"
    )


def _column(array: Any, name: str, first: int) -> Column:
    """A missing string or record is None. A missing number would pass for NaN, so it is refused."""
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        return np.asarray(array.to_numpy_ndarray())
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if _kind_of(array.type) != "array":
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        is_plain = _kind_of(array.type) != "other" and not array.null_count
        return array.to_numpy(zero_copy_only=False) if is_plain else np.fromiter(array.to_pylist(), object)
    if (whole := _regular(array)) is not None:
        return whole
    rows = [_regular(array.slice(row, 1)) for row in range(len(array))]
    for row in (row for row, one in enumerate(rows) if one is None):
        raise InvalidModelError(
            f"In the column {name!r}, row {first + row:,} has a missing value, or lists of unequal length."
        )
    return [one[0] for one in rows if one is not None]


def _regular(array: Any) -> Array | None:
    """None unless its lists are whole, and have one length at each depth."""
    shape = [len(array)]
    while isinstance(array.type, _LISTS) and not array.null_count:
        lengths = np.unique(array.value_lengths().to_numpy())
        if len(lengths) > 1:
            return None
        shape.append(int(lengths.sum()))
        array = array.flatten()
    return None if array.null_count else np.asarray(array.to_numpy(zero_copy_only=False).reshape(shape))
