"""Conditions on extents, and the record of those that a graph imposes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from assay.graph.extents import UNKNOWN, Dim, evaluate, substitute, symbols_of


@dataclass(frozen=True)
class Relation:
    left: Dim
    kind: Literal["equals", "broadcasts with", "is at least"]
    right: Dim

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of(self.left, self.right)

    @property
    def is_open(self) -> bool:
        """Whether a choice of extents can change the outcome."""
        known = self.left is not UNKNOWN and self.right is not UNKNOWN
        return known and self.left != self.right and bool(self.symbols)

    def holds(self, values: Mapping[str, Any], memo: dict[Any, Any] | None = None) -> Any:
        """The outcome for these values of the symbols; an array of outcomes for arrays of values."""
        left, right = evaluate(self.left, values, memo), evaluate(self.right, values, memo)
        if self.kind == "is at least":
            return left >= right
        if self.kind == "equals":
            return left == right
        return (left == right) | (left == 1) | (right == 1)

    def substitute(self, definitions: Mapping[str, Dim]) -> "Relation":
        return Relation(substitute(self.left, definitions), self.kind, substitute(self.right, definitions))


@dataclass
class Lineage:
    """What a graph demands of the symbols in its inputs' shapes. Dictionaries serve as ordered sets."""

    required: dict[Relation, None] = field(default_factory=dict)
    """A run fails unless these hold."""
    wanted: dict[Relation, None] = field(default_factory=dict)
    """Unless these hold, some tensor is empty or so small that part of the graph has nothing to do."""
    unified: dict[str, Dim] = field(default_factory=dict)
    """Symbols that met another symbol, each with the one that stands for both."""
    windowed: dict[str, int] = field(default_factory=dict)
    """Symbols that a convolution or a pool slides over, each with that window's number of axes."""
    opaque: set[str] = field(default_factory=set)
    """Symbols that reach a node whose demands on them are not known."""
    minted: dict[str, tuple[ir.Value, int]] | None = None
    """A symbol for each extent that is not known, with the value and axis where it arose.

    With None such extents stay UNKNOWN, which suits a solver: it could not choose them.
    """

    def is_unknown(self, dim: Dim) -> bool:
        """Whether an extent needs or has a minted symbol."""
        minted = self.minted
        return minted is not None and (dim is UNKNOWN or any(name in minted for name in symbols_of(dim)))

    def require(self, relation: Relation) -> None:
        if relation.is_open:
            self.required[relation] = None

    def want(self, relation: Relation) -> None:
        if relation.is_open:
            self.wanted[relation] = None
