"""The record of a model's symbolic dimensions. A dimension here is a number, or the name of a symbol."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from assay.errors import UsageError
from assay.text import some, suggestion


@dataclass(frozen=True)
class Symbol:
    origin: Literal["declared", "derived", "opaque"]
    """An input states it; it is an expression of other symbols; or it depends on data or was lost."""
    value: str | None
    """With `axis`, where it first appears. None for one that only a constraint or an expression has."""
    axis: int | None
    expression: str | None = None
    sources: tuple[str, ...] = ()
    """The declared and opaque symbols that the expression is made of."""
    minimum: int | None = None
    maximum: int | None = None
    multiple_of: int | None = None


@dataclass(frozen=True)
class Constraint:
    left: int | str
    relation: Literal["equals", "broadcasts with", "is at least"]
    right: int | str


@dataclass(frozen=True)
class SymbolLineage:
    symbols: Mapping[str, Symbol]
    constraints: tuple[Constraint, ...]
    """A run fails unless all of these hold."""
    unifications: tuple[tuple[str, str], ...]
    """The pairs of symbols that some node requires to be equal, or broadcasts together."""
    derivations: tuple[tuple[str, str], ...]
    """Pairs of a symbol and one of its sources."""
    shapes: Mapping[str, tuple[int | str, ...] | None]
    """For each value of the main graph. None when even the rank is not known."""

    def is_opaque(self, name: str) -> bool:
        """Whether a symbol is opaque, or is derived from one that is."""
        return any(self.symbols[part].origin == "opaque" for part in (name, *self.symbols[name].sources))

    def varying(self, growing: Iterable[str]) -> frozenset[str]:
        """The symbols that may change when these declared ones do, through unifications and derivations."""
        pending = self._declared([growing] if isinstance(growing, str) else growing)
        followers: dict[str, list[str]] = {}
        for derived, source in self.derivations:
            followers.setdefault(source, []).append(derived)
        for left, right in self.unifications:
            # What depends on data is never fixed anyway, and says nothing about its partner.
            if not self.is_opaque(left) and not self.is_opaque(right):
                followers.setdefault(left, []).append(right)
                followers.setdefault(right, []).append(left)
        reached: set[str] = set()
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += followers.get(name, ())
            if not pending:
                # A sum cannot change unless a term does. With no term known to, any of them may.
                terms = (self.symbols[name].sources for name in reached)
                pending = [name for sources in terms if reached.isdisjoint(sources) for name in sources]
        return frozenset(reached)

    def _declared(self, names: Iterable[str]) -> list[str]:
        known = [name for name, symbol in self.symbols.items() if symbol.origin == "declared"]
        listed = list(names)
        for name in listed:
            if name not in known:
                choice = (
                    f"Name one of {some(map(repr, known), 8)}." if known else "All their shapes are fixed."
                )
                raise UsageError(f"No input has a dimension {name!r}.{suggestion(name, known)} {choice}")
        return listed
