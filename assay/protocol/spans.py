"""Evenly spaced whole numbers: the extents that a dimension permits, and arithmetic on them."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd, lcm

from assay.protocol.limits import MAX_SAFE_INTEGER


@dataclass(frozen=True, slots=True)
class Span:
    """`low`, `low + step`, ... `high`. It is never empty: None stands for no number at all."""

    low: int
    high: int
    step: int
    """0 for a single number."""

    @staticmethod
    def single(number: int) -> Span:
        return Span(number, number, 0)

    @staticmethod
    def between(low: int, high: int, step: int = 1, through: int = 0) -> Span | None:
        """The numbers in the range that lie a whole number of steps from `through`."""
        if not step:
            return Span.single(through) if low <= through <= high else None
        low, high = low + (through - low) % step, high - (high - through) % step
        return None if low > high else Span(low, high, step if low < high else 0)

    @property
    def fixed(self) -> int | None:
        return None if self.step else self.low

    def clipped(self, low: int, high: int) -> Span | None:
        return Span.between(max(low, self.low), min(high, self.high), self.step, self.low)

    def __contains__(self, number: int) -> bool:
        return self.clipped(number, number) is not None

    def __le__(self, other: Span) -> bool:
        return self & other == self

    def __and__(self, other: Span) -> Span | None:
        if not self.step or not other.step:
            single, wide = (other, self) if self.step else (self, other)
            return single if single.low in wide else None
        # The Chinese remainder theorem gives one number of both progressions.
        common, gap = gcd(self.step, other.step), other.low - self.low
        if gap % common:
            return None
        shared = self.low + self.step * (gap // common) * pow(self.step // common, -1, other.step // common)
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Span.between(low, high, lcm(self.step, other.step), shared)

    def __add__(self, other: Span) -> Span:
        """Holds every sum, and perhaps more."""
        return Span(self.low + other.low, self.high + other.high, gcd(self.step, other.step))

    def __mul__(self, other: Span) -> Span:
        """Holds every product, and perhaps more."""
        ends = (self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high)
        step = gcd(self.low * other.step, other.low * self.step, self.step * other.step)
        return Span(min(ends), max(ends), step)

    def __str__(self) -> str:
        if not self.step:
            return str(self.low)
        high = "any size" if self.high == MAX_SAFE_INTEGER else self.high
        return f"{self.low} to {high}" + (f" in steps of {self.step}" if self.step > 1 else "")


ANY_EXTENT = Span(0, MAX_SAFE_INTEGER, 1)
