"""Extents as expressions over named symbols.

An expression is kept as a polynomial whose factors are symbols, quotients, minima and maxima. Equal
expressions then compare equal, so a hundred identical layers state each of their conditions once.
SymPy, which onnx-ir's own dimensions use, needs milliseconds for one such step.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

_MAX_DEGREE, _MAX_DEPTH, _MAX_TERMS = 32, 96, 64
"""An expression that outgrows these becomes UNKNOWN, which bounds the work on any graph."""


@dataclass(frozen=True, slots=True)
class _Call:
    function: Literal["quotient", "least", "greatest"]
    left: Dim
    right: Dim


_Factors: TypeAlias = "frozenset[tuple[str | _Call, int]]"
"""A product of symbols and calls, each with its power."""
_NO_FACTORS: _Factors = frozenset()


class Extent:
    """An expression that is not a plain number. Equal ones are one object, however deep they are."""

    __slots__ = ("__weakref__", "depth", "symbols", "terms")

    def __init__(self, terms: Iterable[tuple[_Factors, int]]) -> None:
        self.terms = frozenset(terms)
        atoms = [atom for factors, _ in self.terms for atom, _ in factors]
        sides = [side for atom in atoms if isinstance(atom, _Call) for side in (atom.left, atom.right)]
        parts = [side for side in sides if isinstance(side, Extent)]
        names = frozenset(atom for atom in atoms if isinstance(atom, str))
        self.symbols: frozenset[str] = names.union(*(part.symbols for part in parts))
        self.depth: int = 1 + max((part.depth for part in parts), default=0)

    def __add__(self, other: Dim) -> Dim:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        if other == 1:
            return self
        return _collect(
            (_product(left, right), a * b) for left, a in self.terms for right, b in _terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return quotient(other, self)

    def __repr__(self) -> str:
        return spell(self, repr)


Dim: TypeAlias = int | Extent

UNKNOWN = Extent(())
"""An extent that depends on data, or that the analysis lost. Whatever is computed from it is UNKNOWN."""

_LIVE: WeakValueDictionary[frozenset[tuple[_Factors, int]], Extent] = WeakValueDictionary()
_LOCK = Lock()


def symbol(name: str) -> Extent:
    return _interned(frozenset([(frozenset([(name, 1)]), 1)]))


def symbols_of(*dims: Dim) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Extent)))


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Division that rounds down."""
    if dividend is UNKNOWN or divisor is UNKNOWN or divisor == 0:
        return UNKNOWN
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    exact = _exact_quotient(dividend, divisor)
    return _call(_Call("quotient", dividend, divisor)) if exact is None else exact


def least(left: Dim, right: Dim) -> Dim:
    if never_negative(right - left):
        return left
    return right if never_negative(left - right) else _call(_Call("least", left, right))


def greatest(left: Dim, right: Dim) -> Dim:
    if never_negative(left - right):
        return left
    return right if never_negative(right - left) else _call(_Call("greatest", left, right))


def never_negative(dim: Dim) -> bool:
    """Whether this is at least 0, given that symbols are at least 1 and calls at least 0."""
    if isinstance(dim, int):
        return dim >= 0
    if dim is UNKNOWN or any(factors and weight < 0 for factors, weight in dim.terms):
        return False
    return sum(weight for factors, weight in dim.terms if all(isinstance(a, str) for a, _ in factors)) >= 0


def isolate(difference: Dim, name: str) -> Dim | None:
    """What the symbol must be for `difference` to be 0, when that takes no division."""
    for rest in (symbol(name) - difference, symbol(name) + difference):
        if rest is not UNKNOWN and name not in symbols_of(rest):
            return rest
    return None


def substitute(dim: Dim, definitions: Mapping[str, Dim]) -> Dim:
    if isinstance(dim, int) or not any(name in definitions for name in dim.symbols):
        return dim
    functions = {"quotient": quotient, "least": least, "greatest": greatest}
    result: Dim = _fold(dim, lambda name: definitions.get(name, symbol(name)), functions, {})
    return result


def evaluate(dim: Dim, values: Mapping[str, Any], memo: dict[Any, Any] | None = None) -> Any:
    """The value as a float, NaN when UNKNOWN. Arrays of values give an array of results."""
    functions = {"quotient": _floor_divide, "least": np.minimum, "greatest": np.maximum}
    with np.errstate(all="ignore"):
        return _fold(dim, lambda name: values[name] * 1.0, functions, {} if memo is None else memo) * 1.0


def operands(extent: Extent) -> set[Dim]:
    """The sides of an expression's own calls."""
    calls = (atom for factors, _ in extent.terms for atom, _ in factors if isinstance(atom, _Call))
    return {side for call in calls for side in (call.left, call.right)}


def spell(extent: Extent, operand: Callable[[Dim], str]) -> str:
    """The expression as text, such as `2*floor(n/3) + 1`. `operand` spells the sides of its calls."""
    terms = sorted(
        (not factors, weight < 0, _term_text(factors, abs(weight), operand))
        for factors, weight in extent.terms
    )
    terms.sort(key=lambda term: term[1])
    text = "".join(f" {'-' if negative else '+'} {term}" for _, negative, term in terms)
    return text.removeprefix(" + ").strip() or "?"


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    return np.floor(np.true_divide(dividend, divisor))


def _fold(dim: Dim, leaf: Callable[[str], Any], functions: Mapping[str, Any], memo: dict[Any, Any]) -> Any:
    if isinstance(dim, int):
        return dim
    if dim is UNKNOWN:
        return math.nan
    total = 0
    for factors, weight in dim.terms:
        term = weight
        for atom, power in factors:
            if atom not in memo and isinstance(atom, str):
                memo[atom] = leaf(atom)
            elif atom not in memo and isinstance(atom, _Call):
                sides = (_fold(side, leaf, functions, memo) for side in (atom.left, atom.right))
                memo[atom] = functions[atom.function](*sides)
            for _ in range(power):
                term = term * memo[atom]
        total = total + term
    return total


def _terms(dim: Dim) -> Iterable[tuple[_Factors, int]]:
    return dim.terms if isinstance(dim, Extent) else [(_NO_FACTORS, dim)]


def _product(left: _Factors, right: _Factors) -> _Factors:
    if not left or not right:
        return left or right
    return frozenset((Counter(dict(left)) + Counter(dict(right))).items())


def _collect(terms: Iterable[tuple[_Factors, int]]) -> Dim:
    sums: dict[_Factors, int] = {}
    for factors, weight in terms:
        sums[factors] = sums.get(factors, 0) + weight
    sums = {factors: weight for factors, weight in sums.items() if weight}
    if len(sums) > _MAX_TERMS or any(abs(weight) > 2**64 for weight in sums.values()):
        return UNKNOWN
    if not any(sums):
        return sums.get(_NO_FACTORS, 0)
    extent = _interned(frozenset(sums.items()))
    degree = max(sum(power for _, power in factors) for factors in sums)
    return extent if degree <= _MAX_DEGREE and extent.depth <= _MAX_DEPTH else UNKNOWN


def _interned(terms: frozenset[tuple[_Factors, int]]) -> Extent:
    with _LOCK:
        return _LIVE.get(terms) or _LIVE.setdefault(terms, Extent(terms))


def _call(call: _Call) -> Dim:
    if call.left is UNKNOWN or call.right is UNKNOWN:
        return UNKNOWN
    return _collect([(frozenset([(call, 1)]), 1)])


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    if dividend == divisor:
        return 1
    [(factors, weight), *others] = _terms(divisor)
    if others:
        return None
    terms = []
    for own, own_weight in _terms(dividend):
        left = Counter(dict(own))
        left.subtract(dict(factors))
        if own_weight % weight or min(left.values(), default=0) < 0:
            return None
        terms.append((frozenset((+left).items()), own_weight // weight))
    return _collect(terms)


def _term_text(factors: _Factors, weight: int, operand: Callable[[Dim], str]) -> str:
    texts = sorted(_atom_text(atom, operand) for atom, power in factors for _ in range(power))
    return "*".join(texts if weight == 1 and texts else [str(weight), *texts])


def _atom_text(atom: str | _Call, operand: Callable[[Dim], str]) -> str:
    if isinstance(atom, str):
        return _enclosed(atom)
    left, right = operand(atom.left), operand(atom.right)
    if atom.function == "quotient":
        return f"floor({_enclosed(left)}/{_enclosed(right)})"
    return f"{'min' if atom.function == 'least' else 'max'}({left}, {right})"


def _enclosed(text: str) -> str:
    return f"({text})" if any(sign in text for sign in " +-*") else text
