"""What the relations on one symbol allow. Extents are tried, since nested quotients have no closed form."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from assay.graph.extents import never_negative
from assay.graph.nodes import Array
from assay.graph.relations import Relation

_GREATEST_BOUND = 2**17
_MOST_TRIED = 256
"""Later relations are kept untried, which only makes the bounds looser."""
_VAST = [2**20 + 1, 2**31 + 1, 2**40 + 1]
"""A limit beyond the extents that are tried still has to be listed."""


@dataclass(frozen=True)
class Bounds:
    minimum: int | None
    maximum: int | None
    multiple_of: int | None


def sift(relations: Iterable[Relation]) -> tuple[list[Relation], dict[str, Bounds]]:
    """The relations that can fail, each once, and the bounds that they put on single symbols."""
    extents = np.append(np.arange(1, 2 * _GREATEST_BOUND + 1), _VAST)
    kept: dict[Relation, None] = {}
    allowed: dict[str, Array] = {}
    tries = 0
    for relation in relations:
        if relation.kind == "is at least":
            if never_negative(relation.left - relation.right):
                continue
        elif Relation(relation.right, relation.kind, relation.left) in kept:
            continue
        if len(relation.symbols) == 1 and (tries := tries + 1) <= _MOST_TRIED:
            [name] = relation.symbols
            if (holds := relation.holds({name: extents})).all():
                continue
            allowed[name] = allowed.get(name, True) & holds
        kept[relation] = None
    return list(kept), {name: _bounds(extents[mask]) for name, mask in allowed.items() if mask.any()}


def _bounds(allowed: Array) -> Bounds:
    least, greatest, step = int(allowed[0]), int(allowed[-1]), int(np.gcd.reduce(allowed))
    return Bounds(
        least if least > 1 else None,
        greatest if greatest <= _GREATEST_BOUND else None,
        step if step > 1 and allowed.size > 1 else None,
    )
