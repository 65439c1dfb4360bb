"""Recognise a model's own float weights among the elements of an output, however they got there.

Among millions of weights some will equal any given float, so one equal element proves little. A small weight
is recognised by more equal elements than chance explains, and a large one by the start of a row or a column.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from assay.formats.origins.copies import is_round
from assay.formats.safetensors_file import RAW, StoredValue
from assay.formats.values import Array, Value, is_float, tensors_of

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)

_SMALL = 1 << 14
_RUN, _LEAST_DISTINCT = 8, 5
_MOST_LINES = 1 << 18
_CHANCE = 1e-4
_CHUNK = 1 << 18
_MOST_TABLE_BITS = 22
_ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)
# In the bits of a float32, the neighbourhood from which the density of an output's values is taken.
_NEAR = 1 << 20


class Marks:
    def __init__(self, weights: Iterable[StoredValue]) -> None:
        """Each weight is read once, as a stream, and little is kept of a large one."""
        self._small: list[tuple[StoredValue, Array]] = []
        large = []
        for weight in (one for one in weights if one.data_type in FLOATS and one.size):
            if math.prod(weight.shape) <= _SMALL or weight.format != RAW:
                self._small.append((weight, _bits(np.asarray(weight.value()))))
            else:
                large.append(_runs_of(_bits(_elements_at(weight, _line_starts(weight.shape)))))
        self._large_runs = _Runs(large)
        self._any_small = np.sort(
            np.concatenate([np.zeros(0, np.uint32), *(bits for _, bits in self._small)])
        )

    def are_in(self, value: Value) -> bool:
        floats = [_bits(tensor) for tensor in tensors_of(value) if _is_real(tensor.dtype)]
        if not sum(part.size for part in floats):
            return False
        bits = floats[0] if len(floats) == 1 else np.concatenate(floats)
        if self._large_runs.are_in(bits):
            return True
        found = _distinct(bits)
        # Most outputs share no element with a small weight, which spares the rest of the work.
        if not self._any_small.size or not _have_one_in_common(self._any_small, found):
            return False
        return self._small_runs.are_in(bits) or self._small_elements.are_in(found)

    @cached_property
    def _small_runs(self) -> "_Runs":
        long_enough = ((one, bits) for one, bits in self._small if bits.size >= _RUN and one.format == RAW)
        return _Runs([_runs_of(bits[_line_starts(one.shape)]) for one, bits in long_enough])

    @cached_property
    def _small_elements(self) -> "_Elements":
        distinct = ((_distinct(bits), bits.size) for _, bits in self._small)
        # Training leaves no two elements alike, let alone all.
        return _Elements([bits for bits, count in distinct if bits.size > 1 or count == 1])


class _Runs:
    """The hashes of the first elements of rows and columns."""

    def __init__(self, runs: list[Array]) -> None:
        self._runs = np.sort(np.concatenate([np.zeros(0, np.uint64), *runs]))
        self._bits_in_table = min(_MOST_TABLE_BITS, self._runs.size.bit_length() + 6)
        self._table = np.zeros(1 << self._bits_in_table, bool)
        self._table[self._runs >> (64 - self._bits_in_table)] = True

    def are_in(self, bits: Array) -> bool:
        for start in range(0, bits.size - _RUN + 1 if self._runs.size else 0, _CHUNK):
            chunk = bits[start : start + _CHUNK + _RUN - 1]
            hashes = _hashes(chunk)
            places = np.flatnonzero(self._table[hashes >> (64 - self._bits_in_table)])
            places = places[_is_among(hashes[places], self._runs)]
            runs = np.sort(chunk[places[:, None] + np.arange(_RUN)])
            runs = runs[np.count_nonzero(np.diff(runs), axis=1) + 1 >= _LEAST_DISTINCT]
            if not is_round(runs.view(np.float32)).all():
                return True
        return False


class _Elements:
    """The distinct elements of each small weight."""

    def __init__(self, weights: list[Array]) -> None:
        bits = np.concatenate([np.zeros(0, np.uint32), *weights])
        order = np.argsort(bits)
        self._bits = bits[order].astype(np.int64)
        self._owners = np.repeat(np.arange(len(weights)), list(map(len, weights)))[order]

    def are_in(self, distinct: Array) -> bool:
        found = distinct.astype(np.int64)
        hits = np.flatnonzero(_is_among(self._bits, found))
        hits = hits[~is_round(self._bits[hits].astype(np.uint32).view(np.float32))]
        if not hits.size:
            return False
        # Values of a narrow type, or whole numbers, lie on a coarse grid, where they meet more often.
        every = int(np.bitwise_or.reduce(found)) | _NEAR
        step = every & -every
        around = np.searchsorted(found, self._bits + _NEAR) - np.searchsorted(found, self._bits - _NEAR)
        chances = np.where(self._bits % step, 0, np.minimum(around * step / (2 * _NEAR), 1))
        expected = np.bincount(self._owners, chances)
        counts = np.bincount(self._owners[hits])
        # Each weight gets a share of the allowed chance, in proportion to its expected matches.
        return any(
            _log_tail(int(counts[owner]), expected[owner])
            < math.log(_CHANCE * expected[owner] / chances.sum())
            for owner in np.flatnonzero(counts)
        )


def _log_tail(count: int, mean: float) -> float:
    """The logarithm of a bound on the chance of that many events or more, where `mean` are expected."""
    return count * math.log(mean) - math.lgamma(count + 1) if count <= 3 else _chernoff(count, mean)


def _chernoff(count: int, mean: float) -> float:
    return count - mean + count * math.log(mean / count) if count > mean else 0.0


def _is_real(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) and dtype.kind != "c"


def _is_among(wanted: Array, ordered: Array) -> Array:
    among: Array = ordered[np.minimum(np.searchsorted(ordered, wanted), ordered.size - 1)] == wanted
    return among


def _have_one_in_common(*ordered: Array) -> bool:
    return bool(_is_among(*sorted(ordered, key=len)).any())


def _distinct(bits: Array) -> Array:
    ordered = np.sort(bits)
    distinct: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return distinct


def _runs_of(line_starts: Array) -> Array:
    return _hashes(line_starts)[::_RUN]


def _bits(tensor: Array) -> Array:
    if tensor.dtype == np.float32:
        return tensor.ravel().view(np.uint32)
    with np.errstate(all="ignore"):
        return np.ravel(tensor.astype(np.float32, copy=False)).view(np.uint32)


def _hashes(bits: Array) -> Array:
    """Of each run of eight elements. Each step joins two runs of half the length."""
    hashes: Array = bits * _ODD[0]
    for odd, half in zip(_ODD[1:], (1, 2, 4), strict=True):
        hashes = ((hashes[:-half] ^ (hashes[:-half] >> 32)) + hashes[half:]) * odd
    return hashes


def _line_starts(shape: tuple[int, ...]) -> Array:
    """The places of the first eight elements of each row and column, with the weight taken as a matrix."""
    extents = [extent for extent in shape if extent > 1]
    count, run = math.prod(extents), np.arange(_RUN)
    width = extents[-1] if len(extents) > 1 else 256
    width = width if width >= _RUN else max(count // extents[0], _RUN)
    rows = np.arange(0, count - _RUN + 1, width * math.ceil(count / width / _MOST_LINES))
    columns = np.arange(min(width, _MOST_LINES) if len(extents) == 2 and count >= _RUN * width else 0)
    return np.concatenate([rows[:, None] + run, columns[:, None] + width * run]).ravel()


def _elements_at(weight: StoredValue, places: Array) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
    elements, start = np.zeros(places.size, dtype), 0
    for chunk in _arrays(weight.chunks(), dtype):
        within = (places >= start) & (places < start + chunk.size)
        elements[within] = chunk[places[within] - start]
        start += chunk.size
    return elements


def _arrays(chunks: Iterable[bytes], dtype: np.dtype[np.generic]) -> Iterator[Array]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        count = len(data) // dtype.itemsize
        rest = data[count * dtype.itemsize :]
        yield np.frombuffer(data, dtype, count)
