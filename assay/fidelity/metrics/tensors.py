"""How far an output is from its reference. Measuring judges nothing."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from assay.formats.values import MASK, Array, Value, default_closeness, is_float, tensors_of
from assay.protocol.tolerances import Closeness

# Elements widened to float64 at one time. It bounds the memory that measuring needs.
_CHUNK = 1 << 16

ERROR_SIZES = ("max_abs", "rmse")
"""The metrics that are in the output's own units."""


def nonfinite_fraction(value: Value) -> float:
    tensors = list(tensors_of(value))
    floats = (chunk for tensor in tensors if is_float(tensor.dtype) for chunk in chunks(tensor))
    with np.errstate(all="ignore"):
        count = sum(chunk.size - int(np.count_nonzero(np.isfinite(chunk))) for chunk in floats)
    return count / sum(tensor.size for tensor in tensors) if count else 0.0


def mask_limit(tensor: Array) -> float:
    """Elements up to this are masks. In an output that is as large on its positive side, few or none are."""
    if tensor.dtype.kind == "c" or not is_float(tensor.dtype):
        return -math.inf
    with np.errstate(all="ignore"):
        wide = (chunk.astype(np.float64) for chunk in chunks(tensor))
        peaks = [float(chunk.max(where=np.isfinite(chunk), initial=0)) for chunk in wide]
    return min(MASK, -10 * max(peaks, default=0))


@dataclass
class _Products:
    """A sum of products, kept as scaled parts so that 1e200 and 1e-200 can both be squared."""

    parts: list[tuple[float, float, float]] = field(default_factory=list)

    def add(self, first: "_Scaled", second: "_Scaled") -> None:
        self.parts.append((first.scale, second.scale, float(np.vdot(first.unit, second.unit).real)))

    @property
    def scale(self) -> float:
        return max((part[0] for part in self.parts), default=0.0)

    def total(self, first_scale: float, second_scale: float) -> float:
        return math.fsum(a / first_scale * (b / second_scale) * part for a, b, part in self.parts)

    @property
    def squares(self) -> float:
        """The sum of squares, in units of `scale` squared."""
        return self.total(self.scale, self.scale) if self.scale else 0.0


class _Scaled:
    def __init__(self, values: Array) -> None:
        self.scale = float(np.abs(values).max())
        self.unit = values / self.scale if self.scale else values


@dataclass
class Difference:
    """The running comparison of pairs of tensors that have one shape and one type."""

    count: int = 0
    mismatches: int = 0
    nonfinite_mismatches: int = 0
    """Elements where one side is NaN or infinite and the other is not the same."""
    unexpected_nonfinite: int = 0
    """Those of them where the output is the side that is not finite."""
    _has_text: bool = False
    _max_abs: float = 0.0
    _max_rel: float = 0.0
    _rows: int = 0
    _agreeing_rows: int = 0
    _worst_row: float = 1.0
    _output: _Products = field(default_factory=_Products)
    _reference: _Products = field(default_factory=_Products)
    _cross: _Products = field(default_factory=_Products)
    _error: _Products = field(default_factory=_Products)

    def add(self, output: Array, reference: Array, closeness: Closeness) -> None:
        self.count += output.size
        with np.errstate(all="ignore"):
            for ours, theirs in zip(chunks(output), chunks(reference), strict=True):
                if output.dtype.kind == "O":
                    self._has_text = True
                    self.mismatches += int(np.count_nonzero(ours != theirs))
                elif is_float(output.dtype):
                    self._add_floats(ours, theirs, closeness)
                else:
                    self._add_integers(ours, theirs)
            if is_float(output.dtype) and output.dtype.kind != "c" and output.size and output.ndim:
                self._add_rows(output, reference)

    def _add_floats(self, output: Array, reference: Array, closeness: Closeness) -> None:
        wide = np.complex128 if output.dtype.kind == "c" else np.float64
        output, reference = output.astype(wide), reference.astype(wide)
        finite = np.isfinite(output) & np.isfinite(reference)
        if not finite.all():
            differ = ~finite & (output != reference) & ~(np.isnan(output) & np.isnan(reference))
            self.mismatches += int(differ.sum())
            self.nonfinite_mismatches += int(differ.sum())
            self.unexpected_nonfinite += int((differ & ~np.isfinite(output)).sum())
            output[~finite] = reference[~finite] = 0
        error = np.abs(output - reference)
        self.mismatches += int(np.count_nonzero(error > closeness.atol + closeness.rtol * np.abs(reference)))
        self._add_errors(output, reference, error)

    def _add_integers(self, output: Array, reference: Array) -> None:
        wide = np.uint64 if output.dtype == np.uint64 else np.int64
        output, reference = output.astype(wide), reference.astype(wide)
        # Modulo 2^64 the greater less the lesser is exact, even from the least int64 to the greatest.
        error = np.maximum(output, reference).view(np.uint64) - np.minimum(output, reference).view(np.uint64)
        self.mismatches += int(np.count_nonzero(error))
        self._add_errors(*(part.astype(np.float64) for part in (output, reference, error)))

    def _add_errors(self, output: Array, reference: Array, error: Array) -> None:
        ours, theirs, scaled_error = _Scaled(output), _Scaled(reference), _Scaled(error)
        if scaled_error.scale:
            self._max_abs = max(self._max_abs, scaled_error.scale)
            self._max_rel = max(self._max_rel, float(np.nanmax(error / np.abs(reference))))
        self._output.add(ours, ours)
        self._reference.add(theirs, theirs)
        self._cross.add(ours, theirs)
        self._error.add(scaled_error, scaled_error)

    def _add_rows(self, output: Array, reference: Array) -> None:
        width = output.shape[-1]
        if width == 1:
            return
        output, reference = output.reshape(-1, width), reference.reshape(-1, width)
        step = max(1, _CHUNK // width)
        for start in range(0, len(output), step):
            ours, theirs = (side[start : start + step] for side in (output, reference))
            self._agreeing_rows += int(np.count_nonzero(ours.argmax(axis=1) == theirs.argmax(axis=1)))
            if self._max_abs:
                self._worst_row = min(self._worst_row, _least_cosine(ours, theirs))
        self._rows += len(output)

    def metrics(self) -> dict[str, float]:
        metrics = {} if self._has_text else self._distances()
        metrics["mismatch_fraction"] = self.mismatches / self.count if self.count else 0.0
        if self._rows:
            metrics["top1_agreement"] = self._agreeing_rows / self._rows
            metrics["worst_row_cosine"] = math.nan if self.nonfinite_mismatches else self._worst_row
        return metrics

    def _distances(self) -> dict[str, float]:
        inf = math.inf
        if self.nonfinite_mismatches or self._max_abs == inf:
            return {"max_abs": inf, "max_rel": inf, "rmse": inf, "cosine": math.nan, "sqnr_db": -inf}
        if not self._max_abs:
            return {"max_abs": 0.0, "max_rel": 0.0, "rmse": 0.0, "cosine": 1.0, "sqnr_db": inf}
        output, reference, error = self._output, self._reference, self._error
        cosine, sqnr_db = 0.0, -inf
        if reference.scale:
            sqnr_db = 20 * (math.log10(reference.scale) - math.log10(error.scale))
            sqnr_db += 10 * math.log10(reference.squares / error.squares)
        if reference.scale and output.scale:
            cosine = self._cross.total(output.scale, reference.scale)
            cosine /= math.sqrt(output.squares * reference.squares)
        return {
            "max_abs": self._max_abs,
            "max_rel": self._max_rel,
            "rmse": error.scale * math.sqrt(error.squares / self.count),
            "cosine": max(-1.0, min(1.0, cosine)),
            "sqnr_db": sqnr_db,
        }


def _least_cosine(output: Array, reference: Array) -> float:
    """Among their rows. That of two rows of zeros is 1, and that of one is 0."""
    finite = np.isfinite(output) & np.isfinite(reference)
    wide = (np.where(finite, side.astype(np.float64), 0) for side in (output, reference))
    ours, theirs = (np.nan_to_num(side / np.abs(side).max(axis=1, keepdims=True)) for side in wide)
    own, other, cross = (
        np.einsum("ij,ij->i", *pair) for pair in ((ours, ours), (theirs, theirs), (ours, theirs))
    )
    cosines = np.where(own * other > 0, cross / np.sqrt(own * other), own == other)
    return float(np.clip(cosines.min(), -1, 1))


def measure(pairs: Iterable[tuple[Array, Array]], closeness: Closeness | None = None) -> Difference:
    """Compare (output, reference) pairs as one long tensor. Closeness defaults by the output's type."""
    difference = Difference()
    for output, reference in pairs:
        difference.add(output, reference, closeness or default_closeness(output.dtype))
    return difference


def chunks(tensor: Array) -> Iterator[Array]:
    flat = tensor.reshape(-1) if tensor.flags.c_contiguous else tensor.flat
    for start in range(0, tensor.size, _CHUNK):
        yield flat[start : start + _CHUNK]
