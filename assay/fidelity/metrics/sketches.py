"""What is stored of a private output: enough to measure a later one against it, and too little to read it.

Each element becomes the signed logarithm of its size, so that an error counts against that element's own
tolerance and a mask weighs no more than a logit. A sketch holds sums of those, with random signs. The sums
are encrypted under a key that is made of the sums themselves, rounded to coarse cells. Only each cell's
number modulo 4 is left outside, which leads a nearby output to the same cells and so to the key. This is
the code-offset construction of a fuzzy extractor.
"""

import base64
import hashlib
import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import msgspec
import numpy as np

from assay.fidelity.metrics.nonfinite import kinds_of, may_differ
from assay.fidelity.metrics.tensors import chunks, mask_limit
from assay.formats.values import Array, Value, element_name, is_float, tensors_of
from assay.protocol.tolerances import Closeness

_PREFIX = "2:"
_ROWS, _MOST_BUCKETS, _FEWEST_BUCKETS = 2, 128, 8
_CELLS, _STEPS = 4, 1 << 16
# An error of this many cells always leads back to the right one.
_REACH_CELLS = (_CELLS - 1) / 2
_WIDEST_CELL = 1 / 16
# Cells of a short output of weights shrink until there are about 2^64 ways to guess them.
_GUESS_BITS, _LEAST_BITS_AN_ELEMENT = 64, 3
_MOST_NONFINITE_BYTES = 4096
_SAMPLED = 4096
# Below this, the rounding of the sums themselves would count as drift.
_LEAST_RTOL = 1e-9


class Grid(msgspec.Struct, frozen=True, array_like=True):
    """How elements become sums. Distances are differences of logarithms, which are relative errors."""

    knee: float
    """The size below which the tolerance is absolute: atol over rtol."""
    buckets: int
    """Of each row. With none, each element is its own sum."""
    cell: float
    grain: float
    """The sums are rounded to this before anything is kept of them."""
    has_slow_key: bool


@dataclass(frozen=True)
class Distance:
    """How far an output is from the one that was sketched."""

    errors: Array
    """Of each sum. When they are beyond the sketch's reach, only that reach."""
    sizes: Array
    """Of each element that is its own sum, and otherwise of a sample."""
    grid: Grid
    count: int
    is_beyond_reach: bool = False

    @property
    def peak(self) -> float:
        return float(self.errors.max(initial=0))

    @property
    def rms(self) -> float:
        """Of the elements' errors: random signs make their squares add up."""
        terms = self.count * (_ROWS if self.grid.buckets else 1)
        return float(np.linalg.norm(self.errors)) / math.sqrt(terms or 1)

    def is_within(self, rtol: float, atol: float) -> bool:
        allowed = (atol + rtol * self.sizes) / (self.grid.knee + self.sizes)
        if self.is_beyond_reach or not self.grid.buckets:
            return not self.is_beyond_reach and bool((self.errors <= allowed).all())
        # Errors within the tolerance add up too, so a sum must stand out from the others. The median of a
        # normal variable's size is two thirds of its deviation, so this allows for six deviations.
        outlier = self.peak - 9 * float(np.median(self.errors))
        return bool(outlier <= 3 * allowed.max() and self.rms <= np.sqrt(np.mean(allowed**2)) / 3)

    def rtol_needed(self, atol: float) -> float:
        if self.is_within(0, atol):
            return 0.0
        low, high = _LEAST_RTOL / 1024, 1024.0
        if not self.is_within(high, atol):
            return math.inf
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if self.is_within(middle, atol) else (middle, high)
        return low


Unsized = tuple[Literal["sketched form", "sketched nonfinite"], bool]
"""A change that has no size, and whether it brings a new NaN or infinity."""


class Sketch(msgspec.Struct, frozen=True, array_like=True):
    exact: bytes
    """A hash of what must not change at all: shapes, types, whole numbers and text."""
    default_atol: float
    grid: Grid
    nonfinite_hash: bytes
    nonfinite: bytes | None
    """Where NaN and infinities lie, unless that would take too much room."""
    residues: bytes
    """Each sum's cell modulo 4."""
    check: bytes
    """Tells whether a key is the right one."""
    places: bytes
    """Where each sum lies within its cell, encrypted."""

    @classmethod
    def of(cls, value: Value, default: Closeness, wanted: Closeness, *, holds_weights: bool = False) -> Self:
        """`default` is the tolerance of the output's type and scale, and `wanted` the one in force."""
        floats = _floats(value)
        default = replace(default, atol=_power_of_two(default.atol, math.ceil))
        wanted = replace(wanted, atol=_power_of_two(wanted.atol, math.ceil))
        grid = _guarded_grid(floats, default, wanted) if holds_weights else _grid(floats.size, wanted)
        kinds = kinds_of(floats)
        sums = np.round(_sums(floats, kinds != 0, grid) / grid.grain) * grid.grain / grid.cell
        cells = np.floor(sums).astype("<i8")
        places = np.minimum((sums - cells) * _STEPS, _STEPS - 1).astype("<u2")
        key, runs = _key(cells, grid), _runs(kinds)
        packed = zlib.compress(runs) if runs else b""
        return cls(
            exact=_exact(value),
            default_atol=default.atol,
            grid=grid,
            nonfinite_hash=_short_hash(runs),
            nonfinite=packed if len(packed) <= _MOST_NONFINITE_BYTES else None,
            residues=np.packbits((cells[:, None] >> [1, 0]) & 1).tobytes(),
            check=_short_hash(key),
            places=masked(places.tobytes(), key),
        )

    def distance(self, value: Value, *, may_mend: bool = False) -> Distance | Unsized:
        """With `may_mend`, an element that was NaN or infinite is held to nothing."""
        floats, grid = _floats(value), self.grid
        kinds = kinds_of(floats)
        if _exact(value) != self.exact:
            return "sketched form", bool(kinds.any()) and self.nonfinite == b""
        if _short_hash(_runs(kinds)) != self.nonfinite_hash:
            if self.nonfinite is None:
                return "sketched nonfinite", bool(kinds.any())
            old = _kinds_from(self.nonfinite, floats.size)
            changed = (kinds != old) & ~(may_differ(kinds, old) & may_mend)
            if changed.any():
                return "sketched nonfinite", bool(kinds[changed].any())
            kinds = old
        sums = _sums(floats, kinds != 0, grid) / grid.cell
        bits = np.unpackbits(np.frombuffer(self.residues, np.uint8))
        residues = bits[: 2 * sums.size].reshape(-1, 2) @ [2, 1]
        cells = (np.round((sums - 0.5 - residues) / _CELLS) * _CELLS + residues).astype("<i8")
        key, sizes = _key(cells, grid), _sizes(floats, grid)
        if _short_hash(key) != self.check:
            return Distance(np.array([_REACH_CELLS * grid.cell]), sizes, grid, floats.size, True)
        places = (np.frombuffer(masked(self.places, key), "<u2") + 0.5) / _STEPS
        rounding = (grid.grain + grid.cell / _STEPS) / 2
        errors = np.maximum(np.abs(sums - cells - places) * grid.cell - 1.001 * rounding, 0)
        return Distance(errors, sizes, grid, floats.size)

    def between(self, first: Value, second: Value) -> Distance:
        """What this sketch would make of two values of one form, had it no limit to its reach."""
        ours, theirs = _floats(first), _floats(second)
        skipped = (kinds_of(ours) | kinds_of(theirs)) != 0
        errors = np.abs(_sums(ours, skipped, self.grid) - _sums(theirs, skipped, self.grid))
        return Distance(errors, _sizes(ours, self.grid), self.grid, ours.size)

    def sealed(self, key: bytes, digest: str) -> str:
        """`digest` is the output's own, so that no two outputs share a key stream."""
        data = masked(msgspec.msgpack.encode(self), key + _PREFIX.encode() + digest.encode())
        return _PREFIX + base64.b64encode(data).decode()

    @classmethod
    def unsealed(cls, text: str, key: bytes, digest: str) -> Self:
        data = base64.b64decode(text.removeprefix(_PREFIX))
        return msgspec.msgpack.decode(masked(data, key + _PREFIX.encode() + digest.encode()), type=cls)


def is_format_1(sealed: str) -> bool:
    """Whether a stored sketch is of the first kind, which sees less and hides less."""
    return not sealed.startswith(_PREFIX)


def sealing_key(encoded_inputs: Iterable[bytes]) -> bytes:
    """It cannot be had from the digests of private inputs, which are stored."""
    key = hashlib.sha256(b"assay sketch key")
    for data in encoded_inputs:
        key.update(data)
    return key.digest()


def form_of(value: Value) -> object:
    if isinstance(value, dict):
        return {key: form_of(member) for key, member in value.items()}
    if isinstance(value, list):
        return [form_of(member) for member in value]
    return None if value is None else (element_name(value.dtype), value.shape)


def masked(data: bytes, key: bytes) -> bytes:
    stream = hashlib.shake_256(key).digest(len(data))
    return bytes(np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8))


def _grid(count: int, closeness: Closeness, cell: float = _WIDEST_CELL, most: int = _MOST_BUCKETS) -> Grid:
    rtol = max(closeness.rtol, _LEAST_RTOL)
    buckets = most if count > _ROWS * _MOST_BUCKETS else 0
    # It must reach every error that passes, and still measure errors of the tolerance's own size.
    cell = min(max(cell, rtol * (3 if buckets else 1)), 1024 * rtol)
    spread = math.sqrt(count / buckets) if buckets else 1.0
    return Grid(max(closeness.atol / rtol, 1e-300), buckets, cell * spread, rtol / 1024, False)


def _guarded_grid(floats: Array, default: Closeness, wanted: Closeness) -> Grid:
    """For weights. Anyone may have the inputs, so the cells must be hard to guess whatever the tolerance."""
    rtol = max(min(default.rtol, wanted.rtol), _LEAST_RTOL)
    closeness = Closeness(rtol=rtol, atol=min(default.atol, wanted.atol))
    distinct = _logarithms(_distinct(floats), _grid(0, closeness).knee)
    spread = float(np.ptp(np.quantile(np.abs(distinct), [0.1, 0.9]))) if distinct.size else 0.0
    bits = max(_LEAST_BITS_AN_ELEMENT, _GUESS_BITS / max(distinct.size, 1))
    cell = min(_power_of_two(spread / 2**bits / _CELLS, math.floor), _WIDEST_CELL)
    # More sums than distinct values would be equations to solve.
    buckets = min(max(distinct.size // _ROWS, _FEWEST_BUCKETS), _MOST_BUCKETS)
    grid = _grid(floats.size, closeness, cell, buckets)
    return msgspec.structs.replace(grid, grain=rtol / 32, has_slow_key=0 < distinct.size < 16)


def _distinct(floats: Array) -> Array:
    """Enough of the values that are neither zero nor a mask to tell their number and their spread."""
    found, limit = np.zeros(0), mask_limit(floats)
    for chunk in chunks(floats):
        found = np.union1d(found, chunk[np.isfinite(chunk) & (chunk != 0) & (chunk > limit)])
        if found.size >= _SAMPLED:
            break
    return found


def _floats(value: Value) -> Array:
    """All real and imaginary parts, in one row."""
    rows = [np.ravel(tensor) for tensor in tensors_of(value) if is_float(tensor.dtype)]
    rows = [row.view(row.real.dtype) if row.dtype.kind == "c" else row for row in rows]
    rows = [row if row.itemsize >= 4 else row.astype(np.float32) for row in rows]
    return rows[0] if len(rows) == 1 else np.concatenate([np.zeros(0, np.float32), *rows])


def _logarithms(values: Array, knee: float) -> Array:
    sizes = np.abs(values, dtype=np.float64)
    logarithms: Array = np.copysign(np.log(sizes + knee) - math.log(knee), values)
    return logarithms


def _sums(floats: Array, skipped: Array, grid: Grid) -> Array:
    if not grid.buckets:
        return _logarithms(np.where(skipped, 0, floats), grid.knee)
    totals = np.zeros((_ROWS, 256))
    for number, (chunk, skip) in enumerate(zip(chunks(floats), chunks(skipped), strict=True)):
        logarithms = _logarithms(np.where(skip, 0, chunk), grid.knee)
        # SHAKE gives the same draws on every platform and with every numpy.
        draws = np.frombuffer(hashlib.shake_128(b"%d" % number).digest(_ROWS * chunk.size), np.uint8)
        for row, own in zip(totals, draws.reshape(_ROWS, -1), strict=True):
            row += np.bincount(own, logarithms, 256)
    signed = totals[:, :_MOST_BUCKETS] - totals[:, _MOST_BUCKETS:]
    buckets = np.arange(_MOST_BUCKETS) % grid.buckets
    return np.concatenate([np.bincount(buckets, row) for row in signed])


def _sizes(floats: Array, grid: Grid) -> Array:
    sample = floats[:: (floats.size // _SAMPLED) | 1] if grid.buckets else floats
    sizes: Array = np.minimum(np.abs(np.where(np.isfinite(sample), sample, 0), dtype=np.float64), 1e300)
    return sizes


def _key(cells: Array, grid: Grid) -> bytes:
    if grid.has_slow_key:
        return hashlib.scrypt(cells.tobytes(), salt=msgspec.msgpack.encode(grid), n=1 << 13, r=8, p=1)
    return hashlib.sha256(cells.tobytes()).digest()


def _exact(value: Value) -> bytes:
    exact = hashlib.sha256(repr(form_of(value)).encode())
    for tensor in tensors_of(value):
        for chunk in () if is_float(tensor.dtype) else chunks(tensor):
            exact.update(repr(chunk.tolist()).encode() if chunk.dtype.kind == "O" else chunk.tobytes())
    return exact.digest()[:8]


def _runs(kinds: Array) -> bytes:
    """The length and the kind of each stretch of like elements. Empty when all are finite."""
    if not kinds.any():
        return b""
    ends = np.append(np.flatnonzero(kinds[1:] != kinds[:-1]) + 1, kinds.size)
    return bytes((np.diff(ends, prepend=0) * 4 + kinds[ends - 1]).astype("<u8"))


def _kinds_from(packed: bytes, count: int) -> Array:
    if not packed:
        return np.zeros(count, np.uint8)
    lengths, kinds = np.divmod(np.frombuffer(zlib.decompress(packed), "<i8"), 4)
    return np.repeat(kinds.astype(np.uint8), lengths)


def _short_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"assay sketch check" + data).digest()[:8]


def _power_of_two(number: float, rounding: Callable[[float], int]) -> float:
    """A figure that comes from the values tells no more of them than their order of magnitude."""
    return 2.0 ** rounding(math.log2(number)) if number else 0.0
