"""What is known of a value before a run, and the view of one node that a shape rule works from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from assay.graph import nodes
from assay.graph.extents import UNKNOWN, Dim, Extent, substitute, symbol
from assay.graph.nodes import Array
from assay.graph.relations import Lineage, Relation

Shape: TypeAlias = tuple[Dim, ...]

MAX_CONTENTS = 64
MAX_RANK = 64
_MAX_RAMP = 1 << 16


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    shape: Shape | None = None
    contents: Array | None = None
    """The elements of a small tensor of whole numbers, as an object array of `Dim`."""
    top: Dim | None = None
    """The greatest element of a tensor that counts up, such as positions."""
    real: bool = False
    """The contents are held as floats, so dividing them does not round."""

    @staticmethod
    def of(contents: Any, *, real: bool = False) -> "Fact":
        array = np.asarray(contents, object)
        return Fact(array.shape, array if array.size <= MAX_CONTENTS else None, real=real)


NOTHING = Fact()


def stored_fact(value: ir.Value) -> Fact:
    """What an initializer or a constant says of itself."""
    if value.shape is None or not value.shape.is_static():
        return NOTHING
    shape = value.shape.numpy()
    whole = value.const_value is not None and value.const_value.dtype in (
        ir.DataType.INT32,
        ir.DataType.INT64,
    )
    array = nodes.constant(value, _MAX_RAMP if whole else MAX_CONTENTS)
    if array is None or array.dtype.kind not in "biuf" or array.shape != shape:
        return Fact(shape)
    counts = array.size > 1 and array.flat[1] == 1 and np.array_equal(array.ravel(), np.arange(array.size))
    real = array.dtype.kind == "f"
    contents = None
    if array.size <= MAX_CONTENTS and all(
        not real or number.is_integer() for number in array.ravel().tolist()
    ):
        contents = np.array([int(number) for number in array.flat], object).reshape(shape)
    return Fact(shape, contents, array.size - 1 if counts else None, real)


class NotKnownError(LookupError):
    """A rule needs something that is not known, so its node's results are not known either."""


@dataclass(frozen=True, slots=True)
class Site:
    """One node, with what is known of its inputs. An input that is left out has the fact None."""

    node: ir.Node
    facts: Sequence[Fact | None]
    lineage: Lineage

    def has(self, index: int) -> bool:
        return index < len(self.facts) and self.facts[index] is not None

    def fact(self, index: int) -> Fact:
        return (self.facts[index] if index < len(self.facts) else None) or NOTHING

    def shape(self, index: int) -> Shape:
        if (shape := self.fact(index).shape) is None:
            raise NotKnownError
        return shape

    def attribute(self, name: str, default: Any = None) -> Any:
        return nodes.attribute(self.node, name, default)

    def integer(self, name: str, default: int | None = None) -> int:
        if not isinstance(found := self.attribute(name, default), int):
            raise NotKnownError
        return found

    def axis(self, rank: int, default: int | None = 0) -> int:
        return range(rank)[self.integer("axis", default)]

    def dims(self, index: int, name: str = "") -> list[Dim]:
        """The elements of an input, or of the attribute that older opsets have in its place."""
        if (listed := self.attribute(name)) is not None:
            return _integers(listed if isinstance(listed, Iterable) else [listed])[:]
        fact = self.fact(index)
        if fact.contents is not None:
            return list(fact.contents.flat)
        match fact.shape:
            case ():
                return [UNKNOWN]
            case (int(count),) if count <= MAX_CONTENTS:
                return [UNKNOWN] * count
        raise NotKnownError

    def integers(self, index: int, name: str = "", default: Iterable[int] | None = None) -> list[int]:
        if default is not None and not self.has(index) and self.attribute(name) is None:
            return list(default)
        return [dim for dim in _integers(self.dims(index, name)) if isinstance(dim, int)]

    def listed(self, name: str, default: Iterable[int]) -> list[int]:
        """An attribute that holds integers."""
        return self.integers(len(self.facts), name, default)

    def equal(self, left: Dim, right: Dim) -> Dim:
        """Require two extents to be equal, and give the one that says more."""
        return self._meet(Relation(left, "equals", right))

    def at_least(self, left: Dim, right: Dim) -> None:
        self.lineage.require(Relation(left, "is at least", right))

    def want_at_least(self, left: Dim, right: Dim) -> None:
        self.lineage.want(Relation(left, "is at least", right))

    def same(self, *shapes: Shape) -> Shape:
        return tuple(reduce(self.equal, dims) for dims in zip(*shapes, strict=True))

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
        return tuple(reduce(self._broadcast, dims) for dims in zip(*padded, strict=True))

    def unified(self, dim: Dim) -> Dim:
        """The extent with one name for symbols that met, so that a division by the other can cancel."""
        return substitute(dim, self.lineage.unified)

    def _broadcast(self, left: Dim, right: Dim) -> Dim:
        if left == 1 or right == 1:
            return right if left == 1 else left
        relation = Relation(left, "broadcasts with", right)
        known = [dim for dim in (left, right) if not self.lineage.is_unknown(dim)]
        if len(known) == 1 and not isinstance(known[0], int):
            # The known side may be 1 in a run, and then the other decides.
            self.lineage.require(relation)
            return right if known[0] == left else left
        return self._meet(relation)

    def _meet(self, relation: Relation) -> Dim:
        left, right = relation.left, relation.right
        if left == right:
            return left
        if self.lineage.is_unknown(left) and not self.lineage.is_unknown(right):
            left, right = right, left
        if relation not in self.lineage.required:
            self.lineage.require(relation)
            self._unify(self.unified(left), self.unified(right))
        return right if left is UNKNOWN or isinstance(right, int) else left

    def _unify(self, kept: Dim, lost: Dim) -> None:
        if kept != lost and _name(kept) is not None and (name := _name(lost)) is not None:
            unified = self.lineage.unified
            unified.update({other: kept for other, meaning in unified.items() if meaning == lost})
            unified[name] = kept


def _name(dim: Dim) -> str | None:
    names = dim.symbols if isinstance(dim, Extent) else ()
    return next((name for name in names if dim == symbol(name)), None)


def _integers(values: Iterable[Any]) -> list[Dim]:
    listed = list(values)
    if not all(isinstance(value, int) for value in listed):
        raise NotKnownError
    return listed


Rule: TypeAlias = Callable[[Site], Fact | Sequence[Fact]]
"""Gives the facts of a node's first results, and records the node's demands in the lineage."""


class Rules(dict[str, Rule]):
    def of(self, operators: str) -> Callable[[Rule], Rule]:
        """Register a rule for these operators, separated by spaces."""

        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(operators.split(), rule))
            return rule

        return register
