"""From the rows of a data set to batches that a model takes, and from its outputs back to rows."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from assay.errors import InvalidModelError, RunError
from assay.formats.data_sets.rows import Chunk, Column
from assay.formats.values import Array, Example, Outputs, describe_type, describe_value, is_float
from assay.runtime.models.onnx import OnnxFile

MASKS = ("attention_mask", "input_mask")

_MOST_ROWS, _MOST_NUMBERS, _MOST_TOKENS = 512, 2**19, 2**11


@dataclass(frozen=True)
class Batch:
    """Rows whose inputs have one shape."""

    rows: Array
    """Their numbers in the file."""
    columns: Mapping[str, Column]

    def part(self, places: Array | slice) -> "Batch":
        return Batch(self.rows[places], {name: _taken(one, places) for name, one in self.columns.items()})


def alike_rows(chunk: Chunk, inputs: Collection[str]) -> Iterator[Batch]:
    """Ragged rows are grouped by shape and not padded, so a model that leaks its padding is not misjudged."""
    whole = Batch(np.arange(chunk.first, chunk.first + chunk.count), chunk.columns)
    if not (ragged := [one for name in inputs if isinstance(one := chunk.columns[name], list)]):
        yield whole
        return
    groups = defaultdict[object, list[int]](list)
    for place in range(chunk.count):
        groups[tuple(column[place].shape for column in ragged)].append(place)
    yield from (whole.part(np.array(places)) for places in groups.values())


def has_default(port: str) -> bool:
    """Whether a data set may leave that input out."""
    return port in (*MASKS, "token_type_ids", "position_ids", "use_cache_branch") or port.startswith("past")


class Feeder:
    def __init__(self, model: OnnxFile, columns: Mapping[str, str], file: str) -> None:
        """`columns` has the column for each of the model's inputs that has one."""
        self._model, self._columns, self._file = model, columns, file
        self._ports = {port.name: port for port in model.structure.required_inputs}
        self._types = model.input_types()
        self._dims = {name: _dims_of(port) for name, port in self._ports.items()}

    def suitable_rows(self, batch: Batch) -> int:
        """How many rows like these to run at once."""
        if fixed := self.fixed_rows(batch):
            return fixed
        sizes = [
            (np.size(batch.columns[column][0]), self._types[port]) for port, column in self._columns.items()
        ]
        fitting = (
            (_MOST_NUMBERS if dtype and is_float(dtype) else _MOST_TOKENS) // max(1, size)
            for size, dtype in sizes
        )
        return max(1, min(_MOST_ROWS, *fitting))

    def example(self, batch: Batch) -> Example:
        """Of at most `suitable_rows`. A fixed batch is filled up with its last row."""
        count = self.fixed_rows(batch) or len(batch.rows)
        if count > len(batch.rows):
            batch = batch.part(np.minimum(np.arange(count), len(batch.rows) - 1))
        inputs = {port: self._input(port, column, batch) for port, column in self._columns.items()}
        lead = max(self._columns, key=lambda port: inputs[port].dtype.kind == "i" and inputs[port].ndim == 2)
        length = np.shape(batch.columns[self._columns[lead]][0])[-1:] or (1,)
        inputs |= {
            port: self._default(port, inputs[lead], *length) for port in self._ports if port not in inputs
        }
        return Example(self._file, inputs, private=True)

    def run(self, batch: Batch) -> tuple[dict[str, Array], Array | None]:
        """The outputs that have a row for each of the batch, and the mask of real positions, if any."""
        size = self.fixed_rows(batch) or len(batch.rows)
        parts = [self._run(batch.part(slice(at, at + size))) for at in range(0, len(batch.rows), size)]
        masks = [mask for _, mask in parts if mask is not None]
        if len(parts) == 1:
            return parts[0]
        outputs = {name: np.concatenate([one[name] for one, _ in parts]) for name in parts[0][0]}
        return outputs, np.concatenate(masks) if masks else None

    def _run(self, batch: Batch) -> tuple[dict[str, Array], Array | None]:
        example, count = self.example(batch), len(batch.rows)
        try:
            outputs = self._model.draw(example)
        except RunError as error:
            rows = f"row {batch.rows[0]:,}" + f" and {count - 1:,} more" * (count > 1)
            raise RunError(f"{self._file}: on {rows}, {error}") from None
        size = self.fixed_rows(batch) or count
        mask = next((np.asarray(example.inputs[name]) for name in MASKS if name in example.inputs), None)
        is_usable = mask is not None and mask.ndim == 2 and len(mask) == size
        return _by_row(outputs, size, count), np.asarray(mask)[:count] != 0 if is_usable else None

    def fixed_rows(self, batch: Batch) -> int | None:
        """A row that is a whole value for its input has no axis to be stacked along."""
        for port, column in self._columns.items():
            if self._is_whole(port, np.shape(batch.columns[column][0])):
                return 1
            if dims := self._dims[port]:
                return dims[0] if dims[0] else self._fixed_elsewhere()
        return None

    def _fixed_elsewhere(self) -> int | None:
        fixed = (dims[0] if dims else 1 for port in self._columns if (dims := self._dims[port]) is not None)
        return next(filter(None, fixed), None)

    def _is_whole(self, port: str, shape: tuple[int, ...]) -> bool:
        dims = self._dims[port]
        return dims is not None and len(dims) == len(shape) and dims != [None] and _fits(shape, dims)

    def _input(self, port: str, column: str, batch: Batch) -> Array:
        values, dims = np.asarray(batch.columns[column]), self._dims[port]
        values = self._cast(port, column, values, batch)
        if self._is_whole(port, values.shape[1:]):
            return np.asarray(values[0])
        if dims is None or _fits(values.shape, dims):
            return values
        fixed = [one for one in dims[1:] if one]
        if dims and len(fixed) == len(dims) - 1 and values.ndim <= 2 and values[0].size == math.prod(fixed):
            return values.reshape(len(values), *fixed)
        has_mask = any(name in self._ports for name in MASKS)
        if has_mask and values.ndim == len(dims) == 2 and values.shape[1] < (dims[1] or 0):
            return np.pad(values, [(0, 0), (0, (dims[1] or 0) - values.shape[1])])
        raise self._misfit(port, column, batch.rows[0], f"is {describe_value(np.asarray(values[0]))}")

    def _cast(self, port: str, column: str, values: Array, batch: Batch) -> Array:
        dtype = self._types[port]
        if dtype is None:
            raise self._misfit(port, column, batch.rows[0], "is a tensor")
        if values.dtype.kind == "O" or dtype.kind == "O":
            flat, wanted = values.reshape(len(values), -1), str if dtype.kind == "O" else int | float
            for row in (
                row for row in range(len(flat)) if not all(isinstance(one, wanted) for one in flat[row])
            ):
                raise self._misfit(port, column, batch.rows[row], "is missing, or of another type")
        with np.errstate(all="ignore"):
            cast = values.astype(dtype, copy=False)
        if cast is not values and dtype.kind in "biu" and (lost := np.argwhere(cast != values)).size:
            raise self._misfit(port, column, batch.rows[lost[0, 0]], "has a number that the type cannot hold")
        return cast

    def _misfit(self, port: str, column: str, row: int, what: str) -> InvalidModelError:
        declared = describe_type(self._ports[port].type)
        return InvalidModelError(
            f"{self._file}: in the column {column!r}, row {row:,} {what}, which does not fit the input "
            f"{port!r}, {declared}."
        )

    def _default(self, port: str, lead: Array, length: int) -> Array:
        """A cache is empty, and every position that the row has is real."""
        dtype, dims = self._types[port], self._dims[port] or []
        if port.startswith("past") or port == "use_cache_branch":
            shape = [one or (0 if axis else len(lead)) for axis, one in enumerate(dims)]
            return np.zeros(shape, dtype)
        places = np.broadcast_to(np.arange(lead.shape[-1]), lead.shape)
        return (places < length if port in MASKS else places * (port == "position_ids")).astype(dtype)


def _taken(column: Column, places: Array | slice) -> Column:
    if isinstance(column, list) and not isinstance(places, slice):
        return [column[place] for place in places]
    return column[places]


def _dims_of(port: onnx.ValueInfoProto) -> list[int | None] | None:
    kind: Any = port.type.tensor_type
    return (
        [one.dim_value if one.dim_value > 0 else None for one in kind.shape.dim]
        if kind.HasField("shape")
        else None
    )


def _fits(shape: tuple[int, ...], dims: list[int | None]) -> bool:
    return len(shape) == len(dims) and all(
        one in (None, extent) for extent, one in zip(shape, dims, strict=True)
    )


def _by_row(outputs: Outputs, size: int, count: int) -> dict[str, Array]:
    """`size` rows were run, of which the first `count` are real. Of one row, any tensor is that row's."""
    tensors = {name: one for name, one in outputs.items() if isinstance(one, np.ndarray)}
    rows = {name: one[:count] for name, one in tensors.items() if one.shape[:1] == (size,)}
    return {name: rows.get(name, one[None]) for name, one in tensors.items() if name in rows or size == 1}
