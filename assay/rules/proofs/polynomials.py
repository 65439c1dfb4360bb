"""Polynomials over whole numbers, in one normal form, so that equal ones compare equal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import gcd

from assay.protocol.spans import Span

Monomial = tuple[str, ...]
"""Variables to multiply, sorted. The empty one is the number 1."""

MOST_MONOMIALS = 256
_HIGHEST_DEGREE = 16
_LARGEST_COEFFICIENT = 2**512


class TooLargeError(ArithmeticError):
    """Multiplying out would pass a limit. Whatever hangs on it stays unproved."""


@dataclass(frozen=True, slots=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        gathered: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            gathered[monomial] = gathered.get(monomial, 0) + coefficient
            if len(gathered) > MOST_MONOMIALS or len(monomial) > _HIGHEST_DEGREE:
                raise TooLargeError
            if abs(gathered[monomial]) > _LARGEST_COEFFICIENT:
                raise TooLargeError
        return Polynomial(tuple(sorted(term for term in gathered.items() if term[1])))

    @staticmethod
    def number(value: int) -> Polynomial:
        return Polynomial((((), value),) if value else ())

    @staticmethod
    def variable(name: str) -> Polynomial:
        return Polynomial((((name,), 1),))

    @staticmethod
    def total(parts: Iterable[Polynomial]) -> Polynomial:
        return Polynomial.of(term for part in parts for term in part.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of((*self.terms, *((monomial, -factor) for monomial, factor in other.terms)))

    def __mul__(self, other: Polynomial) -> Polynomial:
        if len(self.terms) * len(other.terms) > MOST_MONOMIALS:
            raise TooLargeError
        return Polynomial.of((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in other.terms)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for monomial, _ in self.terms for name in monomial))

    def reach(self, span_of: Callable[[str], Span]) -> Span:
        """Holds every value that it can take, and perhaps more."""
        total = Span.single(0)
        for monomial, coefficient in self.terms:
            product = Span.single(coefficient)
            for name in monomial:
                product *= span_of(name)
            total += product
        return total

    def factored(self) -> tuple[int, Polynomial, int]:
        """As `scale * core + offset`. All that differ only in scale and offset share their core."""
        varying = [term for term in self.terms if term[0]]
        scale = gcd(*(coefficient for _, coefficient in varying))
        if varying and varying[0][1] < 0:
            scale = -scale
        core = Polynomial(tuple((monomial, coefficient // scale) for monomial, coefficient in varying))
        return scale, core, dict(self.terms).get((), 0)
