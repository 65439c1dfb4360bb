"""Recognise a model's own float weights among the elements of an output, however they got there.

Among millions of weights some will equal any given float, so one equal element proves little. A small weight
is recognised by more equal elements than chance explains, and a large one by the start of a row or a column.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto

from assay.formats.origins.copies import is_round
from assay.formats.safetensors_file import RAW, StoredValue
from assay.formats.values import Array, Value, tensors_of

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)

_SMALL = 1 << 14
_RUN, _LEAST_DISTINCT = 8, 5
_MOST_LINES = 1 << 18
_CHANCE = 1e-4
_CHUNK = 1 << 18
_TABLE_BITS = 22
_ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)
# In the bits of a float32, the neighbourhood from which the density of an output's values is taken.
_NEAR = 1 << 20


class Marks:
    def __init__(self, weights: Iterable[StoredValue]) -> None:
        """Each weight is read once, as a stream, and little is kept of a large one."""
        small, runs = [], [np.zeros(0, np.uint64)]
        for weight in (one for one in weights if one.data_type in FLOATS and one.size):
            count = math.prod(weight.shape)
            if count <= _SMALL or weight.format != RAW:
                distinct = np.unique(_bits(np.asarray(weight.value())))
                # Training leaves no two elements alike, let alone all.
                small += [distinct] if distinct.size > 1 or count == 1 else []
            if count >= _RUN and weight.format == RAW:
                runs.append(_hashes(_bits(_elements_at(weight, _line_starts(weight.shape))))[::_RUN])
        bits = np.concatenate([np.zeros(0, np.uint32), *small])
        order = np.argsort(bits)
        self._bits = bits[order].astype(np.int64)
        self._owners = np.repeat(np.arange(len(small)), list(map(len, small)))[order]
        self._runs = np.sort(np.concatenate(runs))
        self._table = np.zeros(1 << _TABLE_BITS, bool)
        self._table[self._runs >> (64 - _TABLE_BITS)] = True

    def are_in(self, value: Value) -> bool:
        floats = [_bits(tensor) for tensor in tensors_of(value) if "float" in tensor.dtype.name]
        if not floats or not (self._bits.size or self._runs.size):
            return False
        bits = floats[0] if len(floats) == 1 else np.concatenate(floats)
        return bool(bits.size) and (self._has_run(bits) or self._has_elements(bits))

    def _has_run(self, bits: Array) -> bool:
        for start in range(0, bits.size - _RUN + 1 if self._runs.size else 0, _CHUNK):
            chunk = bits[start : start + _CHUNK + _RUN - 1]
            hashes = _hashes(chunk)
            places = np.flatnonzero(self._table[hashes >> (64 - _TABLE_BITS)])
            places = places[_is_among(hashes[places], self._runs)]
            runs = np.sort(chunk[places[:, None] + np.arange(_RUN)])
            runs = runs[np.count_nonzero(np.diff(runs), axis=1) + 1 >= _LEAST_DISTINCT]
            if not is_round(runs.view(np.float32)).all():
                return True
        return False

    def _has_elements(self, bits: Array) -> bool:
        found = np.sort(bits)
        found = found[np.append(True, found[1:] != found[:-1])].astype(np.int64)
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


def _is_among(wanted: Array, ordered: Array) -> Array:
    among: Array = ordered[np.minimum(np.searchsorted(ordered, wanted), ordered.size - 1)] == wanted
    return among


def _bits(tensor: Array) -> Array:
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
